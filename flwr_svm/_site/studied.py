"""A site's table and labels, brought into line with a study file."""

import difflib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._config.study import Study
from .._preprocessing.conventions import Conventions
from .._preprocessing.preprocessor import Feature, as_table, is_table
from .._preprocessing.spelling import category_for
from .._preprocessing.table import (
    MISSING,
    Categories,
    Table,
    TableError,
    check_marked_columns,
    match_names,
    renamed,
)
from .._protocol.message import RefusalError
from .._utils.labels import Labels, Values, as_cells
from .._utils.typing import Array
from .._utils.validation import DataError


def respelt_by(study: Study, X: Any, y: Any, source: str) -> tuple[Any, Any]:
    """Apply the study's names, drops, marks and spellings, each to a cell by itself."""
    reading = study.reading
    rules = Conventions.from_options(reading)
    if reading and is_table(X):
        from .._preprocessing.distinct import respelt

        given = as_table(X, source)
        table = renamed(given, rules)
        if not isinstance(X, Table):  # A reader has checked a file's.
            check_marked_columns(table, reading.get("drop", []))
        if table.conventions != given.conventions:
            table = respelt(replace(table, is_typed=False))
        drops = reading.get("drop", [])
        found = match_names([*drops, reading.get("label", "")], table.columns)
        kept = table.without(found.values()).zeroed(drops)
        for name in set() if isinstance(X, Table) else set(drops) - set(found):
            if near := difflib.get_close_matches(name, kept.columns, 1, cutoff=0.85):
                text = f"has no column {name!r} to drop, but has {near[0]!r}"
                raise TableError(f"{source} {text}. Correct one.", f"its table {text}")
        X = _with_current_notes(given, kept) if given.is_pending else kept
    if y is not None and match_names([study.label], study.values):
        from .._preprocessing.cells import as_categories
        from .._preprocessing.distinct import respelt

        cells = (y.values() if isinstance(y, Labels) else as_cells(y)).astype(object)
        labels = {study.label: cells.ravel()}
        rules = replace(rules, missing=())  # A mark such as 0 may be a class too.
        table = Table(source, dict(labels), np.arange(cells.size), conventions=rules)
        if (new := respelt(table).columns[study.label]) is not labels[study.label]:
            spelt = as_categories(new)
            y = np.array(spelt.names, object)[spelt.codes]
    return X, y


def _with_current_notes(before: Table, after: Table) -> Table:
    """Replace the notes on the columns before the study applied by those after."""
    from .._preprocessing.ambiguities import column_notes

    untyped = {
        name
        for name, column in after.columns.items()
        if isinstance(column, np.ndarray) and column.dtype == object
    }
    outdated = set(column_notes(before))
    notes = [note for note in after.notes if note not in outdated]
    return replace(after, notes=(*notes, *column_notes(after.without(untyped))))


def check_pending(study: Study, X: Table | Array, y: Labels) -> None:
    """Refuse the ambiguous columns that the server's study file has not settled."""
    if not isinstance(X, Table) or not X.is_pending:
        return
    from .._preprocessing.ambiguities import ambiguities, twin_error
    from .._preprocessing.problems import joined
    from .._preprocessing.sentinels import sentinel_error

    X = replace(X, categorical=(*X.categorical, *study.categories))
    errors = list(ambiguities(X))
    label = X.label
    if isinstance(y, Values):
        error = sentinel_error(X, label, y.numbers) if len(y) else None
    else:
        error = None if study.classes else twin_error(X, label, y.classes)
    spellings = X.conventions.with_aliases([label])
    if error and not match_names(spellings, {*X.categorical, *X.conventions.numeric}):
        errors.append(error)
    if errors:
        raise joined(errors)


def categorical_in(study: Study, table: Table) -> set[str]:
    return set(match_names(study.listed_categories, table.columns).values())


def with_listed_classes(study: Study, y: Labels, is_strict: bool) -> Labels:
    """Spell labels as the study does. A row of another class gets the code -1."""
    if (classes := study.listed_classes) is None:
        return y
    from .._preprocessing.cells import label_codes

    codes = label_codes(y.classes, classes)
    if is_strict and (codes < 0).any():
        raise DataError(
            f"The label {y.classes[codes.argmin()].item()!r} is not among the study "
            f"file's classes, {classes.tolist()}. Add it there, or as a spelling under "
            "[values].",
            "it has a label that is not among the study file's classes",
        )
    return Labels(codes[y.codes], classes)


def with_listed_categories(
    study: Study, table: Table, is_strict: bool
) -> tuple[Table, int]:
    """Spell categories as the study does. Count the other cells, and empty them."""
    columns, n_other, listed = dict(table.columns), 0, study.listed_categories
    for agreed, name in match_names(listed, columns).items():
        column, known = columns[name], {*listed[agreed], MISSING}
        assert isinstance(column, Categories)
        names = [category_for(it, known) for it in column.names]
        other = {
            k: n
            for k, n in Categories(column.codes, names).counts().items()
            if k not in known
        }
        if is_strict and other:
            raise TableError(
                f"{table.source}: column {name!r} holds {min(other)!r}, which is not "
                "among its categories in the study file. Add it there, or as a "
                "spelling under [values].",
                f"its column {name!r} has a category that the study file does not list",
            )
        names = [it if it in known else MISSING for it in names]
        columns[name] = Categories(column.codes, names)
        n_other += sum(other.values())
    return replace(table, columns=columns), n_other


def check_classes(study: Study, classes: Array) -> None:
    """The site's own copy of the study wins over the lists in a request."""
    own = study.listed_classes
    if own is not None and own.tolist() != classes.tolist():
        raise RefusalError(
            "the run's classes are not those of its study file; the server and all "
            "sites must have the same one"
        )


def check_columns(study: Study, features: Iterable[Feature], with_bounds: bool) -> None:
    own = {it.name.casefold(): it for it in study.listed_columns}
    for feature in features:
        listed = own.get(feature.name.casefold(), Feature(feature.name))
        if with_bounds and study.bounds and isinstance(study.bounds, dict):
            is_same = listed == replace(feature, name=listed.name)
        else:
            is_same = listed.categories == feature.categories or (
                with_bounds and listed.categories is None
            )
        if not is_same:
            raise RefusalError(
                f"the run's bounds or categories of {feature.name!r} are not those of "
                "its study file; the server and all sites must have the same one"
            )
