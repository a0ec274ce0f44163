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


def given(args: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if value is not None}


def say(line: str) -> None:
    """Write to standard error, with options spelt as they are typed here."""
    line = _OPTION.sub(lambda match: f"--{match[1]}" if match[1] else match[0], line)
    print(line, file=sys.stderr, flush=True)
