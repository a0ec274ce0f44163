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
    digest = hashlib.sha256()
    labels = Categories(y.codes, y.classes.tolist()) if y.are_long else y.values()
    for column in (*columns, labels):
        if isinstance(column, Categories):
            keys = [zlib.crc32(name.encode()) for name in column.names]
            column = np.array(keys, np.uint32)[column.codes]
        digest.update(np.ascontiguousarray(column).tobytes())
    return int.from_bytes(digest.digest()[:4])
