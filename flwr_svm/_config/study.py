"""The study file: what the sites agree on before a run, outside Flower."""

import difflib
import json
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

import webencodings

from .._preprocessing.preprocessor import Feature
from .._preprocessing.table import tidy
from .._privacy.accounting import check_budget
from .._utils.text import printable
from .._utils.typing import Array
from .privacy import TOML_EXAMPLE, Privacy, listed_classes, listed_columns

MAX_BYTES = 2**22

_Value = str | int | float | bool
_MAX_NAMES_SHOWN = 20
_TOML_TYPES = {
    str: "text in quotes",
    list: 'a list in brackets, such as ["a", "b"]',
    dict: "a [table] of lines `name = value`",
}
_LIST_KEYS = {"classes", "drop", "missing", "test_sites", "validators"}
# The keys that a site needs in order to read its table.
_READING_KEYS = (
    "label",
    "group",
    "classes",
    "drop",
    "missing",
    "categories",
    "aliases",
    "values",
)


@dataclass(frozen=True)
class Study:
    """The content of a study file. A field is empty if the file lacks its key.

    Attributes
    ----------
    label : str
        The column that holds the class or the target.
    group : str
        The column that says whose each row is.
    classes : list
        Every class.
    drop : list
        The columns to leave out.
    missing : list
        Further marks of missing values.
    test_sites : list of str
        The sites that have test rows besides training rows.
    validators : list of str
        The sites that have only test rows.
    epsilon, delta : float or None
        The budget of one private run.
    bounds : dict of str to (low, high), or (low, high)
        The range of each numeric column, or one range for all columns.
    categories : dict of str to list
        The categories of each text column.
    aliases : dict of str to list of str
        The other names of each column.
    values : dict of str to dict
        By column, the other spellings of each value.
    sites : dict of str to str
        Each site's public identity key.
    """

    label: str = ""
    group: str = ""
    classes: list[_Value] = field(default_factory=list)
    drop: list[_Value] = field(default_factory=list)
    missing: list[_Value] = field(default_factory=list)
    test_sites: list[str] = field(default_factory=list)
    validators: list[str] = field(default_factory=list)
    epsilon: float | None = None
    delta: float | None = None
    bounds: Any = field(default_factory=dict)
    categories: dict[str, list[_Value]] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    values: dict[str, dict[str, list[_Value]]] = field(default_factory=dict)
    sites: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, source: object) -> "Study":
        """Read the file at a path. A `Study` passes through; None is an empty one."""
        if source is None:
            return cls()
        if isinstance(source, Study):
            return source
        if not isinstance(source, str | PathLike):
            raise ValueError(f"study must be a TOML file's path; got {source!r}.")
        path = Path(source).expanduser()
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes.")
            text, _ = webencodings.decode(path.read_bytes(), "utf-8", "strict")
            return cls.from_dict(tomllib.loads(text))
        except OSError as error:
            raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise ValueError(f"{path} is not UTF-8 text. Save it as that.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(
                f"{path} is not valid TOML: {error}. Text needs straight quotes. For "
                f"example:\n{TOML_EXAMPLE}"
            ) from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Study":
        """Build a study from parsed TOML or JSON, and check it."""
        types = {key.name: get_origin(key.type) or key.type for key in fields(cls)}
        for key, value in content.items():
            _check_among(key, types, "the keys")
            _check_type(key, value, types[key])
            if key in ("aliases", "values", "sites"):
                _check_no_stray_key(key, value)
        study = cls(**content)
        study._check()
        return study

    def as_dict(self) -> dict[str, Any]:
        """Return the keys that are set, as `from_dict` takes them."""
        return {key: value for key, value in asdict(self).items() if value}

    def __bool__(self) -> bool:
        return any(getattr(self, key.name) for key in fields(self))

    @property
    def has_budget(self) -> bool:
        """Whether the file sets `epsilon` and `delta`."""
        return self.epsilon is not None

    def without_budget(self) -> "Study":
        """Return a copy without `epsilon` and `delta`."""
        return replace(self, epsilon=None, delta=None)

    @property
    def reading(self) -> dict[str, Any]:
        """The fields of `Reader` that the file sets."""
        options = {
            "label": tidy(self.label),
            "group": tidy(self.group),
            "drop": [tidy(name) for name in self.drop],
            "missing": [tidy(mark) for mark in self.missing],
            "categorical": [tidy(name) for name in self.categories],
            "aliases": self.aliases,
            "values": self.values,
        }
        return {name: value for name, value in options.items() if value}

    @property
    def bounds_by_column(self) -> dict[str, Any]:
        """`bounds` if they name their columns, and else an empty dict."""
        return self.bounds if isinstance(self.bounds, dict) else {}

    @property
    def feature_names(self) -> list[str]:
        """The names of the columns that have bounds or categories."""
        return [*self.categories, *self.bounds_by_column]

    @cached_property
    def listed_columns(self) -> tuple[Feature, ...]:
        """The columns that have bounds or categories."""
        if not self.bounds_by_column and not self.categories:
            return ()
        return listed_columns(self.bounds_by_column, self.categories).features

    @property
    def listed_categories(self) -> dict[str, tuple[str, ...]]:
        """Each text column's categories, spelt as they are once a table is read."""
        return {
            column.name: column.categories
            for column in self.listed_columns
            if column.categories
        }

    @property
    def listed(self) -> list[str | None]:
        """The columns whose values are all listed. None stands for the label."""
        columns: list[str | None] = list(self.categories)
        if self.classes:
            columns.append(None)
        return columns

    @cached_property
    def listed_classes(self) -> Array | None:
        """The sorted classes, of shape (n_classes,); None if the file lists none."""
        return listed_classes(self.classes) if self.classes else None

    def privacy(self) -> Privacy:
        """Return the budget and the public facts, or raise if the file lacks one."""
        if self.epsilon is None:
            lacking = "the key 'epsilon'"
        elif self.delta is None:
            lacking = "the key 'delta'"
        elif not self.classes:
            lacking = "the key 'classes'"
        elif not self.bounds and not self.categories:
            lacking = "[bounds] or [categories]"
        else:
            return Privacy(
                self.epsilon,
                self.delta,
                bounds=self.bounds or None,
                classes=self.classes,
                categories=self.categories or None,
            )
        raise ValueError(
            f"For method='private' the file lacks {lacking}. Never read such facts "
            f"from the data. For example:\n{TOML_EXAMPLE}"
        )

    def about_tables(self) -> str:
        """Return, as JSON, what a site with no copy of its own needs for its table."""
        content = {key: getattr(self, key) for key in _READING_KEYS}
        return json.dumps({key: value for key, value in content.items() if value})

    def _check(self) -> None:
        """Check the nested values, and that the keys agree with each other."""
        for key in ("categories", "aliases"):
            for column, values in getattr(self, key).items():
                _check_type(f"{key} of {column!r}", values, list)
        # Computing these two checks the classes, the bounds and the categories.
        _ = self.listed_classes
        _ = self.listed_columns
        if (self.epsilon, self.delta) != (None, None):
            check_budget(self.epsilon, self.delta)
        self._check_drop()
        _check_unambiguous(self.aliases, "[aliases]", _casefold)
        for column in self.values:
            self._check_spellings(column)
        self._check_sites()

    def _check_drop(self) -> None:
        """Raise if the study drops, or groups by, a column that it uses."""
        used = [self.label, *self.feature_names]
        if self.group and _casefold(self.group) in map(_casefold, used):
            raise ValueError(
                f"group is {self.group!r}, which the study uses as the label or a "
                "feature. Name the column of people's ids."
            )
        both = set(map(_casefold, self.drop)) & set(map(_casefold, used))
        both.discard("")
        if both:
            raise ValueError(
                f"drop lists {min(both)!r}, which the study uses. Remove one."
            )

    def _check_spellings(self, column: str) -> None:
        """Check the table `[values.<column>]`."""
        spellings = self.values[column]
        where = f"[values.{printable(column)}]"
        _check_type(where, spellings, dict)
        listed = self.classes if column == self.label else self.categories.get(column)
        known = [as_toml_text(value) for value in listed or ()]
        for value, others in spellings.items():
            _check_type(f"{value!r} under {where}", others, list)
            if known:
                _check_among(value, known, f"the values listed for {column!r}")
        _check_unambiguous(spellings, where, tidy)

    def _check_sites(self) -> None:
        """Check the roster, if there is one, and that it has every site named."""
        for site, key in self.sites.items():
            _check_type(f"the key of the site {site!r}", key, str)
        if self.sites:
            for site in (*self.test_sites, *self.validators):
                _check_among(str(site), self.sites, "the [sites]")


