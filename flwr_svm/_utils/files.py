"""Writing files so that a failure leaves the old ones whole."""

import os
import secrets
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from .typing import StrPath

OWNER_ONLY = 0o600
_DEFAULT_MODE = 0o666  # as for `open`, which the umask then narrows


@contextmanager
def replacing(path: StrPath, holds_rows: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the result into place once it is on disk.

    Parameters
    ----------
    path : str or path-like
        The file to create or replace. If the block raises, it stays as it was.
    holds_rows : bool, default=False
        Whether the file holds sites' records, so that only its owner may read it.
        Otherwise a file that is replaced keeps its permissions.

    Yields
    ------
    file : binary file
        The draft, open for writing.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {target}: there is no folder {target.parent}. Create it."
        )
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    create = partial(os.open, mode=OWNER_ONLY if holds_rows else _DEFAULT_MODE)
    try:
        with open(draft, "xb", opener=create) as file:
            if target.exists() and not holds_rows:
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_together(folder: Path) -> Iterator[Path]:
    """Write several files, of which either all or none reach `folder`.

    Parameters
    ----------
    folder : Path
        Where the files belong.

    Yields
    ------
    drafts : Path
        An empty folder. Its files replace those of the same names in `folder` when the
        block ends.
    """
    with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=folder) as scratch:
        drafts = Path(scratch, "new")
        drafts.mkdir()
        yield drafts
        names = sorted(draft.name for draft in drafts.iterdir())
        # The old files are moved aside first, so that they can be put back.
        moves = [
            (folder / name, Path(scratch, name))
            for name in names
            if (folder / name).is_file()
        ]
        moves += [(drafts / name, folder / name) for name in names]
        done = []
        try:
            for source, target in moves:
                source.replace(target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                target.replace(source)
            raise


def check_writable(folder: Path, names: Collection[str]) -> None:
    """Raise now if files of these names could not be written to `folder` later."""
    for name in names:
        if (folder / name).is_dir():
            raise IsADirectoryError(
                f"Cannot write {folder / name}, which is a folder. Move it away."
            )
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        raise type(error)(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from None
