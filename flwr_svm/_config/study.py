"""The study file: what the sites agree on before a run, outside Flower."""

import difflib
import json
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

import webencodings

from .._preprocessing.preprocessor import Feature
from .._preprocessing.table import tidy
from .._privacy.accounting import check_budget
from .._utils.typing import Array
from .privacy import TOML_EXAMPLE, Privacy, listed_classes, listed_columns

MAX_BYTES = 2**22
_Value = str | int | float | bool


@dataclass(frozen=True)
class Study:
    """Each field is a key of the file, and is empty if the file lacks it."""

    label: str = ""
    classes: list[_Value] = field(default_factory=list)
    drop: list[_Value] = field(default_factory=list)
    missing: list[_Value] = field(default_factory=list)
    test_sites: list[str] = field(default_factory=list)
    validators: list[str] = field(default_factory=list)
    epsilon: float | None = None
    delta: float | None = None
    bounds: Any = field(default_factory=dict)  # by column, or one pair for all
    categories: dict[str, list[_Value]] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    values: dict[str, dict[str, list[_Value]]] = field(default_factory=dict)
    sites: dict[str, str] = field(default_factory=dict)  # public keys

    @classmethod
    def of(cls, source: object) -> "Study":
        """Read the file at a path. None stands for a study that says nothing."""
        if source is None or isinstance(source, Study):
            return source or cls()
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
        except tomllib.TOMLDecodeError as error:
            raise ValueError(
                f"{path} is not valid TOML: {error}. Text needs straight quotes. For "
                f"example:\n{TOML_EXAMPLE}"
            ) from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Study":
        kinds = {it.name: get_origin(it.type) or it.type for it in fields(cls)}
        for key, value in content.items():
            _check_among(key, kinds, "the keys")
            _check_kind(key, value, kinds[key])
            # In TOML, a key below a [table] belongs to that table.
            if key in ("aliases", "values", "sites") and (
                stray := {"classes", "drop", "missing", "test_sites", "validators"}
                & value.keys()
            ):
                raise ValueError(
                    f"{min(stray)} stands below [{key}], and so belongs to it. Move it "
                    "above the first line in brackets."
                )
        study = cls(**content)
        study._check()
        return study

    def __bool__(self) -> bool:
        return any(getattr(self, it.name) for it in fields(self))

    @property
    def has_budget(self) -> bool:
        return self.epsilon is not None

    def without_budget(self) -> "Study":
        return replace(self, epsilon=None, delta=None)

    @property
    def reading(self) -> dict[str, Any]:
        """The options by which tables are read, as far as the file sets them."""
        options = {
            "label": tidy(self.label),
            "drop": list(map(tidy, self.drop)),
            "missing": list(map(tidy, self.missing)),
            "categorical": list(map(tidy, self.categories)),
            "aliases": self.aliases,
            "values": self.values,
        }
        return {name: value for name, value in options.items() if value}

    @cached_property
    def listed_columns(self) -> tuple[Feature, ...]:
        """The columns that have bounds or categories."""
        bounds = self.bounds if isinstance(self.bounds, dict) else {}
        is_empty = not bounds and not self.categories
        return () if is_empty else listed_columns(bounds, self.categories).features

    @property
    def listed_categories(self) -> dict[str, tuple[str, ...]]:
        return {it.name: it.categories for it in self.listed_columns if it.categories}

    @property
    def listed(self) -> list[str | None]:
        """The columns whose values are all listed. None stands for the label."""
        return [*self.categories, None] if self.classes else [*self.categories]

    @cached_property
    def listed_classes(self) -> Array | None:
        return listed_classes(self.classes) if self.classes else None

    def privacy(self) -> Privacy:
        """Return the budget and the public facts, or raise if the file lacks one."""
        lacking = [k for k in ("epsilon", "delta") if getattr(self, k) is None]
        lacking += ["classes"] * (not self.classes)
        if lacking or not (self.bounds or self.categories):
            what = f"the key {lacking[0]!r}" if lacking else "[bounds] or [categories]"
            raise ValueError(
                f"For method='private' the file lacks {what}. Never read such facts "
                f"from the data. For example:\n{TOML_EXAMPLE}"
            )
        assert self.epsilon is not None
        assert self.delta is not None
        facts = self.bounds or None, self.classes, self.categories or None
        return Privacy(self.epsilon, self.delta, *facts)

    def about_tables(self) -> str:
        """Return, as JSON, what a site with no copy of its own needs for its table."""
        keys = (
            "label",
            "classes",
            "drop",
            "missing",
            "categories",
            "aliases",
            "values",
        )
        return json.dumps({key: it for key in keys if (it := getattr(self, key))})

    def _check(self) -> None:
        for key in ("categories", "aliases"):
            for name, others in getattr(self, key).items():
                _check_kind(f"{key} of {name!r}", others, list)
        _ = self.listed_classes, self.listed_columns
        if (self.epsilon, self.delta) != (None, None):
            check_budget(self.epsilon, self.delta)
        named = [self.label, *self.categories]
        named += self.bounds if isinstance(self.bounds, dict) else ()
        if both := {*map(_folded, self.drop)} & {*map(_folded, named)} - {""}:
            raise ValueError(
                f"drop lists {min(both)!r}, which the study uses. Remove one."
            )
        _check_once(self.aliases, "[aliases]")
        for column, spellings in self.values.items():
            _check_kind(f"[values.{column}]", spellings, dict)
            listed = (
                self.classes if column == self.label else self.categories.get(column)
            )
            for value, others in spellings.items():
                _check_kind(f"{value!r} under [values.{column}]", others, list)
                if listed:
                    names = [
                        str(it).lower() if it is bool(it) else str(it) for it in listed
                    ]
                    _check_among(value, names, f"the values listed for {column!r}")
            _check_once(spellings, f"[values.{column}]", fold=False)
        for name, key in self.sites.items():
            _check_kind(f"the key of the site {name!r}", key, str)
        for name in (*self.test_sites, *self.validators) if self.sites else ():
            _check_among(str(name), self.sites, "the [sites]")


