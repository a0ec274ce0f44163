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


@contextmanager
def replacing(path: StrPath, holds_rows: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the result into place once it is on disk."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {target}: there is no folder {target.parent}. Create it."
        )
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    create = partial(os.open, mode=OWNER_ONLY if holds_rows else 0o666)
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
    """Yield a folder for drafts, which then replace their namesakes: all, or none."""
    with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=folder) as name:
        (drafts := Path(name, "new")).mkdir()
        yield drafts
        new = sorted(drafts.iterdir())
        old = [folder / it.name for it in new if (folder / it.name).is_file()]
        moves = [(it, Path(name, it.name)) for it in old]
        moves += [(it, folder / it.name) for it in new]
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
