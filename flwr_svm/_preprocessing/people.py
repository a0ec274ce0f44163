"""The person that each row belongs to, known by an id or else by the row's cells.

No cell can cause an error here, and a row's key depends on no row that differs from
it. The private method relies on both.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from .._utils.labels import as_cells
from .._utils.matrices import as_sparse
from .._utils.typing import Array
from .._utils.validation import DataError
from .spelling import STORED
from .table import MISSING, Column, Labelled, Table


def as_ids(column: Column) -> Array:
    """Return each row's id as text, of shape (n_samples,). A missing one is empty."""
    from .distinct import distinct

    if isinstance(column, Labelled):  # Two codes may have one label.
        column = column.as_numbers()
    return distinct(column).as_text()


def check_groups(groups: Any, n_samples: int, name: str = "groups") -> Array | None:
    """Check the user's `groups`.

    Parameters
    ----------
    groups : array-like of shape (n_samples,) or None
    n_samples : int
    name : str, default="groups"
        What to call it in errors.

    Returns
    -------
    ids : ndarray of shape (n_samples,) or None
        As `as_ids` gives them.
    """
    if groups is None:
        return None
    cells = as_cells(groups)
    if cells.shape not in ((n_samples,), (n_samples, 1)):
        raise DataError(
            f"{name} has shape {cells.shape}, but must hold a person's id for each of "
            f"the {n_samples} rows. Pass the column of ids, not its name.",
            "its groups must hold one id for each row of its X",
        )
    return as_ids(cells.reshape(n_samples))


def person_codes(ids: Array) -> Array:
    """Number people as they first appear. An empty id is a person of its own."""
    code_of: dict[str | int, int] = {}
    codes = [
        code_of.setdefault(text or row, len(code_of))
        for row, text in enumerate(ids.tolist())
    ]
    return np.array(codes, np.int64)


def person_keys(X: Table | Array, y: Array, ids: Array | None) -> list[bytes]:
    """Return what each row's person is known by, wherever the row stands.

    That is their id or, without one, their record. Equal records are numbered, so
    that they count as different people; which of them gets which number is immaterial.

    Parameters
    ----------
    X : Table, or {ndarray, sparse matrix} of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)
    ids : ndarray of shape (n_samples,) or None

    Returns
    -------
    keys : list of bytes
    """
    texts = [MISSING] * len(y) if ids is None else ids.tolist()
    keys = [b"id " + _encoded(text) for text in texts]
    if all(texts):
        return keys
    n_seen: Counter[bytes] = Counter()
    records = zip(_records(X), _cell_keys(y), strict=True)
    for row, (cells, label) in enumerate(records):
        if not texts[row]:
            record = hashlib.sha256(label.tobytes() + cells).digest()
            n_seen[record] += 1
            keys[row] = b"record %d " % n_seen[record] + record
    return keys


def _records(X: Table | Array) -> Iterator[bytes]:
    """Yield each row's cells but the zeros, whose number a LIBSVM file leaves open."""
    if isinstance(X, Table) and X.matrix is None:
        names = sorted(X.columns)
        places = np.array([_text_key(name) for name in names], np.uint64)
        cells = np.empty((len(X), len(names), 2), np.uint64)
        for index, name in enumerate(names):
            cells[:, index] = _cell_keys(X.columns[name])
        for row in cells:
            is_filled = row.any(axis=1)
            yield places[is_filled].tobytes() + row[is_filled].tobytes()
        return
    matrix = as_sparse(X.matrix if isinstance(X, Table) else X)
    indices = matrix.indices.astype(np.int64)
    for start, end in pairwise(matrix.indptr):
        yield indices[start:end].tobytes() + matrix.data[start:end].tobytes()


def _cell_keys(column: Column) -> Array:
    """Return two words of 64 bits for each cell, whatever the column's dtype.

    A number's first word is zero. With one word, a number could pass for a text, and
    a row that held it would renumber the records of other people.
    """
    from .distinct import distinct

    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return _number_keys(column)
    cells = distinct(column)
    keys = np.array([_cell_key(text) for text in cells.names], np.uint64)
    keys = keys.reshape(-1, 2)
    if isinstance(column, Labelled):
        keys += _number_keys(column.numbers)
    return np.asarray(keys[cells.codes])


def _cell_key(text: str) -> Array:
    """Return a number's key if the text is how `cell_text` writes that number."""
    from .distinct import cell_text

    if text == MISSING:
        return _number_keys(np.array(np.nan))
    with suppress(ValueError):
        number = float(text.removeprefix(STORED))
        if text == cell_text(number):
            return _number_keys(np.array(number))
    return _text_key(text)


def _number_keys(numbers: Array) -> Array:
    # Zero has two signs, and NaN many patterns of bits.
    numbers = np.where(np.isnan(numbers), np.nan, numbers.astype(np.float64) + 0.0)
    return np.stack([np.zeros_like(numbers), numbers], axis=-1).view(np.uint64)


def _text_key(text: str) -> Array:
    return np.frombuffer(hashlib.sha256(_encoded(text)).digest()[:16], np.uint64)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
