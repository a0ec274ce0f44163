"""Binary files that declare their columns: Parquet, Stata, SPSS and SAS."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._preprocessing.cells import from_frame
from .._preprocessing.distinct import UNREADABLE, cell_text
from .._preprocessing.spelling import MAX_EXACT_INTEGER, canonical, is_missing
from .._preprocessing.table import Labelled, Table, tidy
from .._utils.typing import Array

PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_STATA_HEADER_BYTES = 40
_FIRST_UTF8_STATA_FORMAT = 118


def read_parquet(path: Path, per_record: bool = False) -> Table:
    """Read a Parquet file. With `per_record`, a bad cell spoils only itself."""
    # With NumPy's types, one empty cell would turn a column's integers into floats.
    # Arrow's types also put off converting the cells, which can fail.
    backend = "pyarrow" if per_record else "numpy_nullable"
    frame = pd.read_parquet(path, dtype_backend=backend)
    index_names = [name for name in frame.index.names if name is not None]
    if index_names:
        frame = frame.reset_index(index_names)
    for name, series in list(frame.items()):
        if series.dtype.kind in "iu":
            numbers = series.to_numpy(np.float64, na_value=np.nan)
            if (np.abs(numbers) >= MAX_EXACT_INTEGER).any():  # such as long ids
                frame[name] = series.astype(object)
        elif series.dtype.kind == "f":
            if series.dtype.itemsize < np.dtype(np.float64).itemsize:
                frame[name] = _as_decimals(series.to_numpy(np.float32, na_value=np.nan))
        elif per_record:
            frame[name] = _arrow_texts(series)
    return _numbered(frame, path)


def read_statistical(path: Path, encoding: str, per_record: bool = False) -> Table:
    """Read a Stata, SPSS or SAS file, with its value labels and missing codes.

    Parameters
    ----------
    path : Path
    encoding : str
        That of the file's text. With "utf-8", the file's own declaration counts.
    per_record : bool, default=False
        Whether a bad cell must spoil only itself. Dates then stay numbers.

    Returns
    -------
    table : Table
    """
    import pyreadstat

    path.stat()  # for the system's error, if there is no such file
    read = partial(getattr(pyreadstat, STATISTICAL[path.suffix.lower()]), path)
    override = None if encoding == "utf-8" else encoding
    if per_record:
        frame, meta = _read_leniently(read, override or _declared_encoding(path, read))
    else:
        frame, meta = read(encoding=override)
    labels = _value_labels(path, meta)
    for name, kind in meta.readstat_variable_types.items():
        if kind == "float" and frame[name].dtype.kind == "f":
            frame[name] = _as_decimals(frame[name].to_numpy(np.float32))
        elif kind == "string" and labels.get(name):
            frame[name] = frame[name].replace(labels.pop(name))
    table = _numbered(frame, path)
    columns = dict(table.columns)
    codes = {}
    for name, own in labels.items():
        if own and name in frame:
            numbers = pd.to_numeric(frame[name], "coerce").to_numpy()
            columns[tidy(name)] = _labelled(numbers, own)
            codes[tidy(name)] = {
                text: canonical(cell_text(code)) for code, text in own.items()
            }
    return replace(table, columns=columns, codes=codes)


def _arrow_texts(series: Any) -> Array:
    """Spell the cells of an Arrow column, of which Python may not hold every one."""
    import pyarrow as pa

    def text(cell: Any) -> str:
        try:
            return cell_text(cell.as_py())
        except (ValueError, ArithmeticError):
            return UNREADABLE

    return np.array([text(cell) for cell in pa.array(series.array)], object)


def _declared_encoding(path: Path, read: Callable[..., Any]) -> str:
    """Return the encoding that pyreadstat would take from a file's header."""
    if path.suffix.lower() == ".dta":
        with path.open("rb") as file:
            release = re.search(rb"<release>(\d+)", file.read(_STATA_HEADER_BYTES))
        is_utf8 = release and int(release[1]) >= _FIRST_UTF8_STATA_FORMAT
        return "utf-8" if is_utf8 else "cp1252"
    _, meta = read(metadataonly=True)
    return str(meta.file_encoding or "utf-8")


def _read_leniently(read: Callable[..., Any], encoding: str) -> tuple[Any, Any]:
    """Call pyreadstat so that neither a bad byte nor an impossible date can fail it.

    It has no `errors="replace"`, so text is read as Latin-1, which keeps every byte,
    and decoded here.
    """

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            return {decoded(key): decoded(item) for key, item in value.items()}
        if isinstance(value, str):
            return value.encode("latin-1").decode(encoding, "replace")
        return value

    frame, meta = read(encoding="ISO-8859-1", disable_datetime_conversion=True)
    for name, kind in meta.readstat_variable_types.items():
        if kind == "string":
            frame[name] = frame[name].map(decoded)
    meta.variable_value_labels = decoded(meta.variable_value_labels)
    meta.variable_to_label = decoded(meta.variable_to_label)
    meta.readstat_variable_types = decoded(meta.readstat_variable_types)
    return frame.rename(columns=decoded), meta


def _value_labels(path: Path, meta: Any) -> dict[str, dict[Any, str]]:
    """Return each column's labels by code. SAS keeps them in a file of their own."""
    import pyreadstat

    labels = meta.variable_value_labels
    catalog = path.with_suffix(".sas7bcat")
    if path.suffix.lower() == ".sas7bdat" and catalog.is_file():
        formats = pyreadstat.read_sas7bcat(catalog)[1].value_labels
        labels = {
            name: formats.get(format_name, {})
            for name, format_name in meta.variable_to_label.items()
        }
    return {name: _told_apart(own) for name, own in labels.items()}


def _numbered(frame: Any, path: Path) -> Table:
    """Wrap a frame, with its rows counted from 1."""
    table = from_frame(frame, str(path))
    return replace(table, row_numbers=table.row_numbers + 1)


def _as_decimals(singles: Array) -> Array:
    """Return the numbers that were typed: 5.1, where float32 holds 5.0999999."""
    import pyarrow as pa

    return np.asarray(pa.array(singles).cast(pa.string()).cast(pa.float64()))


def _told_apart(labels: Mapping[Any, str]) -> dict[Any, str]:
    """Add its code to a value label that several codes have."""
    texts = {code: canonical(text) for code, text in labels.items()}
    counts = Counter(texts.values())
    for code, text in texts.items():
        if counts[text] > 1 and not is_missing(text):
            texts[code] = f"{text} ({canonical(cell_text(code))})"
    return texts


def _labelled(column: Array, labels: Mapping[Any, str]) -> Labelled:
    """Join a column of numbers with its value labels."""
    numbers, codes = np.unique(column.astype(float), return_inverse=True)
    values = numbers.tolist()
    names = [canonical(labels.get(value) or cell_text(value)) for value in values]
    has_label = np.array([value in labels for value in values], bool)
    return Labelled(codes, names, numbers, has_label)
