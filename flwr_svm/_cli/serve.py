"""`flwr-svm serve`: coordinate a study among real sites."""

from argparse import Namespace

from .._config.options import PER_FILE
from .._config.settings import reader_from
from .._config.study import Study
from .._deploy.addresses import Address
from .._deploy.programs import check_flower_version
from .._deploy.proposal import Proposal
from .._deploy.server_folder import ServerFolder
from .._preprocessing.eval_set import EvalSets
from .._utils.validation import check_seconds
from .summary import show_results
from .terminal import interruptible, say, typed_options


def run(args: Namespace) -> None:
    """Invite the sites, train once all have joined, and write the results to --out."""
    check_flower_version()
    from .._deploy.coordinator import Coordinator  # It needs that version.

    address = Address.parse(args.address, "--address")
    listen = Address.parse(args.listen, "--listen") if args.listen else address
    typed = typed_options(args)
    if args.no_preprocess:
        typed["preprocess"] = False
    _check_file_flags(args)
    proposal = Proposal.of(Study.of(args.study), typed)
    reader = reader_from(typed, args.test, proposal.study, log=say)
    coordinator = Coordinator(
        proposal,
        address=address,
        listen=listen,
        wait=check_seconds(args.wait, "--wait"),
        eval_set=EvalSets(reader.each(reader.test_rows, args.test)),
        folder=ServerFolder(args.out),
        command=args.command_line,
        log=say,
    )
    with interruptible():
        model, report = coordinator.run()
    show_results(model, report, args.out)


def _check_file_flags(args: Namespace) -> None:
    for name in ("names", *PER_FILE):
        if getattr(args, name) and not args.test:
            raise ValueError(
                f"Here `{name}` applies only to the files of `test`. Leave it out; "
                "each site gives its own to join."
            )
