"""A site's table and labels, brought into line with a study file."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._config.study import Study
from .._preprocessing.conventions import Conventions
from .._preprocessing.group_column import find_people
from .._preprocessing.ids import names_a_person
from .._preprocessing.preprocessor import Feature, as_table, is_table
from .._preprocessing.spelling import category_for
from .._preprocessing.table import (
    MISSING,
    Categories,
    Column,
    People,
    Table,
    TableError,
    check_marked_columns,
    match_names,
    renamed,
    tidy,
)
from .._protocol.message import RefusalError
from .._utils.labels import Labels, Values, as_cells
from .._utils.typing import Array
from .._utils.validation import DataError

_MIN_LIKENESS = 0.85  # of two names, by difflib's ratio, for one to be a misspelling


class OtherStudyError(RefusalError):
    """A request contradicts the site's study file. No row has a part in that."""


def respelt_by(study: Study, X: Any, y: Any, source: str) -> tuple[Any, Any]:
    """Apply the study's names, drops, marks and spellings, each to a cell by itself.

    Parameters
    ----------
    study : Study
    X : Table, DataFrame or array-like of shape (n_samples, n_features)
        An array is returned as it is.
    y : Labels, array-like of shape (n_samples,) or None
    source : str
        What to call `X` in messages.

    Returns
    -------
    X, y
        The very objects that were given, if the study has nothing to say on them.
    """
    if study.reading and is_table(X):
        X = _respelt_table(study, X, source)
    if y is not None and match_names([study.label], study.values):
        y = _respelt_labels(study, y, source)
    return X, y


def people_in(
    study: Study, X: Any, source: str, features: Collection[str] = ()
) -> People | None:
    """Find whose each row is, by the headings alone.

    Parameters
    ----------
    study : Study
    X : Table, DataFrame or array-like of shape (n_samples, n_features)
        As it was given, before `respelt_by`.
    source : str
        What to call `X` in messages.
    features : collection of str, default=()
        Columns that the owner of `X` uses, besides those of the study.

    Returns
    -------
    people : People or None
    """
    if not is_table(X):
        return None
    rules = Conventions.from_options(study.reading)
    groups = rules.with_aliases([tidy(study.group)]) if study.group else []
    if not isinstance(X, Table):
        table = renamed(_id_columns(X, groups, source), rules)
        used = [study.label, *study.feature_names, *features]
        return find_people(table, study.group, used)
    # A reader has been through it, but perhaps without the study.
    people = X.people
    if people and (not people.is_assumed or match_names(groups, [people.column])):
        return people
    return find_people(renamed(X, rules), study.group) if groups else people


def _id_columns(frame: Any, groups: list[str], source: str) -> Table:
    """Wrap a DataFrame, and keep every digit in the columns that may hold ids."""
    table = as_table(frame, source)
    named = match_names(groups, table.columns).values()
    exact: dict[str, Column] = {
        name: frame.iloc[:, index].to_numpy(object)
        for index, name in enumerate(table.columns)
        if name in named or names_a_person(name)
    }
    return replace(table, columns=table.columns | exact)


def _respelt_table(study: Study, X: Any, source: str) -> Table:
    from .._preprocessing.distinct import respelt

    drops = study.reading.get("drop", [])
    is_from_reader = isinstance(X, Table)  # A reader has checked the names in options.
    given = as_table(X, source)
    table = renamed(given, Conventions.from_options(study.reading))
    if not is_from_reader:
        check_marked_columns(table, drops)
    if table.conventions != given.conventions:
        table = respelt(replace(table, is_typed=False))
    roles = [study.reading.get(role, "") for role in ("label", "group")]
    found = match_names([*drops, *roles], table.columns)
    table = table.without(found.values()).zeroed(drops)
    if not is_from_reader:
        _check_absent_drops(table, set(drops) - set(found))
    return _with_current_notes(given, table) if table.is_pending else table


def _check_absent_drops(table: Table, absent: Iterable[str]) -> None:
    """Refuse a column to drop that is absent, if another is spelt nearly the same."""
    for name in absent:
        nearest = difflib.get_close_matches(name, table.columns, 1, _MIN_LIKENESS)
        if nearest:
            text = f"has no column {name!r} to drop, but has {nearest[0]!r}"
            raise TableError(
                f"{table.source} {text}. Correct one.", f"its table {text}"
            )


