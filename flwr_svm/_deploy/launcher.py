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
from pathlib import Path

FINGERPRINT_NAME = "fingerprint"  # a file in a SuperNode's folder: its invitation's


def main() -> None:
    """Run the program that `sys.argv` names."""
    _, folder, name, *arguments = sys.argv
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    if name == "flower-supernode":
        from . import flower_internals as flower  # It is slow to import.

        flower.confine_clients()
        flower.sign_for_study(Path(folder, FINGERPRINT_NAME).read_text("ascii"))
    sys.argv = [name, *arguments]
    distribution("flwr").entry_points[name].load()()


def _end_with_parent(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
