"""A few bits by which a site's table is known again."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np

from .._utils.labels import Labels
from .table import Categories, Column


def checksum(columns: Iterable[Column], y: Labels) -> int:
    """Return 32 bits that change with any cell or label, and with the rows' order.

    Checkpoints hold the result, so it must stay as it is.
    """
    return int.from_bytes(digest(columns, y)[:4])


def digest(columns: Iterable[Column], y: Labels) -> bytes:
    result = hashlib.sha256()
    labels = Categories(y.codes, y.classes.tolist()) if y.are_long else y.values()
    for column in (*columns, labels):
        if isinstance(column, Categories):
            keys = [zlib.crc32(name.encode()) for name in column.names]
            column = np.array(keys, np.uint32)[column.codes]
        elif column.dtype == object:  # Its bytes would be addresses.
            column = np.array([zlib.crc32(repr(it).encode()) for it in column.tolist()])
        result.update(np.ascontiguousarray(column).tobytes())
    return result.digest()
