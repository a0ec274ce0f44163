"""The `flwr-svm` command, and how its errors reach the user."""

import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .parser import parser
from .terminal import say


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    args.typed = shlex.join(["flwr-svm", *(sys.argv[1:] if argv is None else argv)])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            # A command is slow to import, and --help does without it.
            import_module(f".{args.command}", __name__).run(args)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError) as error:
        say(f"error: {error or 'out of memory'}")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    return 0