def _respelt_labels(study: Study, y: Any, source: str) -> Any:
    from .._preprocessing.cells import as_categories
    from .._preprocessing.distinct import respelt

    cells = y.values() if isinstance(y, Labels) else as_cells(y)
    cells = cells.astype(object).ravel()
    # A mark for all columns, such as 0, may be a class too.
    rules = replace(Conventions.from_options(study.reading), missing=())
    table = Table(
        source, {study.label: cells}, np.arange(len(cells)), conventions=rules
    )
    column = respelt(table).columns[study.label]
    return y if column is cells else as_categories(column).as_text()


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
    label_error = None
    if isinstance(y, Values):
        label_error = sentinel_error(X, X.label, y.numbers)
    elif not study.classes:
        label_error = twin_error(X, X.label, y.classes)
    label_names = X.conventions.with_aliases([X.label])
    explicitly_typed = {*X.categorical, *X.conventions.numeric}
    if label_error and not match_names(label_names, explicitly_typed):
        errors.append(label_error)
    if errors:
        raise joined(errors)


def categorical_in(study: Study, table: Table) -> set[str]:
    """Return the table's columns whose categories the study lists."""
    return set(match_names(study.listed_categories, table.columns).values())


def with_listed_classes(study: Study, y: Labels, is_strict: bool) -> Labels:
    """Spell labels as the study does.

    Parameters
    ----------
    study : Study
    y : Labels
    is_strict : bool
        Whether a class that the study does not list is an error. If not, its rows get
        the code -1.

    Returns
    -------
    y : Labels
    """
    classes = study.listed_classes
    if classes is None:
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
    """Spell categories as the study does.

    Parameters
    ----------
    study : Study
    table : Table
        Typed, with the study's categorical columns as categories.
    is_strict : bool
        Whether a category that the study does not list is an error. If not, its cells
        become missing.

    Returns
    -------
    table : Table
    n_unlisted : int
        Number of cells that became missing.
    """
    listed = study.listed_categories
    columns = dict(table.columns)
    n_unlisted = 0
    for listed_name, name in match_names(listed, columns).items():
        column = columns[name]
        assert isinstance(column, Categories)
        known = {*listed[listed_name], MISSING}
        texts = [category_for(text, known) for text in column.names]
        counts = Categories(column.codes, texts).counts()
        unlisted = counts.keys() - known
        if is_strict and unlisted:
            raise TableError(
                f"{table.source}: column {name!r} holds {min(unlisted)!r}, which is "
                "not among its categories in the study file. Add it there, or as a "
                "spelling under [values].",
                f"its column {name!r} has a category that the study file does not list",
            )
        texts = [text if text in known else MISSING for text in texts]
        columns[name] = Categories(column.codes, texts)
        n_unlisted += sum(counts[text] for text in unlisted)
    return replace(table, columns=columns), n_unlisted


def check_classes(study: Study, classes: Array) -> None:
    """Refuse a request whose classes are not those of the site's own study."""
    own = study.listed_classes
    if own is not None and own.tolist() != classes.tolist():
        raise OtherStudyError(
            "the run's classes are not those of its study file; the server and all "
            "sites must have the same one"
        )


def check_columns(study: Study, features: Iterable[Feature], with_bounds: bool) -> None:
    """Refuse a request whose columns are not those of the site's own study.

    Parameters
    ----------
    study : Study
    features : iterable of Feature
        The columns in the request.
    with_bounds : bool
        Whether they are scaled by public bounds, as in the private method.
    """
    own = {feature.name.casefold(): feature for feature in study.listed_columns}
    has_bounds_by_column = bool(study.bounds) and isinstance(study.bounds, dict)
    for feature in features:
        listed = own.get(feature.name.casefold(), Feature(feature.name))
        if with_bounds and has_bounds_by_column:
            is_same = listed == replace(feature, name=listed.name)
        elif with_bounds and listed.categories is None:
            is_same = True
        else:
            is_same = listed.categories == feature.categories
        if not is_same:
            raise OtherStudyError(
                f"the run's bounds or categories of {feature.name!r} are not those of "
                "its study file; the server and all sites must have the same one"
            )
