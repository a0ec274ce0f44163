"""Reading Weka's ARFF files."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .._preprocessing.table import tidy
from .records import Record

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(.*)""", re.I)
_SPARSE_CELL = re.compile(r"""(\d{1,9})\s+('.*?'|".*?"|[^,}]+)""")


def arff_records(lines: Iterable[str]) -> tuple[list[str], list[str], Iterator[Record]]:
    """Read an ARFF file's header, and then each record by itself.

    Parameters
    ----------
    lines : iterable of str

    Returns
    -------
    names : list of str
        All columns.
    nominal : list of str
        The columns that are declared with a list of values.
    records : iterator of Record
    """
    numbered = (
        (number, text)
        for number, text in enumerate(map(tidy, lines), 1)
        if text and not text.startswith("%")
    )
    defaults = {}  # by column, the value that a sparse row leaves out
    nominal = []
    for _, text in numbered:
        if text.lower().startswith("@data"):
            break
        attribute = _ATTRIBUTE.match(text)
        if not attribute:
            continue
        name = tidy(attribute[1] or attribute[2] or attribute[3])
        defaults[name] = "0"
        if attribute[4].startswith("{"):
            values = _split(attribute[4][1:].rpartition("}")[0])
            defaults[name] = values[0] if values else "0"
            nominal.append(name)
    default_row = list(defaults.values())
    records = ((number, _cells(text, default_row)) for number, text in numbered)
    return list(defaults), nominal, records


def _cells(text: str, default_row: list[str]) -> list[str]:
    """Return a row's cells. A sparse row lists some of them, as "index value"."""
    if not text.startswith("{"):
        return _split(text)
    row = default_row.copy()
    for index, value in _SPARSE_CELL.findall(text):
        if int(index) >= len(row):
            return [text]
        row[int(index)] = "".join(_split(value)[:1])
    return row


def _split(text: str) -> list[str]:
    """Split a line in which either kind of quote may be used."""
    quotes = re.findall(r"""['"]""", text)
    quote = quotes[0] if quotes else "'"
    with suppress(csv.Error):
        rows = csv.reader(
            [text], skipinitialspace=True, quotechar=quote, escapechar="\\"
        )
        return next(rows, [])
    return [text]
