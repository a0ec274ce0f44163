"""What the commands share: the options that were typed, and lines for the user."""

import re
import sys
from argparse import Namespace
from typing import Any

# An option's name between backticks, or else quoted text, which is passed over.
_OPTION = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"|(?<= )`([a-z-]+)`(?![\w/\\]|\.\w)"
)
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def given(args: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if value is not None}


def say(line: str) -> None:
    """Write to standard error, with options spelt as they are typed here."""
    print(_with_flags(inert(line)), file=sys.stderr, flush=True)


def show(line: str) -> None:
    """Write to standard output, likewise."""
    print(_with_flags(inert(line)), flush=True)


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey, line ends aside."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _with_flags(line: str) -> str:
    return _OPTION.sub(lambda match: f"--{match[1]}" if match[1] else match[0], line)
