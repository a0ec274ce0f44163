"""What the commands share: the options that were typed, and lines for the user."""

import re
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# An option's name between backticks. Quoted text matches too, so that backticks inside
# a quoted cell are left alone.
_OPTION = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"|(?<= )`([a-z-]+)`(?![\w/\\]|\.\w)"
)
# Control characters but the line feed, and those that change the direction of text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_COLUMN_WIDTH = 40


def typed_options(args: Namespace) -> dict[str, Any]:
    """Return the arguments that are set, by name."""
    return {name: value for name, value in vars(args).items() if value is not None}


@contextmanager
def interruptible() -> Iterator[None]:
    """Take a request to terminate for Ctrl-C, so that the command can clear up."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # No other thread may handle signals.
    before = {
        number: signal.signal(number, signal.default_int_handler) for number in numbers
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def say(line: str) -> None:
    """Print progress or an error to standard error, with `option` spelt --option."""
    print(_with_flags(escape_controls(line)), file=sys.stderr, flush=True)


def show(line: str) -> None:
    """Print a result to standard output, with `option` spelt --option."""
    print(_with_flags(escape_controls(line)), flush=True)


def show_table(
    rows: Sequence[Sequence[str]], right_aligned: Collection[int] = ()
) -> None:
    """Print rows in columns, aligned left but for those at the given indices."""
    formats = []
    for index, column in enumerate(zip(*rows, strict=True)):
        alignment = ">" if index in right_aligned else "<"
        width = min(_MAX_COLUMN_WIDTH, max(map(len, column)))
        formats.append(f"{alignment}{width}")
    for row in rows:
        cells = map(format, row, formats)
        show(f"  {'  '.join(cells)}".rstrip())


def escape_controls(text: str) -> str:
    """Escape the characters that a terminal would obey, line feeds aside."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _with_flags(line: str) -> str:
    return _OPTION.sub(lambda match: f"--{match[1]}" if match[1] else match[0], line)
