"""Runs one of Flower's programs for as long as standard input stays open.

The parent holds the other end of that pipe, so the program cannot outlive it, even if
the parent is killed. The arguments are a folder to delete then, the program's name,
and its own arguments.
"""

import os
import shutil
import sys
import threading
from importlib.metadata import distribution


def main() -> None:
    """Run the program that `sys.argv` names."""
    _, folder, name, *arguments = sys.argv
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    if name == "flower-supernode":
        from .flower_internals import confine_clients  # It is slow to import.

        confine_clients()
    sys.argv = [name, *arguments]
    distribution("flwr").entry_points[name].load()()


def _end_with_parent(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