def _folded(name: object) -> str:
    return tidy(name).casefold()


def _check_among(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        near = difflib.get_close_matches(name.lower(), known, 1)
        advice = f"Did you mean {near[0]!r}?" if near else "Correct or remove it."
        raise ValueError(f"{name!r} is none of {what}, {list(known)[:20]}. {advice}")


def _check_kind(name: str, value: Any, kind: Any) -> None:
    wanted = {
        str: "text in quotes",
        list: 'a list in brackets, such as ["a", "b"]',
        dict: "a [table] of lines `name = value`",
    }
    is_nested = kind is list and not (
        isinstance(value, list) and all(isinstance(it, _Value) for it in value)
    )
    if kind in wanted and (is_nested or not isinstance(value, kind)):
        raise ValueError(f"{name} must be {wanted[kind]}; got {value!r}.")


def _check_once(groups: Mapping[str, list[Any]], where: str, fold: bool = True) -> None:
    """Refuse a spelling that stands for two things."""
    key = _folded if fold else tidy
    counts = Counter(it for k, v in groups.items() for it in {*map(key, [k, *v])})
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"{where} gives {twice[0]!r} two meanings. Remove one.")


def unused_budget_note(method: str) -> str:
    return (
        "The study file's privacy budget applies only to method='private'. This run "
        f"chose method={method!r}, and has no differential privacy."
    )


def read_privacy(method: str, path: Path | None, option: str) -> Privacy | None:
    """Read the budget in the file that `option` names, which "private" must have."""
    if path is None:
        if method == "private":
            raise ValueError(
                f"The method 'private' needs {option}, with a budget and public facts "
                f"that are never read from the data. For example:\n{TOML_EXAMPLE}"
            )
        return None
    study = Study.of(path)
    try:
        return study.privacy()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
