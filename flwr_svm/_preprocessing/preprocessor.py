"""Turning named columns into the features that a model was trained on."""

import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np

from .._protocol.message import Message, compose, take_text
from .._utils.matrices import dense
from .._utils.typing import Array
from .._utils.validation import check_dense_size, check_features
from .ambiguities import emptiness_notes
from .column_bases import compare_bases
from .conventions import Conventions
from .lookalikes import find_respelling
from .sentinels import sentinel_error, sentinel_notes
from .spelling import category_for, unit_key
from .table import (
    MISSING,
    Categories,
    Labelled,
    Note,
    NoteWarning,
    Table,
    TableError,
    renamed,
    select,
)

MIN_UNKNOWN = 5  # cells; fewer may all be of a new category by chance
FAR_DEVIATIONS = 5  # Only a new column with a value so far out is searched for marks.
_BLOCK_CELLS = 2**16
_MIN_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Feature:
    """One input column: numbers to standardise, or categories to one-hot encode.

    Attributes
    ----------
    name : str
    centre, scale : float
        A number becomes `(number - centre) / scale`, and a missing one 0.
    categories : tuple of str or None
        None for numbers. Empty if training saw no value at all.
    """

    name: str
    centre: float = 0.0
    scale: float = 1.0
    categories: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        """The number of features that the column becomes."""
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Preprocessor:
    """The columns that the sites agreed on, and their encoding as features.

    Numbers come first in the output, then the categories.

    Attributes
    ----------
    features : tuple of Feature
    imputes : bool
        If False, columns are only put in order, and must hold nothing but numbers.
    units : dict of str to str
        By column, the unit that its numbers had in training.
    conventions : Conventions
        What it takes to read a new table as the sites' were read.
    classes : tuple
        If the sites spell their labels differently, the spelling that all are to use.
    """

    features: tuple[Feature, ...]
    imputes: bool
    units: dict[str, str] = field(default_factory=dict, hash=False)
    conventions: Conventions = field(default_factory=Conventions)
    classes: tuple[str | int, ...] = ()

    @property
    def header_words(self) -> list[str]:
        """The names by which a new file's header is known."""
        return self.conventions.with_aliases(self.names)

    @property
    def text_words(self) -> list[str]:
        """The names of the columns whose cells must keep their spelling."""
        return self.conventions.with_aliases(
            [*self._categorical, *self.conventions.values]
        )

    @property
    def names(self) -> list[str]:
        """The names of the input columns, in order."""
        return [feature.name for feature in self.features]

    @property
    def in_output_order(self) -> list[Feature]:
        """The numeric columns, and then the categorical ones."""
        return sorted(self.features, key=lambda feature: feature.categories is not None)

    @property
    def n_features_in(self) -> int:
        """The number of input columns."""
        return len(self.features)

    @property
    def n_features_out(self) -> int:
        """The number of features after encoding."""
        return sum(feature.width for feature in self.features)

    def transform(self, X: Any, source: str = "X") -> Array:
        """Turn rows into the model's features.

        Parameters
        ----------
        X : Table, DataFrame or array-like of shape (n_samples, n_features_in)
            A table's columns are matched by name, and an array's by position.
        source : str, default="X"
            What to call `X` in messages.

        Returns
        -------
        features : ndarray of shape (n_samples, n_features_out)
        """
        if not is_table(X):
            if not self.imputes:
                return check_features(X, source, len(self.features))
            X = as_table(X, source, self.names)
        table = self._select(as_table(X, source))
        if not self.imputes:
            return plain_matrix(table)
        check_dense_size((len(table), self.n_features_out), table.source)
        return self.encode(table, partial(self._note_new, table))

    def encode(
        self, table: Table, on_new: Callable[[str, Categories, Array], None]
    ) -> Array:
        """Standardise and one-hot encode typed columns.

        Parameters
        ----------
        table : Table
            It has this preprocessor's columns, with their types.
        on_new : callable
            Called for each column that has unknown categories, with its name, its cells
            and a mask of those rows.

        Returns
        -------
        features : ndarray of shape (n_samples, n_features_out)
        """
        result = np.zeros((len(table), self.n_features_out))
        numeric = [feature for feature in self.features if feature.categories is None]
        start = len(numeric)
        if numeric:
            _standardise(table, numeric, result[:, :start])
        for feature in self.features:
            if not feature.categories:
                continue
            column = table.columns[feature.name]
            assert isinstance(column, Categories)
            places = {name: place for place, name in enumerate(feature.categories)}
            known = [
                places.get(category_for(text, places), -1) for text in column.names
            ]
            codes = np.array(known, int)[column.codes]
            if (codes < 0).any():
                on_new(feature.name, column, codes < 0)
            rows = np.flatnonzero(codes >= 0)
            result[rows, start + codes[rows]] = 1
            start += feature.width
        return result

    def to_sklearn(self) -> Any:
        """Return a fitted transformer that does the same to clean frames."""
        from .export import column_transformer

        return column_transformer(self.features)

    def to_message(self) -> Message:
        """Return the arrays that carry this preprocessor in a request or a file."""
        return self._message

    @classmethod
    def from_message(cls, message: Message) -> "Preprocessor":
        """Undo `to_message`, also for a `SparseScaler`."""
        if "sparse_width" in message:
            from .sparse_scaler import SparseScaler

            return SparseScaler.from_message(message)
        return cls.from_json(take_text(message, "preprocessor"))

    @cached_property
    def _message(self) -> Message:
        return compose(preprocessor=self.to_json())

    def to_json(self) -> str:
        """Return all fields as JSON, leaving out the optional ones that are empty."""
        content = {"features": list(map(vars, self.features)), "imputes": self.imputes}
        optional: dict[str, Any] = {
            "units": self.units,
            "conventions": self.conventions.to_dict(),
            "classes": self.classes,
        }
        return json.dumps(
            content | {key: value for key, value in optional.items() if value}
        )

    @classmethod
    @lru_cache(maxsize=2)  # Every request repeats it.
    def from_json(cls, text: str) -> "Preprocessor":
        """Undo `to_json`."""
        content = json.loads(text)
        features = tuple(map(_read_feature, content["features"]))
        units = {
            str(name): str(unit) for name, unit in content.get("units", {}).items()
        }
        conventions = Conventions.of(content.get("conventions", {}))
        classes = tuple(content.get("classes", ()))
        return cls(features, bool(content["imputes"]), units, conventions, classes)

    @property
    def _categorical(self) -> list[str]:
        return [
            feature.name for feature in self.features if feature.categories is not None
        ]

    def _select(self, table: Table) -> Table:
        """Return this model's columns, in its order and with its types."""
        from .cells import typed
        from .distinct import distinct, respelt

        texts = set(self._categorical)
        numbers = set(self.names) - texts
        if table.is_typed:  # a site's own rows, which its summary describes as they are
            return typed(select(table, self.names), texts, numbers)
        base_note = None
        if table.is_sparse:
            base_note = compare_bases(
                (table.source, table.columns), ("the model", self.names)
            )
        table = replace(table, notes=(base_note,) if base_note else ())
        table = respelt(select(renamed(table, self.conventions), self.names))
        # Categories stay as they are spelt, for `encode` to match with the model's.
        cells = {
            feature.name: _as_trained(distinct(table.columns[feature.name]), feature)
            for feature in self.features
            if feature.name in texts
        }
        lenient = table.conventions.about(numbers).numeric
        rest = replace(table.without(texts), conventions=Conventions(numeric=lenient))
        table = typed(rest, numeric=numbers)
        columns = table.columns | cells
        table = replace(table, columns={name: columns[name] for name in self.names})
        for note in (*table.notes, *self._compare(table)):
            if note.is_reported:
                warnings.warn(NoteWarning(note), stacklevel=3)
        return table

    def _compare(self, table: Table) -> Iterator[Note]:
        """Refuse what seems measured otherwise than in training, and note the rest."""
        explicitly_typed = table.explicitly_typed
        for feature in self.features:
            name = feature.name
            column = table.columns[name]
            yield from self._compare_units(table, name)
            if table.is_file and feature.width:
                yield from emptiness_notes(table, name)
            if (
                isinstance(column, Categories)
                or not self.imputes
                or name in explicitly_typed
            ):
                continue
            known = column[~np.isnan(column)]
            lacks_percent = self.units.get(name) == "%" and not table.units.get(name)
            if lacks_percent and len(known) and known.max() <= 1 < feature.centre:
                raise table.ambiguity(
                    name,
                    "looks like fractions, but the model was trained on percent",
                    "If 0.4 means 40%, write it so. If it means 0.4%, add the % or "
                    "list the column under the option `numeric`",
                )
            is_far = np.abs(known - feature.centre) > FAR_DEVIATIONS * feature.scale
            if table.is_file and is_far.any():
                error = sentinel_error(table, name, known)
                if error:
                    raise error
                yield from sentinel_notes(table, name, known)

    def _compare_units(self, table: Table, name: str) -> Iterator[Note]:
        unit = table.units.get(name)
        trained_unit = self.units.get(name)
        if not unit:
            return
        if not trained_unit:
            fact = "has a unit, but the model was trained on bare numbers"
            yield table.note(name, f"{fact}. Check that they were in {unit}.", fact)
        elif unit_key(unit) != unit_key(trained_unit):
            raise TableError(
                f"{table.source}: column {name!r} is in {unit}, but the model was "
                f"trained on {trained_unit}. Convert it.",
                f"its column {name!r} is in another unit than the model's",
            )

    def _note_new(
        self, table: Table, name: str, column: Categories, is_new: Array
    ) -> None:
        """Warn of categories that training did not see, or refuse respelt ones."""
        known = set(self.features[self.names.index(name)].categories or ()) - {MISSING}
        texts = [category_for(text, known) for text in column.names]
        counts = Categories(column.codes, texts).counts()
        pair = find_respelling(set(counts), known)
        if known and known.isdisjoint(counts) and counts.total() >= MIN_UNKNOWN:
            pair = pair or (min(counts), min(known))
        if pair and table.is_file and name not in table.explicitly_typed:
            raise table.ambiguity(
                name,
                "has other values than in training",
                "If they mean the same, spell them as training did, or train with them "
                "under [values] in the study file. If they are new, list the column "
                "under the option `categorical`",
                ": {!r}, where training had {!r}".format(*pair),
            )
        example = category_for(column.names[column.codes[is_new.argmax()]], ())
        shown = "an empty cell" if example == MISSING else repr(example)
        fact = (
            f"{is_new.sum():,} row(s) have a category in column {name!r} that training "
            "did not see"
        )
        outcome = "They count as none of the known ones"
        text = f"{table.source}: {fact}, such as {shown}. {outcome}."
        note = Note(text, f"{fact}. {outcome}", name)
        warnings.warn(NoteWarning(note), stacklevel=2)


