"""The `flwr-svm` command, and how its errors reach the user."""

import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .parser import make_parser
from .terminal import say

_INTERRUPTED = 130  # the shell's status for Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, by default that in `sys.argv`, and return the exit status."""
    if argv is None:
        argv = sys.argv[1:]
    args = make_parser().parse_args(argv)
    args.command_line = shlex.join(["flwr-svm", *argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            # Each command is a module with `run`. They are slow to import, so --help
            # imports none.
            import_module(f".{args.command}", __name__).run(args)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError) as error:
        say(f"error: {str(error) or 'out of memory'}")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    return 0
