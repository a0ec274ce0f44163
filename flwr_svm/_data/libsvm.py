"""LIBSVM files, whose columns may be counted from 0 or from 1."""

import io
import re
from collections.abc import Collection, Iterable

import numpy as np

from .._utils.matrices import NARROW
from .._utils.validation import MAX_SPARSE_SIZE, check_dense_size, check_features
from .table import Column, Note, Table, TableError

_LINE = re.compile(r"[-+.\de]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)+\s*(#.*)?")


def is_libsvm(head: Iterable[str]) -> bool:
    return any(_LINE.fullmatch(line.strip()) for line in head)


def read_libsvm(source: str, lines: Iterable[str], label: str) -> Table:
    from sklearn.datasets import load_svmlight_file

    content = io.BytesIO()
    content.writelines(map(str.encode, lines))
    content.seek(0)
    X, y = load_svmlight_file(content, zero_based=True)
    rows = np.arange(1, len(y) + 1)
    if X.shape[1] > MAX_SPARSE_SIZE:
        text = f"has a column number beyond the limit of {MAX_SPARSE_SIZE:,}"
        raise TableError(
            f"{source} {text}. Hash to fewer columns.", f"its table {text}"
        )
    if X.shape[1] - 1 > NARROW:
        matrix = check_features(X, source)
        return Table(source, {label: y}, rows, is_sparse=True, matrix=matrix)
    check_dense_size(X.shape, source)
    dense = X.toarray(order="F")
    columns: dict[str, Column] = {
        str(index): dense[:, index]
        for index in range(0 if dense[:, 0].any() else 1, X.shape[1])
    }
    return Table(source, columns | {label: y}, rows, is_sparse=True)


def compare_bases(*tables: tuple[str, Collection[str]]) -> Note | None:
    """Compare the named tables' column numbers. Raise if they are plainly shifted.

    A file without column 0 may count from 1, or have only zeros there. If its columns
    also end one later than the others', it is the former; else there is a warning.
    """
    last: dict[bool, tuple[int, str]] = {}
    for source, names in tables:
        if numbers := [int(name) for name in names if name.isdecimal()]:
            own, has_zero = (max(numbers), source), 0 in numbers
            last[has_zero] = max(last.get(has_zero, own), own)
    if len(last) < 2:
        return None
    (end, zero), (other_end, one) = last[True], last[False]
    text = (
        f"The columns of {zero} run from 0 to {end}, but those of {one} from 1 to "
        f"{other_end}. All LIBSVM files must count from the same number"
    )
    way_out = "rewrite one, as with zero_based in sklearn's dump_svmlight_file."
    if other_end == end + 1:
        safe = "its LIBSVM file counts columns from another number than the others"
        raise TableError(f"{text}, so {way_out}", safe)
    safe = "its LIBSVM file may count columns from another number than the others"
    return Note(
        f"{text}. Unless the latter has only zeros in column 0, {way_out}", safe
    )
