"""Choosing a workbook's sheet, and reading its rows."""

import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from .._preprocessing.distinct import cell_text
from .._preprocessing.spelling import UNCOMPUTED
from .._preprocessing.table import TableError
from .records import HEAD_ROWS, Record, filled_width, mentions, n_filled

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# By a sheet's name, a function that reads its rows.
_Sheets: TypeAlias = dict[str, Callable[[], Iterator[list[str]]]]

# calamine is several times faster than openpyxl. But it gives error values and formulas
# without a result as empty cells, and allocates all cells up to a far, stray one.
_BEYOND_CALAMINE = re.compile(
    rb't="e"|</f>(?:<v ?/>|<v></v>)?</c>|<c r="(?:[A-Z]{3}\d{4}|[A-Z]{2}\d{6})'
)


def sheet_records(
    path: Path, sheet: str | None, expected: Collection[str], per_record: bool = False
) -> list[Record]:
    """Return the rows of one sheet of a workbook.

    Parameters
    ----------
    path : Path
    sheet : str or None
        The sheet's name. By default, it is the one that has an expected column.
    expected : collection of str
        Case-folded names of columns.
    per_record : bool, default=False
        If True, no cell but the header's has a say in how another is read.

    Returns
    -------
    records : list of Record
        Each ends with its last filled cell.
    """
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it lacks
        is_xml = path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path)
        if is_xml and (per_record or _needs_openpyxl(path)):
            sheets = _by_openpyxl(path, stack, marks_uncomputed=not per_record)
        else:
            sheets = _by_calamine(path, stack)
        if sheet is None:
            chosen = _likely_sheets(sheets, expected, per_record)
        else:
            chosen = [name for name in sheets if name == sheet]
        if len(chosen) != 1:
            raise TableError(
                f"{path} has the sheets {list(sheets)}. Name the one to read with the "
                "option `sheet`.",
                "it must set sheet to the name of one of its workbook's sheets",
            )
        return list(enumerate(sheets[chosen[0]](), start=1))


def _likely_sheets(
    sheets: _Sheets, expected: Collection[str], per_record: bool
) -> list[str]:
    """Return the sheets that have an expected column, or else those with a table."""
    if len(sheets) <= 1:
        return list(sheets)
    heads = {name: _head(rows(), per_record) for name, rows in sheets.items()}
    filled = [name for name in sheets if heads[name]]
    if len(filled) <= 1:
        return filled or list(sheets)[:1]
    named = [
        name for name in filled if any(mentions(row, expected) for row in heads[name])
    ]
    return named or [name for name in filled if per_record or len(heads[name]) > 1]


def _head(rows: Iterator[list[str]], per_record: bool) -> list[list[str]]:
    """Return the rows by which a sheet is known: per record, its first wide one."""
    if per_record:
        return list(islice((row for row in rows if n_filled(row) > 1), 1))
    return list(islice(filter(any, rows), HEAD_ROWS))


def _needs_openpyxl(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(
            _BEYOND_CALAMINE.search(archive.read(name))
            for name in archive.namelist()
            if name.startswith("xl/worksheets/")
        )


def _by_calamine(path: Path, stack: ExitStack) -> _Sheets:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    book = stack.enter_context(closing(CalamineWorkbook.from_path(path)))

    def rows(name: str) -> Iterator[list[str]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        return map(_texts, sheet.to_python(skip_empty_area=False))

    return {
        sheet.name: partial(rows, sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }


def _by_openpyxl(path: Path, stack: ExitStack, marks_uncomputed: bool) -> _Sheets:
    """Read stored results. Telling the formulas that have none takes a second pass."""
    from openpyxl import load_workbook

    def open_book(data_only: bool) -> Any:
        book = load_workbook(path, read_only=True, data_only=data_only)
        stack.callback(book.close)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # The stored ones may be wrong.
        return book

    results = open_book(data_only=True)
    formulas = open_book(data_only=False) if marks_uncomputed else None

    def value(result: Any, formula: Any) -> Any:
        # A formula that gave "" has no value either, but it has the type of text.
        has_no_result = result.value is None and result.data_type == "n"
        return UNCOMPUTED if has_no_result and formula is not None else result.value

    def rows(name: str) -> Iterator[list[str]]:
        if formulas is None:
            return map(_texts, results[name].values)
        pairs = zip(results[name].rows, formulas[name].values, strict=True)
        return (_texts(map(value, *pair)) for pair in pairs)

    return {sheet.title: partial(rows, sheet.title) for sheet in results.worksheets}


def _texts(values: Iterable[Any]) -> list[str]:
    """Spell a row's cells, up to the last that is filled."""
    cells = [
        cell_text(datetime.combine(value, time()) if type(value) is date else value)
        for value in values
    ]
    return cells[: filled_width(cells)]
