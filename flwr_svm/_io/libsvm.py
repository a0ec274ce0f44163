"""Reading LIBSVM files, with scikit-learn's parser."""

import io
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._preprocessing.table import Column, Table, TableError
from .._utils.matrices import NARROW
from .._utils.typing import Array
from .._utils.validation import MAX_SPARSE_SIZE, check_dense_size, check_features
from .records import Record

_LINE = re.compile(r"[-+.\de]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*(#.*)?")
_LINE_START = re.compile(r"\s*[-+.\d][^\s;|]*\s+(?:qid|\d+):")
_BAD_VALUE = re.compile(r":(?![-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\S))\S*")


def is_libsvm(lines: Iterable[str]) -> bool:
    """Tell whether any of these lines is a well-formed LIBSVM record."""
    return any(_LINE.fullmatch(line.strip()) for line in lines)


def starts_like_libsvm(line: str) -> bool:
    """Tell whether a line has a label and an index, whatever its values are."""
    return bool(_LINE_START.match(line))


def read_libsvm(source: str, lines: Iterable[str], label: str) -> Table:
    """Read all lines. Up to `NARROW` columns become named, and more stay a matrix."""
    X, y = _parse(lines)
    row_numbers = np.arange(1, len(y) + 1)
    if X.shape[1] > MAX_SPARSE_SIZE:
        text = f"has a column number beyond the limit of {MAX_SPARSE_SIZE:,}"
        raise TableError(
            f"{source} {text}. Hash to fewer columns.", f"its table {text}"
        )
    if X.shape[1] - 1 > NARROW:
        matrix = check_features(X, source)
        return Table(source, {label: y}, row_numbers, is_sparse=True, matrix=matrix)
    check_dense_size(X.shape, source)
    dense = X.toarray(order="F")
    first = 0 if dense[:, 0].any() else 1
    columns: dict[str, Column] = {
        str(index): dense[:, index] for index in range(first, X.shape[1])
    }
    return Table(source, columns | {label: y}, row_numbers, is_sparse=True)


def read_libsvm_per_record(source: str, lines: Iterable[str], label: str) -> Table:
    """Read each line by itself.

    A value that is no number counts as missing. A line that is otherwise not
    well-formed is left out, and so are the columns beyond `NARROW`.
    """
    records = []
    for number, line in enumerate(lines, 1):
        cells = _BAD_VALUE.sub(":nan", line.partition("#")[0]).split()
        if cells:
            records.append((number, cells))
    kept = _well_formed(records)
    if len(kept) < len(records):
        logging.getLogger("flwr.svm").warning(
            "%s: %d row(s) are not well-formed, and are left out.",
            source,
            len(records) - len(kept),
        )
    X, y = _parse_records(kept)
    X = X[:, : NARROW + 1]
    indices = np.unique(X.indices)
    dense = X[:, indices].toarray(order="F")
    columns: dict[str, Column] = dict(zip(map(str, indices), dense.T, strict=True))
    row_numbers = np.array([number for number, _ in kept], np.int64)
    return Table(source, columns | {label: y}, row_numbers, is_sparse=True)


def _well_formed(records: Sequence[Record]) -> list[Record]:
    """Return the records that can be parsed, and find the others by bisection."""
    try:
        _parse_records(records)
    except (ValueError, OverflowError):
        middle = len(records) // 2
        if not middle:
            return []
        return _well_formed(records[:middle]) + _well_formed(records[middle:])
    return list(records)


def _parse_records(records: Iterable[Record]) -> tuple[Any, Array]:
    return _parse(" ".join(cells) + "\n" for _, cells in records)


def _parse(lines: Iterable[str]) -> tuple[Any, Array]:
    """Return the features, with each column at its own index, and the labels."""
    from sklearn.datasets import load_svmlight_file

    content = io.BytesIO()
    content.writelines(map(str.encode, lines))
    content.seek(0)
    X, y = load_svmlight_file(content, zero_based=True)
    return X, y
