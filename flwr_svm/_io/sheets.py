"""Choosing a workbook's sheet, and reading its rows."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from .._preprocessing.distinct import cell_text
from .._preprocessing.spelling import UNCOMPUTED
from .._preprocessing.table import TableError
from .table_shape import HEAD_ROWS, Record, mentions, n_filled

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_Sheets: TypeAlias = dict[str, Callable[[], Iterator[list[str]]]]

# calamine is fast, but gives error values and formulas without a result as empty
# cells, and holds in memory the whole rectangle up to a stray cell.
_BEYOND_CALAMINE = re.compile(
    rb't="e"|</f>(?:<v ?/>|<v></v>)?</c>|<c r="(?:[A-Z]{3}\d{4}|[A-Z]{2}\d{6})'
)


def sheet_records(
    path: Path, sheet: str | None, expected: set[str], by_record: bool = False
) -> list[Record]:
    """Return the rows of the sheet that is named, or else has an expected column.

    With `by_record`, no cell but the header's has a say in how another is read.
    """
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it lacks
        is_xml = path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path)
        if is_xml and by_record:  # One stray cell can exhaust calamine's memory.
            sheets = _stored_values(path, stack)
        elif is_xml and _needs_openpyxl(path):
            sheets = _by_openpyxl(path, stack)
        else:
            sheets = _by_calamine(path, stack)
        chosen = [name for name in sheets if sheet in (None, name)]
        if sheet is None and len(chosen) > 1:
            heads = {name: _head(rows(), by_record) for name, rows in sheets.items()}
            chosen = [name for name in sheets if heads[name]] or chosen[:1]
            if len(chosen) > 1:
                chosen = [
                    name
                    for name in chosen
                    if any(mentions(row, expected) for row in heads[name])
                ] or [name for name in chosen if by_record or len(heads[name]) > 1]
        if len(chosen) != 1:
            raise TableError(
                f"{path} has the sheets {list(sheets)}. Name the one to read with the "
                "option `sheet`.",
                "it must set sheet to the name of one of its workbook's sheets",
            )
        return list(enumerate(sheets[chosen[0]](), start=1))


def _head(rows: Iterator[list[str]], by_record: bool) -> list[list[str]]:
    """Return the rows by which a sheet is known: by record, only the first wide one."""
    if by_record:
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
        return map(
            _texts, book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        )

    names = [
        it.name for it in book.sheets_metadata if it.typ == SheetTypeEnum.WorkSheet
    ]
    return {name: partial(rows, name) for name in names}


def _stored_values(path: Path, stack: ExitStack) -> _Sheets:
    from openpyxl import load_workbook

    book = stack.enter_context(closing(load_workbook(path, True, data_only=True)))

    def rows(name: str) -> Iterator[list[str]]:
        book[name].reset_dimensions()
        return (_texts(list(row)) for row in book[name].values)

    return {sheet.title: partial(rows, sheet.title) for sheet in book.worksheets}


def _by_openpyxl(path: Path, stack: ExitStack) -> _Sheets:
    from openpyxl import load_workbook

    results, formulas = (
        stack.enter_context(closing(load_workbook(path, True, data_only=data_only)))
        for data_only in (True, False)
    )

    def value(result: Any, formula: Any) -> Any:
        # A formula that gave "" has no value either, but it has the type of text.
        is_bare = result.value is None and result.data_type == "n"
        return UNCOMPUTED if is_bare and formula is not None else result.value

    def rows(name: str) -> Iterator[list[str]]:
        for book in (results, formulas):
            book[name].reset_dimensions()
        for pair in zip(results[name].rows, formulas[name].values, strict=True):
            yield _texts(list(map(value, *pair)))

    return {it.title: partial(rows, it.title) for it in results.worksheets}


def _texts(values: list[Any]) -> list[str]:
    """Spell a row's cells, up to the last that is filled."""
    cells = [
        cell_text(datetime.combine(it, time()) if type(it) is date else it)
        for it in values
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells
