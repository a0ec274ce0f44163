"""Reading LIBSVM files."""

import io
import re
from collections.abc import Iterable

import numpy as np

from .._preprocessing.table import Column, Table, TableError
from .._utils.matrices import NARROW
from .._utils.validation import MAX_SPARSE_SIZE, check_dense_size, check_features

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
