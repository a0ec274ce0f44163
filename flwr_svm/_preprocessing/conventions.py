"""What a user has said about how tables are spelt. It travels with the model."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

# COLUMN=MARK. A comparison such as <=5 names no column, and is a mark as a whole.
_MARK_OF_A_COLUMN = re.compile(r"([=<>!~\s]*[^=<>!~\s][^=]*)=(.+)", re.DOTALL)
_EQUALS_SIGN = re.compile(r"\s*=\s*")


@dataclass(frozen=True)
class Conventions:
    """Rules that apply to each name or cell by itself.

    Attributes
    ----------
    missing : tuple of str
        Marks of a missing value in all columns, besides the usual ones.
    numeric : tuple of str
        The columns in which all cells but numbers are missing.
    aliases : dict
        By column, its other names.
    values : dict
        By column and value, the value's other spellings.
    missing_in : dict
        By column, the marks of a missing value in that column alone.
    """

    missing: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    aliases: dict[str, list[str]] = field(default_factory=dict, hash=False)
    values: dict[str, dict[str, list[str]]] = field(default_factory=dict, hash=False)
    missing_in: dict[str, list[str]] = field(default_factory=dict, hash=False)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Conventions":
        """Take the fields as a user gives them, with marks such as "chol=0"."""
        rules = cls.of(options)
        everywhere = []
        by_column: dict[str, list[str]] = {}
        for mark in rules.missing:
            found = _MARK_OF_A_COLUMN.fullmatch(mark)
            if found:
                by_column.setdefault(found[1].strip(), []).append(found[2].strip())
            else:
                everywhere.append(mark)
        return replace(rules, missing=tuple(everywhere), missing_in=by_column)

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "Conventions":
        """Take the fields from plain lists and mappings, such as JSON's or TOML's."""
        return cls(
            tuple(_texts(content.get("missing", ()))),
            tuple(_texts(content.get("numeric", ()))),
            _lists(content.get("aliases", {})),
            {str(name): _lists(own) for name, own in content.get("values", {}).items()},
            _lists(content.get("missing_in", {})),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are not empty, as `of` takes them."""
        return {key: value for key, value in vars(self).items() if value}

    def __or__(self, other: "Conventions") -> "Conventions":
        """Join two sets of rules. Where they disagree, the first wins."""
        return Conventions(
            tuple(dict.fromkeys(self.missing + other.missing)),
            tuple(dict.fromkeys(self.numeric + other.numeric)),
            _joined(self.aliases, other.aliases),
            {
                name: _joined(self.values.get(name, {}), other.values.get(name, {}))
                for name in self.values | other.values
            },
            _joined(self.missing_in, other.missing_in),
        )

    def about(self, columns: Collection[str]) -> "Conventions":
        """Keep only the rules that bear on these columns."""
        folded = {name.casefold() for name in self.with_aliases(columns)}

        def kept(rules: dict[str, Any]) -> dict[str, Any]:
            return {
                name: rule for name, rule in rules.items() if name.casefold() in folded
            }

        numeric = tuple(name for name in self.numeric if name.casefold() in folded)
        return Conventions(
            self.missing,
            numeric,
            kept(self.aliases),
            kept(self.values),
            kept(self.missing_in),
        )

    def split_for(self, columns: Collection[str]) -> "Conventions":
        """Split COLUMN=MARK at a later "=", where that names one of these columns."""
        if not self.missing_in:
            return self
        names = {_EQUALS_SIGN.sub("=", name).casefold(): name for name in columns}
        by_column: dict[str, list[str]] = {}
        for name, marks in self.missing_in.items():
            for mark in marks:
                split = name, mark
                text = _EQUALS_SIGN.sub("=", f"{name}={mark}")
                for left, right in split_at_each_equals_sign(text):
                    if len(left) > len(name) and left.casefold() in names:
                        split = names[left.casefold()], right
                by_column.setdefault(split[0], []).append(split[1])
        return replace(self, missing_in=by_column)

    def with_aliases(self, names: Iterable[str]) -> list[str]:
        """Return these columns' names, and every other name that they go by."""
        aliases = {name.casefold(): others for name, others in self.aliases.items()}
        result = []
        for name in names:
            result += [name, *aliases.get(name.casefold(), ())]
        return result


def split_at_each_equals_sign(text: str) -> list[tuple[str, str]]:
    """Return every way to read NAME=VALUE, where either part may hold "=" too."""
    places = [place for place, letter in enumerate(text) if letter == "="]
    return [(text[:place], text[place + 1 :]) for place in places]


def _texts(values: Sequence[object]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


def _lists(content: Mapping[Any, Sequence[object]]) -> dict[str, list[str]]:
    return {str(name): _texts(others) for name, others in content.items()}


def _joined(
    first: dict[str, list[str]], second: dict[str, list[str]]
) -> dict[str, list[str]]:
    """Join the lists under each key, without repeats."""
    return {
        key: list(dict.fromkeys(first.get(key, []) + second.get(key, [])))
        for key in first | second
    }
