"""`flwr-svm join`: take part in a study, as one of its sites."""

import logging
import sys
import textwrap
import traceback
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._config.options import PER_FILE, READING_FLAGS, config_key
from .._deploy.invitation import StudyInvitation
from .._deploy.invited_site import ALL_ROWS, InvitedSite
from .._deploy.member import Member, read_settings, sole_use, with_names
from .._deploy.programs import check_flower_version
from .._deploy.site_folder import SiteFolder
from .._deploy.statement import closing_line, own_terms, signable, statement
from .._federation.own_scores import describe_scores
from .._federation.query import Sends
from .._protocol.message import RefusalError
from .._site.outgoing import logger
from .._utils.text import printable
from .._utils.validation import check_seconds
from .site_table import show_data
from .terminal import escape_controls, interruptible, say, show, typed_options


def run(args: Namespace) -> None:
    """Check the table, ask for consent, and answer the server until the study ends."""
    check_flower_version()
    wait = check_seconds(args.wait, "--wait")
    invitation = StudyInvitation.load(args.invitation)
    invitation.check_not_expired("ask the coordinator for a new one")
    settings = _settings(args)
    with interruptible(), sole_use(args.key), _site_log_on_terminal():
        folder = SiteFolder(args.out, invitation)
        try:
            member = Member(invitation, args.table, args.key, folder, settings)
            show_data(member.config, member.run_config)
            site = InvitedSite(member)
        except RefusalError as error:
            cause = printable(str(error))
            raise ValueError(f"This site cannot take part: {cause}.") from None
        terms = own_terms(member, site)
        folder.check_same_terms(terms)
        text = statement(member, site)
        folder.save_statement(signable(text))
        print(f"\n{escape_controls(text)}")
        show(f"This statement is saved as {folder.statement_file}.")
        folder.record_consent(_consent(args, member), terms)
        if member.allowance:
            member.allowance.commit()
        _attend(member, site, wait)


def _settings(args: Namespace) -> dict[str, Any]:
    """Return the operator's keys of node config. A flag adds to a list in the file."""
    settings = read_settings(args.config) if args.config else {}
    typed = typed_options(args)
    for name in READING_FLAGS.keys() & typed.keys():
        key = config_key(name)
        value = typed[name]
        if name in PER_FILE:
            value = ", ".join(value)
        elif isinstance(value, list) and key in settings and name != "names":
            value = with_names(value, settings[key])
        settings[key] = value
    if args.test:
        settings["test-path"] = str(args.test)
    if args.max_epsilon is not None:
        settings["max-epsilon"] = args.max_epsilon
    return settings


def _consent(args: Namespace, member: Member) -> str:
    """Return how the operator has agreed, or raise unless they have."""
    invitation = member.invitation
    has_terminal = sys.stdin is not None and sys.stdin.isatty()
    if args.accept is not None and not invitation.has_fingerprint(args.accept):
        raise ValueError(
            f"Nothing has been sent: `accept` has {args.accept!r}, but this "
            f"invitation's fingerprint is {invitation.fingerprint}; unless that is a "
            "typing error, this is not the invitation that was approved."
        )
    lacking = []
    if member.sends is Sends.ROWS and not args.allow_raw_rows:
        lacking.append("--allow-raw-rows")
    if args.accept is None and not has_terminal:
        lacking.append(f"--accept {invitation.fingerprint}")
    if lacking:
        raise ValueError(
            "Nothing has been sent; to agree to the statement above, run the same "
            f"command with {' '.join(lacking)}"
        )
    if args.accept is not None:
        return "was accepted with --accept"
    print(
        "Do you agree, and have the other sites the same fingerprint? Type yes: ",
        end="",
        flush=True,
    )
    if sys.stdin.readline().strip().lower() != "yes":
        raise ValueError("Nothing has been sent, since the answer was not yes.")
    return "was accepted at the terminal"


def _attend(member: Member, site: InvitedSite, wait: float) -> None:
    from .._deploy.attendance import Attendance  # It needs a tested Flower.

    try:
        Attendance(member, site, wait, say).run()
        _show_results(member, site)
    finally:
        show(closing_line(member, site))


def _show_results(member: Member, site: InvitedSite) -> None:
    folder = member.folder
    show("\nThe study has finished.")
    if not folder.model_file.exists():
        show("This site has missed the model. Ask the coordinator for it.")
        return
    if member.allowance:
        try:
            site.own_scores[ALL_ROWS] = site.score_all_rows()
            folder.save_scores(site.own_scores)
        except ValueError as error:
            cause = printable(str(error))
            say(f"warning: this site's rows could not be scored: {cause}")
    for source, scores in site.own_scores.items():
        rows = f"{scores.n_rows:,} rows ({source})"
        show(printable(f"On its own {rows}: {describe_scores(scores)}"))
    show(f"Model:    {folder.model_file}")
    if folder.scores_file.exists():
        show(f"Scores:   {folder.scores_file}")
    show(f"Send log: {folder.send_log}")


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {printable(record.getMessage())}")  # It may quote the server.
        if record.exc_info:
            for line in traceback.format_exception(record.exc_info[1]):
                say(textwrap.indent(line.rstrip(), "  | "))


@contextmanager
def _site_log_on_terminal() -> Iterator[None]:
    """Show the site's warnings as the command's own, and not in Flower's format."""
    handler = _TerminalHandler(logging.WARNING)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
