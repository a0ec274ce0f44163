"""Files that say themselves what their columns are: Parquet, Stata, SPSS, SAS, ARFF."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._preprocessing.cells import as_categories, from_frame
from .._preprocessing.distinct import UNREADABLE, cell_text
from .._preprocessing.spelling import MAX_EXACT_INTEGER, canonical, is_missing
from .._preprocessing.table import Labelled, Table, tidy
from .._utils.typing import Array
from .table_shape import Record

PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_STATA_HEADER_BYTES = 40
_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(.*)""", re.I)


def read_parquet(path: Path, per_record: bool = False) -> Table:
    """Read a Parquet file. With `per_record`, a bad cell spoils only itself."""
    # With NumPy's types, one empty cell would turn a column's integers into floats.
    # Arrow's types also put off converting the cells, which can fail.
    backend = "pyarrow" if per_record else "numpy_nullable"
    frame = pd.read_parquet(path, dtype_backend=backend)
    index_names = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index(index_names or None, drop=not index_names)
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
    if path.suffix.lower() == ".dta":  # Stata has had UTF-8 since its format 118.
        with path.open("rb") as file:
            release = re.search(rb"<release>(\d+)", file.read(_STATA_HEADER_BYTES))
        return "utf-8" if release and int(release[1]) >= 118 else "cp1252"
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


def arff_records(lines: Iterable[str]) -> tuple[list[str], list[str], Iterator[Record]]:
    """Return an ARFF file's columns, those that are nominal, and its rows."""
    attributes: dict[str, list[str] | None] = {}
    numbered = (
        (number, text)
        for number, line in enumerate(lines, 1)
        if (text := tidy(line)) and not text.startswith("%")
    )
    for _, text in numbered:
        if text.lower().startswith("@data"):
            break
        if found := _ATTRIBUTE.match(text):
            values = _split(found[4][1:].rpartition("}")[0])
            name = tidy(found[1] or found[2] or found[3])
            attributes[name] = values if found[4].startswith("{") else None
    zeros = [values[0] if values else "0" for values in attributes.values()]

    def cells(text: str) -> list[str]:
        if not text.startswith("{"):
            return _split(text)
        row = zeros.copy()  # A sparse row lists only the others, as "index value".
        for index, value in re.findall(r"""(\d{1,9})\s+('.*?'|".*?"|[^,}]+)""", text):
            if int(index) >= len(row):
                return [text]
            row[int(index)] = "".join(_split(value)[:1])
        return row

    nominal = [name for name, values in attributes.items() if values is not None]
    return list(attributes), nominal, ((n, cells(text)) for n, text in numbered)


def with_categories(table: Table, names: Iterable[str]) -> Table:
    columns = {name: as_categories(table.columns[name]) for name in names}
    return replace(table, columns=table.columns | columns)


def _split(text: str) -> list[str]:
    """Split a line of ARFF, in which either kind of quote may be used."""
    quote = next(iter(re.findall(r"""['"]""", text)), "'")
    options: dict[str, Any] = {"quotechar": quote, "escapechar": "\\"}
    with suppress(csv.Error):
        return next(csv.reader([text], skipinitialspace=True, **options), [])
    return [text]


def _numbered(frame: Any, path: Path) -> Table:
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
    return {
        code: text
        if counts[text] == 1 or is_missing(text)
        else f"{text} ({canonical(cell_text(code))})"
        for code, text in texts.items()
    }


def _labelled(column: Array, labels: Mapping[Any, str]) -> Labelled:
    numbers, codes = np.unique(column.astype(float), return_inverse=True)
    names = [canonical(labels.get(it) or cell_text(it)) for it in numbers.tolist()]
    has_label = np.array([it in labels for it in numbers.tolist()], bool)
    return Labelled(codes, names, numbers, has_label)
