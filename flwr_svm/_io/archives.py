"""Opening a file that may be compressed."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from .._preprocessing.table import TableError

# A file may expand to the larger of these.
MAX_EXPANDED = 2**28
MAX_RATIO = 200

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in (*_OPENERS, ".zip")


def inner_suffix(path: Path) -> str:
    """Return the suffix of a file, or of the one that an archive holds."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return PurePath(_member(path, archive)).suffix.lower()
    return (path.with_suffix("") if is_archive(path) else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as it, it.open(_member(path, it)) as file:
            yield file
    else:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file


def check_expansion(path: Path) -> None:
    """Refuse an archive or a workbook that expands hugely, before it is parsed."""
    if not path.is_file():  # A pipe can be read only once.
        return
    limit, size = max(MAX_EXPANDED, MAX_RATIO * path.stat().st_size), 0
    if path.suffix.lower() in _OPENERS:
        with open_bytes(path) as file:
            while size <= limit and (block := file.read(2**20)):
                size += len(block)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise TableError(
            f"{path} expands to over {limit // 2**20:,} MiB, but the limit is "
            f"{MAX_EXPANDED // 2**20} MiB or {MAX_RATIO} times a file's size. Give the "
            "table as plain CSV.",
            "its file expands beyond the limit",
        )


def _member(path: Path, archive: zipfile.ZipFile) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePath(name).name.startswith(".")
    ]
    if len(names) != 1:
        raise TableError(
            f"{path} holds {len(names):,} files, {names[:5]}, but must hold one. "
            "Unpack it, and give the table itself.",
            "its archive does not hold exactly one file",
        )
    return names[0]