def read_preprocessor(message: Message) -> Preprocessor | None:
    """Return the preprocessor that a message carries, if it has one."""
    return Preprocessor.from_message(message) if "preprocessor" in message else None


def to_features(
    X: Any, preprocessor: Preprocessor | None, n_features: int, source: str = "X"
) -> Array:
    """Prepare rows for a model.

    Parameters
    ----------
    X : Table, DataFrame or {array-like, sparse matrix} of shape (n_samples, n_columns)
    preprocessor : Preprocessor or None
        None if the model's columns had no names.
    n_features : int
        The number of features that the model takes.
    source : str, default="X"
        What to call `X` in messages.

    Returns
    -------
    features : {ndarray, sparse matrix} of shape (n_samples, n_features)
    """
    if preprocessor:
        return preprocessor.transform(X, source)
    if isinstance(X, Table) and X.matrix is not None:
        return check_features(X.matrix, X.source, n_features)
    if isinstance(X, Table):
        from .cells import typed

        return check_features(plain_matrix(typed(X)), X.source, n_features)
    return check_features(X, source, n_features)


def is_table(X: Any) -> bool:
    """Tell a table or DataFrame from an array, without importing pandas."""
    return isinstance(X, Table) or (hasattr(X, "iloc") and hasattr(X, "columns"))