def as_toml_text(value: object) -> str:
    """Return a value as text, with true and false in lower case as TOML has them."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _casefold(name: object) -> str:
    return tidy(name).casefold()


def _check_among(name: str, known: Collection[str], what: str) -> None:
    """Raise unless `name` is among `known`, and suggest the closest."""
    if name in known:
        return
    close = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "Correct or remove it."
    shown = list(known)[:_MAX_NAMES_SHOWN]
    raise ValueError(f"{name!r} is none of {what}, {shown}. {advice}")


def _check_type(name: str, value: Any, expected: Any) -> None:
    """Raise unless `value` is the text, flat list or table that is expected."""
    if expected not in _TOML_TYPES:
        return
    is_valid = isinstance(value, expected)
    if is_valid and expected is list:
        is_valid = all(isinstance(item, _Value) for item in value)
    if not is_valid:
        raise ValueError(f"{name} must be {_TOML_TYPES[expected]}; got {value!r}.")


def _check_no_stray_key(name: str, table: Mapping[str, Any]) -> None:
    """Raise for a top-level key below a [table], where TOML makes it the table's."""
    stray = _LIST_KEYS & table.keys()
    if stray:
        raise ValueError(
            f"{min(stray)} stands below [{name}], and so belongs to it. Move it "
            "above the first line in brackets."
        )


