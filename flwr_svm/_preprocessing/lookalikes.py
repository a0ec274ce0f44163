"""Values that are spelt differently, but may well mean the same."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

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


def find_twins(values: Iterable[object]) -> tuple[str, str] | None:
    """Return two values that differ only in case, width or a final stop."""
    seen: dict[str, str] = {}
    for text in map(str, values):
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
    pairs = {
        (min(a, b), max(a, b))
        for key, group in groups.items()
        for other in _short_forms(key)
        for a in group[:_MAX_SPELLINGS]
        for b in groups.get(other, ())[:_MAX_SPELLINGS]
        if a != b
    }
    return sorted(pairs)


def find_stand_in(own: set[str], known: set[str]) -> tuple[str, str] | None:
    """Return an unknown one of `own`, and a known one in whose place it seems to be."""
    for pair in lookalike_pairs(own ^ known):
        for new, old in (pair, pair[::-1]):
            if new in own and old in known:
                return new, old
    return None


def repaired(text: str) -> str:
    """Undo the reading of UTF-8 as Windows text."""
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
    if key.isalpha() and len(key) > 2 and not re.fullmatch(r"[ivx]+[abc]?", key):
        forms |= {key[:n] for n in range(1, 5) if n < len(key) - 1}
    return forms