def as_table(X: Any, source: str, names: list[str] | None = None) -> Table:
    """Wrap a DataFrame, or an array whose columns are `names` or else x0, x1 ..."""
    if isinstance(X, Table):
        return X
    import pandas as pd

    from .cells import from_frame

    if not is_table(X):
        if hasattr(X, "toarray"):
            check_dense_size(X.shape, source)
            X = dense(check_features(X, source))
        cells = np.asarray(X, None if isinstance(X, np.ndarray) else object)
        if cells.ndim != 2 or (names and cells.shape[1] != len(names)):
            raise ValueError(
                f"{source} has shape {cells.shape}, but must be a DataFrame or have "
                f"shape (n_samples, {len(names) if names else 'n_features'})."
            )
        names = names or [f"x{index}" for index in range(cells.shape[1])]
        # Left to choose a dtype for text, pandas would fail on a lone surrogate.
        dtype = object if cells.dtype.kind in "OU" else None
        X = pd.DataFrame(cells, columns=names, dtype=dtype)
    return from_frame(X, source)


def plain_matrix(table: Table) -> Array:
    """Stack a typed table's columns, which must be numbers with none missing."""
    arrays = []
    for name, column in table.columns.items():
        if isinstance(column, Categories) and set(column.names) <= {"True", "False"}:
            column = np.equal(column.names, "True")[column.codes].astype(np.float64)
        if isinstance(column, Categories) or np.isnan(column).any():
            found = "text" if isinstance(column, Categories) else "missing values (NaN)"
            raise TableError(
                f"{table.source}: column {name!r} holds {found}, but without "
                "preprocessing features must be finite numbers. Impute or encode it, "
                "or train with preprocess=True.",
                f"its column {name!r} holds {found}, which needs preprocess=True",
            )
        arrays.append(column)
    return np.column_stack(arrays) if arrays else np.empty((len(table), 0))


