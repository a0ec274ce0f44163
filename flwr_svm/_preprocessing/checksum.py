"""The checksum that tells whether a site's table has changed."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._utils.labels import Labels
from .._utils.matrices import dense, is_wide
from .._utils.typing import Array
from .table import Categories, Column

_BLOCK_ROWS = 256


def checksum(columns: Iterable[Column], y: Labels) -> int:
    """Return 32 bits that change with any cell or label, and with the rows' order.

    Checkpoints hold the result, so it must stay as it is.
    """
    return int.from_bytes(digest(columns, y)[:4])


def digest(columns: Iterable[Column], y: Labels) -> bytes:
    """Return the SHA-256 hash of columns or matrices, and of their labels."""
    result = hashlib.sha256()
    labels = Categories(y.codes, y.classes.tolist()) if y.are_long else y.values()
    for column in (*columns, labels):
        if issparse(column):
            for part in _parts(column):
                result.update(part.tobytes())
            continue
        if isinstance(column, Categories):
            keys = [zlib.crc32(name.encode()) for name in column.names]
            column = np.array(keys, np.uint32)[column.codes]
        elif column.dtype == object:  # Its bytes would be addresses.
            column = np.array(
                [zlib.crc32(repr(cell).encode()) for cell in column.tolist()]
            )
        result.update(np.ascontiguousarray(column).tobytes())
    return result.digest()


def _parts(X: Any) -> Iterator[Array]:
    """Yield the arrays to hash. Narrow sparse rows get the hash of their dense form."""
    if is_wide(X):
        return iter((X.indptr, X.indices, X.data))
    starts = range(0, len(X), _BLOCK_ROWS)
    return (dense(X[start : start + _BLOCK_ROWS]) for start in starts)
