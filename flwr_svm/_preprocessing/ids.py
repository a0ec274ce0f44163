"""Telling ids and names, by a column's heading and its values, from features."""

import re

import numpy as np

from .._utils.typing import Array
from .table import Categories, Table, TableError

MAX_CATEGORIES = 1000
MAX_CATEGORY_LENGTH = 200
MIN_DISTINCT_IDS = 8  # Fewer values may all differ by chance.
# From so many different values on, they are ids if they pass this share of the cells.
_ID_SHARES = {MIN_DISTINCT_IDS: 0.8, 30: 0.4}
# The most categories under a heading such as "last name", and such as "clinic name".
_MAX_PERSONAL_VALUES = 5
_MAX_SHARED_VALUES = 30

# A person, or a thing for which a table has about one row.
_UNIT = (
    r"(?:pat|patient|patienten|pt|person|subj|subject|participant|respondent|member|user"
    r"|customer|client|child|mother|father|doctor|physician|surgeon|nurse|record|case"
    r"|fall|sample|specimen|encounter|study|serial|row|accession|chart|nhs|first|last"
    r"|full|given|family|middle|maiden|sur)"
)
_PERSONAL = re.compile(
    r"(?:^| )(?:id|(?:first|last|sur|full|user)?name|e?mail|phone|address|ssn|mrn)$"
)
# The name or id of something that many rows share, such as a clinic.
_SHARED = re.compile(rf"(?!(?:.* )?{_UNIT}s? (?:\w |s )?(?:id|name)$).+ (?:id|name)")
_ID = re.compile(rf"(?:.* )?(?:id|identifier|mrn|ssn|u?{_UNIT}id)(?: \d+)?|id .+")
# These also head counts and flags, so the values must hardly ever recur.
_PERHAPS_ID = re.compile(
    rf"(?:.* )?{_UNIT} ?(?:no|nr|num|number|nummer|code|key)|(?:.* )?(?:phone|[uep]id)"
    rf"|{_UNIT}|no|nr|lfd nr|number|index|idx|key|seqn|obs"
    r"|id(?:no|nr|num|number|code|key)|(?:sample code|hospital) number|"
)
_PERSON = r"(?:pat|patient|patienten|pt|person|subj|subject|participant|respondent)"
_QUALIFIER = r"(?:(?:study|unique|anon|anonymous|hospital|local|global|master) )?"
_PERSON_ID = re.compile(
    rf"{_QUALIFIER}(?:u?{_PERSON} ?(?:s )?(?:id|identifier)|id {_PERSON}|mrn)"
)
# These also head counts, flags and categories.
_PERHAPS_PERSON_ID = re.compile(
    rf"{_QUALIFIER}{_PERSON} ?(?:no|nr|nbr|num|number|nummer|code|key)"
    r"|patient|person|subject|participant|respondent"
)


def is_person_id(name: str) -> bool:
    """Tell whether a heading can only be that of people's ids."""
    return bool(_PERSON_ID.fullmatch(_words(name)))


def names_a_person(name: str) -> bool:
    """Tell whether a heading names the person that a row is about."""
    return is_person_id(name) or bool(_PERHAPS_PERSON_ID.fullmatch(_words(name)))


def is_numeric_id(name: str, numbers: Array) -> bool:
    """Tell whether a column of numbers tells rows or people apart."""
    words = _words(name)
    if not (_ID.fullmatch(words) or _PERHAPS_ID.fullmatch(words)):
        return False
    count, n_distinct = _whole_counts(numbers)
    if _ID.fullmatch(words):
        return n_distinct > 2 and not _are_few(words, n_distinct, count)
    return _hardly_recur(n_distinct, count)


def is_numeric_code(name: str, numbers: Array) -> bool:
    """Tell whether numbers are the ids of a few things, such as wards."""
    words = _words(name)
    if not _ID.fullmatch(words):
        return False
    count, n_distinct = _whole_counts(numbers)
    return count > 0 and (n_distinct <= 2 or _are_few(words, n_distinct, count))


def is_anonymous(name: str, column: Categories) -> bool:
    """Tell whether categories may leave a site, or would identify people."""
    counts = column.counts()
    if len(counts) > MAX_CATEGORIES or _hardly_recur(len(counts), counts.total()):
        return False
    words = _words(name)
    if _PERSONAL.search(words) and not _are_few(words, len(counts), counts.total()):
        return False
    return max(map(len, counts), default=0) <= MAX_CATEGORY_LENGTH


def check_anonymous(table: Table, name: str, column: Categories) -> None:
    """Refuse a column whose categories would identify people."""
    if is_anonymous(name, column):
        return
    counts = column.counts()
    raise TableError(
        f"{table.source}: the column {name!r} looks like names, ids or free text "
        f"({len(counts):,} different values in {counts.total():,} cells). Its values "
        "would leave the site as categories, of which a column may have up to "
        f"{MAX_CATEGORIES:,} short, recurring ones. Drop the column (option `drop`).",
        f"its column {name!r} looks like names, ids or free text. Drop the column "
        "there",
        column=name,
        suggestion={"drop": [name]},
    )


def _words(name: str) -> str:
    """Split a heading such as PatientID into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def _whole_counts(numbers: Array) -> tuple[int, int]:
    """Count the values and the different ones; none unless all are whole."""
    known = numbers[~np.isnan(numbers)]
    if (known % 1).any():
        return 0, 0
    return len(known), len(np.unique(known))


def _hardly_recur(n_distinct: int, count: int) -> bool:
    return any(
        n_distinct >= min_distinct and n_distinct > share * count
        for min_distinct, share in _ID_SHARES.items()
    )


def _are_few(words: str, n_distinct: int, count: int) -> bool:
    """Tell whether values recur enough to be categories, despite their heading."""
    if not _SHARED.fullmatch(words):
        return n_distinct <= min(_MAX_PERSONAL_VALUES, count / 2)
    # This must also hold in a small part of the table, where few values recur.
    if n_distinct < min(MIN_DISTINCT_IDS, count):
        return True
    return n_distinct <= min(_MAX_SHARED_VALUES, count / 2)