def _read_feature(content: dict[str, Any]) -> Feature:
    categories = content["categories"]
    if categories is not None:
        categories = tuple(map(str, categories))
    name = str(content["name"])
    return Feature(name, float(content["centre"]), float(content["scale"]), categories)


def _standardise(table: Table, features: list[Feature], out: Array) -> None:
    """Write standardised columns to `out`, in blocks of rows that fit the cache."""
    columns = cast(list[Array], [table.columns[feature.name] for feature in features])
    centres = np.array([[feature.centre] for feature in features])
    scales = np.array([[feature.scale] for feature in features])
    step = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // len(features))
    for start in range(0, len(table), step):
        block = np.array([column[start : start + step] for column in columns], float)
        block -= centres
        block /= scales
        if not np.isfinite(block).all():
            block = np.nan_to_num(block)
        out[start : start + step] = block.T


def _as_trained(cells: Categories, feature: Feature) -> Categories:
    """Take the codes in place of value labels, if training knew only those."""
    if not isinstance(cells, Labelled) or not feature.categories:
        return cells
    if set(feature.categories).intersection(cells.names) - {MISSING}:
        return cells
    codes = [MISSING if np.isnan(code) else f"{code:.15g}" for code in cells.numbers]
    is_known = set(feature.categories).intersection(codes) - {MISSING}
    return Categories(cells.codes, codes) if is_known else cells
