"""Turning named columns into the features that a model was trained on."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np

from .._protocol.message import Message, compose, take_text
from .._utils.matrices import dense
from .._utils.typing import Array
from .._utils.validation import check_dense_size, check_features
from .ambiguities import emptiness
from .column_bases import compare_bases
from .conventions import Conventions
from .lookalikes import find_stand_in
from .sentinels import sentinel_error, sentinel_note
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


@dataclass(frozen=True)
class Feature:
    """One input column: numbers to standardise, or categories to one-hot encode."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    categories: tuple[str, ...] | None = None  # empty if training saw no value at all

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Preprocessor:
    """The agreed columns. Numbers come first in the output, then the categories."""

    features: tuple[Feature, ...]
    # If False, columns are only put in order, and must hold nothing but numbers.
    imputes: bool
    # What it takes to read a new table as the sites' were read.
    units: dict[str, str] = field(default_factory=dict, hash=False)
    conventions: Conventions = field(default_factory=Conventions)
    # If the sites spell their labels differently, the classes as all are to spell them.
    classes: tuple[str | int, ...] = ()

    @property
    def header_words(self) -> list[str]:
        """The names by which a new file's header is known."""
        return self.conventions.with_aliases(self.names)

    @property
    def text_words(self) -> list[str]:
        """The names of the columns whose cells must keep their spelling."""
        texts = [it.name for it in self.features if it.categories is not None]
        return self.conventions.with_aliases([*texts, *self.conventions.values])

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def in_output_order(self) -> list[Feature]:
        return sorted(self.features, key=lambda feature: feature.categories is not None)

    @property
    def n_features_in(self) -> int:
        return len(self.features)

    @property
    def n_features_out(self) -> int:
        return sum(feature.width for feature in self.features)

    def transform(self, X: Any, source: str = "X") -> Array:
        """Match a table's columns by name, or an array's by position."""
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
        """Encode typed columns. `on_new` is told where one has unknown categories."""
        result = np.zeros((len(table), self.n_features_out))
        numeric = [it for it in self.features if it.categories is None]
        start = len(numeric)
        if numeric:
            _standardise(table, numeric, result[:, :start])
        for feature in self.in_output_order[start:]:
            column = table.columns[feature.name]
            if not feature.width:
                continue
            assert isinstance(column, Categories)
            index = {name: i for i, name in enumerate(feature.categories or ())}
            known = [index.get(category_for(it, index), -1) for it in column.names]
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
        content = {"features": [*map(vars, self.features)], "imputes": self.imputes}
        extras: dict[str, Any] = {
            "units": self.units,
            "conventions": self.conventions.to_dict(),
        }
        extras |= {"classes": self.classes}
        return json.dumps(content | {key: it for key, it in extras.items() if it})

    @classmethod
    @lru_cache(maxsize=2)  # Every request repeats it.
    def from_json(cls, text: str) -> "Preprocessor":
        content = json.loads(text)
        features = tuple(
            Feature(
                str(item["name"]),
                float(item["centre"]),
                float(item["scale"]),
                None
                if item["categories"] is None
                else tuple(map(str, item["categories"])),
            )
            for item in content["features"]
        )
        units = {str(k): str(v) for k, v in content.get("units", {}).items()}
        conventions = Conventions.of(content.get("conventions", {}))
        classes = tuple(content.get("classes", ()))
        return cls(features, bool(content["imputes"]), units, conventions, classes)

    def _select(self, table: Table) -> Table:
        """Return this model's columns, in its order and with its types."""
        from .cells import typed
        from .distinct import distinct, respelt

        texts = {f.name for f in self.features if f.categories is not None}
        numbers = set(self.names) - texts
        if (
            table.is_typed
        ):  # A site's own rows, which its summary describes as they are.
            return typed(select(table, self.names), texts, numbers)
        notes = []
        if table.is_sparse and (
            note := compare_bases(
                (table.source, table.columns), ("the model", self.names)
            )
        ):
            notes.append(note)
        table = select(renamed(replace(table, notes=()), self.conventions), self.names)
        table = respelt(table)
        # Categories stay as they are spelt, for `encode` to match with the model's.
        cells = {
            feature.name: _as_trained(distinct(table.columns[feature.name]), feature)
            for feature in self.features
            if feature.name in texts
        }
        lenient = tuple(table.conventions.about(numbers).numeric)
        rest = replace(table.without(texts), conventions=Conventions(numeric=lenient))
        table = typed(rest, (), numbers)
        columns = table.columns | cells
        columns = {name: columns[name] for name in self.names}
        table = replace(table, columns=columns)
        for note in (*notes, *table.notes, *self._compare(table)):
            if note.is_reported:
                warnings.warn(NoteWarning(note), stacklevel=3)
        return table

    def _compare(self, table: Table) -> Iterator[Note]:
        """Refuse what seems measured otherwise than in training; note the rest."""
        explicitly_typed = table.explicitly_typed
        for feature in self.features:
            name, column = feature.name, table.columns[feature.name]
            unit, own = self.units.get(name), table.units.get(name)
            if unit and own and unit_key(unit) != unit_key(own):
                raise TableError(
                    f"{table.source}: column {name!r} is in {own}, but the model was "
                    f"trained on {unit}. Convert it.",
                    f"its column {name!r} is in another unit than the model's",
                )
            if own and not unit:
                fact = "has a unit, but the model was trained on bare numbers"
                yield table.note(name, f"{fact}. Check that they were in {own}.", fact)
            if table.is_file and feature.width:
                yield from emptiness(table, name)
            if (
                isinstance(column, Categories)
                or not self.imputes
                or name in explicitly_typed
            ):
                continue
            known = column[~np.isnan(column)]
            if (
                len(known)
                and unit == "%"
                and not own
                and known.max() <= 1 < feature.centre
            ):
                raise table.ambiguity(
                    name,
                    "looks like fractions, but the model was trained on percent",
                    "If 0.4 means 40%, write it so. If it means 0.4%, add the % or "
                    "list the column under the option `numeric`",
                )
            is_far = (np.abs(known - feature.centre) > 5 * feature.scale).any()
            if not (table.is_file and is_far):
                continue
            error = sentinel_error(table, name, known)
            if error:
                raise error
            note = sentinel_note(table, name, known)
            if note:
                yield note

    def _note_new(
        self, table: Table, name: str, column: Categories, is_new: Array
    ) -> None:
        """Note categories that training did not see; refuse a file in other words."""
        known = set(self.features[self.names.index(name)].categories or ()) - {MISSING}
        counts: Counter[str] = Counter()
        for text, count in column.counts().items():
            counts[category_for(text, known)] += count
        del counts[MISSING]
        pair = find_stand_in(set(counts), known)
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
    return Preprocessor.from_message(message) if "preprocessor" in message else None


