"""Opening a file that may be compressed, as bytes or as text."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, TextIO

import webencodings

from .._preprocessing.table import TableError

# A file may expand to this many bytes, or to this many times its size.
MAX_EXPANDED = 2**28
MAX_RATIO = 200

_MIB = 2**20
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# For each encoding that a byte order mark can tell, the codec that skips the mark.
_MARKED_CODECS = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}


def is_archive(path: Path) -> bool:
    """Tell by its suffix whether a file is compressed."""
    return path.suffix.lower() in (*_OPENERS, ".zip")


def inner_suffix(path: Path) -> str:
    """Return the suffix of a file, or of the one that an archive holds."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return PurePath(_only_member(path, archive)).suffix.lower()
    if is_archive(path):
        path = path.with_suffix("")
    return path.suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file, or the one that an archive holds, in binary mode."""
    if path.suffix.lower() == ".zip":
        with (
            zipfile.ZipFile(path) as archive,
            archive.open(_only_member(path, archive)) as file,
        ):
            yield file
    else:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file


@contextmanager
def open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    """Open a file as text. A byte order mark wins over `encoding`."""
    with open_bytes(path) as raw:
        named = webencodings.Encoding("", codecs.lookup(encoding))
        _, found = webencodings.decode(raw.peek(3)[:3], named, "ignore")
        codec = _MARKED_CODECS.get(found.name, encoding)
        with io.TextIOWrapper(raw, codec, errors, newline="") as file:
            yield file


def check_expansion(path: Path) -> None:
    """Refuse an archive or a workbook that expands hugely, before it is parsed."""
    if not path.is_file():  # A pipe can be read only once.
        return
    limit = max(MAX_EXPANDED, MAX_RATIO * path.stat().st_size)
    size = 0
    if path.suffix.lower() in _OPENERS:
        with open_bytes(path) as file:
            while size <= limit and file.peek(1):
                size += len(file.read(_MIB))
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise TableError(
            f"{path} expands to over {limit // _MIB:,} MiB, but the limit is "
            f"{MAX_EXPANDED // _MIB} MiB or {MAX_RATIO} times a file's size. Give the "
            "table as plain CSV.",
            "its file expands beyond the limit",
        )


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    """Return the name of a zip's one file. Hidden ones, as from macOS, are ignored."""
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
