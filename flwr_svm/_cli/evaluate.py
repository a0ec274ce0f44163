"""`flwr-svm evaluate`: score a saved model on labelled files."""

from argparse import Namespace

from .._config.options import Options
from .._config.policy import UNRESTRICTED
from .._config.settings import reader_from
from .._config.study import Study
from .._model.model import load_model
from .._preprocessing.table import collected_notes
from .._report.results import prepare_folder, save_results
from .._report.text import summary
from .._server.driver import Driver
from .._simulation.splits import file_site_names
from .._simulation.transport import run_in_process
from .._site.site import Site
from .summary import show_notes, show_site_scores
from .terminal import say, show, typed_options


def run(args: Namespace) -> None:
    """Score the model with each file as a site, and print the scores."""
    model = load_model(args.model)
    driver = Driver(Options(study=args.study, positive=args.positive), model=model)
    reader = reader_from(
        typed_options(args) | {"estimator": model._svm.params.kind.__name__},
        args.files,
        Study.of(args.study),
        log=say,
    )
    reader = reader.like(model._preprocessor)
    names = file_site_names(args.files)
    eval_sets = reader.each(reader.test_rows, args.files)
    if args.out:
        prepare_folder(args.out, has_model=False)
    sites = [
        Site(None, None, name, UNRESTRICTED, eval_set)
        for name, eval_set in zip(names, eval_sets, strict=True)
    ]
    with collected_notes() as notes:
        run_in_process(driver, sites)
    report = driver.report
    report.warnings += [f"Of the test rows: {note.safe}." for note in notes]
    report.settings["command"] = args.command_line
    show(summary(report))
    if len(args.files) > 1:
        show_site_scores(report)
    show_notes(report)
    if args.out:
        save_results(args.out, None, report)
        show(f"\nReport:  {args.out / 'report.html'}")