def _check_unambiguous(
    spellings: Mapping[str, list[Any]], where: str, normalise: Callable[[Any], str]
) -> None:
    """Raise if one spelling, once normalised, stands for two names."""
    counts: Counter[str] = Counter()
    for name, others in spellings.items():
        counts.update({normalise(spelling) for spelling in [name, *others]})
    for spelling, count in counts.items():
        if count > 1:
            raise ValueError(f"{where} gives {spelling!r} two meanings. Remove one.")


def unused_budget_note(method: str) -> str:
    """Return the note for a run whose method ignores the study's budget."""
    return (
        "The study file's privacy budget applies only to method='private'. This run "
        f"chose method={method!r}, and has no differential privacy."
    )


def read_privacy(
    method: str, privacy_file: Path | None, study_file: Path | None, option: str
) -> Privacy | None:
    """Read the budget and the public facts.

    Parameters
    ----------
    method : str
        The run's method. "private" must have a file.
    privacy_file : Path or None
        The file that has them.
    study_file : Path or None
        For "private", the file that has them if there is no `privacy_file`.
    option : str
        The options that name those files, for the error if there is none.

    Returns
    -------
    privacy : Privacy or None
        None for another method without a `privacy_file`.
    """
    if privacy_file is None and method != "private":
        return None
    path = privacy_file or study_file
    if path is None:
        raise ValueError(
            f"The method 'private' needs {option}, with a budget and public facts "
            f"that are never read from the data. For example:\n{TOML_EXAMPLE}"
        )
    study = Study.of(path)
    try:
        return study.privacy()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
