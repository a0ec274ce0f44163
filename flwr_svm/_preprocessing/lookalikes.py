"""Values that are spelt differently, but may well mean the same."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import product

_SYNONYMS = {
    word: words[0]
    for words in (
        ("yes", "y", "true", "1", "ja", "oui", "si"),
        ("no", "n", "false", "0", "nein", "non"),
        ("female", "woman", "women", "weiblich"),
        ("male", "man", "men", "mannlich"),
    )
    for word in words
}
_MAX_SPELLINGS = 10  # of one value, that are paired with others
_MAX_ABBREVIATION = 4  # letters


def find_twins(values: Iterable[object]) -> tuple[str, str] | None:
    """Return two values that differ only in case, width or a final stop."""
    seen: dict[str, str] = {}
    for text in sorted(map(str, values)):
        key = unicodedata.normalize("NFKC", text).casefold().rstrip(".,;")
        twin = seen.setdefault(key, text)
        if twin != text:
            return twin, text
    return None


def lookalike_pairs(values: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs of which one could be a variant or short form of the other."""
    groups: dict[str, list[str]] = {}
    for text in sorted(set(values)):
        groups.setdefault(_plain(text), []).append(text)
    pairs = set()
    for key, group in groups.items():
        for short_form in _short_forms(key):
            others = groups.get(short_form, [])
            for pair in product(group[:_MAX_SPELLINGS], others[:_MAX_SPELLINGS]):
                if pair[0] != pair[1]:
                    pairs.add((min(pair), max(pair)))
    return sorted(pairs)


def find_respelling(values: set[str], known: set[str]) -> tuple[str, str] | None:
    """Return an unknown value, and an absent known one that it seems to spell."""
    for pair in lookalike_pairs(values ^ known):
        for new, old in (pair, pair[::-1]):
            if new in values and old in known:
                return new, old
    return None


def repaired(text: str) -> str:
    """Undo the reading of UTF-8 as Windows text, to compare values but not to keep.

    Without this, one `encoding` for files in two encodings would split each class that
    has an accent in two, and nothing would say so.
    """
    with suppress(UnicodeError):
        return text.encode("cp1252").decode()
    return text


def _plain(text: str) -> str:
    """Strip case, accents, punctuation between words, and idle zeros."""
    text = unicodedata.normalize("NFKD", repaired(text)).casefold()
    text = re.sub(r"[\u0300-\u036f\s_]|(?<=[^\W\d])[-.](?=\w)|\.$", "", text)
    return re.sub(r"^0+(?=\d)|(?<=\d)\.0+$", "", text)


def _short_forms(key: str) -> set[str]:
    """Return a value, its synonym, and its first letters if they could stand for it."""
    forms = {key, _SYNONYMS.get(key, key)}
    is_roman_numeral = re.fullmatch(r"[ivx]+[abc]?", key)
    if key.isalpha() and not is_roman_numeral:
        longest = min(_MAX_ABBREVIATION, len(key) - 2)
        forms |= {key[:length] for length in range(1, longest + 1)}
    return forms