def write_preprocessor(preprocessor: Preprocessor | None) -> Message:
    return preprocessor.to_message() if preprocessor else {}


def to_features(
    X: Any, preprocessor: Preprocessor | None, n_features: int, source: str = "X"
) -> Array:
    """Prepare rows for a model, with no preprocessor if its columns had no names."""
    if preprocessor:
        return preprocessor.transform(X, source)
    if isinstance(X, Table) and X.matrix is not None:
        X, source = X.matrix, X.source
    elif isinstance(X, Table):
        from .cells import typed

        X, source = plain_matrix(typed(X)), X.source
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
        X = pd.DataFrame(
            cells, columns=names or [f"x{i}" for i in range(cells.shape[1])]
        )
    return from_frame(X, source)


def plain_matrix(table: Table) -> Array:
    """Return a typed table as it is, which is possible only if it is all numbers."""
    arrays = []
    for name, column in table.columns.items():
        if isinstance(column, Categories) and {*column.names} <= {"True", "False"}:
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


def _standardise(table: Table, features: list[Feature], out: Array) -> None:
    """Turn columns into rows a block at a time, which stays in the cache."""
    columns = cast(list[Array], [table.columns[it.name] for it in features])
    centres, scales = np.array([(it.centre, it.scale) for it in features]).T[..., None]
    step = max(256, 2**16 // len(features))
    for start in range(0, len(table), step):
        block = np.array([column[start : start + step] for column in columns], float)
        block -= centres
        block /= scales
        is_finite = np.isfinite(block).all()
        out[start : start + step] = (block if is_finite else np.nan_to_num(block)).T


def _as_trained(cells: Categories, feature: Feature) -> Categories:
    """Take the codes in place of value labels, if training knew only those."""
    if not isinstance(cells, Labelled) or not feature.categories:
        return cells
    if set(feature.categories).intersection(cells.names) - {MISSING}:
        return cells
    codes = [MISSING if np.isnan(code) else f"{code:.15g}" for code in cells.numbers]
    is_known = set(feature.categories).intersection(codes) - {MISSING}
    return Categories(cells.codes, codes) if is_known else cells
