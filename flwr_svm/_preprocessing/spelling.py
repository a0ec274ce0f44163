"""How single cells spell missing values, numbers, units and dates."""

import re
import unicodedata
from collections.abc import Container

import numpy as np

from .._utils.typing import Array
from .table import MISSING, tidy

MISSING_MARKS = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
UNCOMPUTED = "#UNCOMPUTED!"  # stands for a formula that has no stored result
ERROR_VALUES = {
    *("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOMBRE!", "#NOM?"),
    UNCOMPUTED,
}
# Missing too, but counted in a note, and a value if a model has it as a category.
NOTED_MARKS = {".", *ERROR_VALUES}

DECIMAL_MARKS = ".,"
MAX_EXACT_INTEGER = 2**53  # Beyond it, a float rounds whole numbers.
MAX_FEATURE_VALUE = 1e150  # of a feature, so that its square is finite
# Stands before a fraction that was stored as a number, and so has a decimal point
# whatever the file's text has. `tidy` removes it.
STORED = "\u200b"
_DIGITS = {"true": "1", "false": "0"}
TRUTHS = {"True", "False", "1", "0"}
_TRUTH_OF_DIGIT = {"1": "True", "0": "False"}
_BOOLEANS = {"true": "True", "false": "False"}
# A whole number with idle zeros. Just three of them could instead be thousands.
WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,](?:0{1,2}|0{4,})")
_CODE_OF_A_LABEL = re.compile(r"(?<=.) \(-?\d+\)$")  # where two codes share a label
_GROUPING = "'\u2019 \xa0\u202f\u2009"
# A number under each decimal mark, with or without marks between its thousands.
NUMBERS = {
    mark: re.compile(
        rf"[-+\u2212]?(?=[{mark}]?\d)"
        rf"(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {
    mark: str.maketrans(mark + "\u2212", ".-", other + _GROUPING)
    for mark, other in (".,", ",.")
}

# A unit leaves its site, so only these count: any other word could be a name.
_CURRENCY = "[$€£¥]"
_PER = (
    r"(?:[dmµμunfp]?l|[km]?g|[cm]?m[23²³]?|min|[hsd]|hr|day|week|mm?ol|24 ?h|hpf"
    r"|1[.,]73 ?m[2²])"
)
_AMOUNT = (
    r"(?:[kmµμunp]?(?:g|mol|eq|i?u|l|kat)|mcg|mosm|[kcm]?m|cells|copies|beats|k"
    r"|[x×*]? ?10[\^*e]?[\d³⁶⁹]{1,2})?"
)
UNIT = re.compile(
    rf"[%‰]|{_CURRENCY}|° ?[CF]?|[kmµμunp]?g|mcg|[ckmµμ]?m[²³]?|[dmµμf]?[lL]|lbs?|oz|Kg"
    r"|mm ?Hg|cmH2O|kPa|bpm|kcal|Gy|Hz|I?U|m?mol|ms|sec|mins?|hrs?|yrs?|EUR|USD|CHF|GBP"
    r"|(?:second|minute|hour|day|week|month|year)s?"
    rf"|(?i:{_AMOUNT}(?:/{_PER}){{1,2}})"
)
_FIGURE = rf"[-+\u2212]?[.,]?\d(?:[.,]?\d|[{_GROUPING}]\d{{3}}(?!\d))*"
_UNIT_AFTER = re.compile(rf"({_FIGURE})\s?({UNIT.pattern})")
_UNIT_BEFORE = re.compile(rf"([-+]?)({_CURRENCY})\s?({_FIGURE})")
DURATION = re.compile(r"[-+]?\d[\d.,]*\s?days?\b.*")

_MONTH = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|märz?|mrz|apr(?:il)?|ma[yi]|jun[ei]?"
    r"|jul[yi]?|aug(?:ust)?|sep(?:t|tember)?|o[ck]t(?:ober)?"
    r"|(?:nov|de[cz])(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:19|20)\d\d"
_TIME = r"(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?"
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:{_YEAR}[-/](?:0\d|1[0-2])|(?:0?[1-9]|1[0-2])[-/]{_YEAR}"
    rf"|{_YEAR}\d{{4}}(?=[T ]\d)"
    r"|\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.]|\. )\d\d?\2(?:\d\d|\d{4})"
    rf"|{_DAY}[- /]?{_MONTH},?[- /]?\d{{2,4}}|{_DAY}[- ]{_MONTH}"
    rf"|{_MONTH}[- ]{_DAY},?[- ]\d{{4}}|{_MONTH}[- /]?\d\d(?:\d\d)?"
    rf"|\d{{4}}[- /]{_MONTH}(?:[- /]\d\d?)?|\d{{4}}年\d\d?月(?:\d\d?日)?)"
    r"(?:(?:[T :]|, ).*)?",
    re.IGNORECASE,
)
TIME = re.compile(
    rf"{_TIME}(?: ?(?:[ap]\.?m\.?|h|uhr|z|[-+]\d\d:?\d\d))?|\d\d? ?[ap]m|\d\d?h[0-5]\d",
    re.IGNORECASE,
)


def canonical(text: str) -> str:
    """Spell alike what programs save differently: 1 and 1.0, TRUE and true."""
    text = tidy(text)
    whole = WHOLE.fullmatch(text)
    if whole:
        return whole[1]
    return _BOOLEANS.get(text.lower(), text)


def as_digit(text: str) -> str:
    """Write TRUE and FALSE as 1 and 0, and leave any other text as it is."""
    return _DIGITS.get(text.lower(), text)


def category_for(text: str, categories: Container[str]) -> str:
    """Return the one of a model's categories that a cell spells, or else the cell."""
    plain = canonical(text)
    spellings = (
        tidy(text),
        plain,
        as_digit(plain),
        _TRUTH_OF_DIGIT.get(plain, plain),
        _CODE_OF_A_LABEL.sub("", plain),
    )
    for spelling in spellings:
        if spelling in categories:
            return spelling
    return MISSING if plain in NOTED_MARKS else plain


def is_number(text: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    text = text.strip().lstrip(STORED)
    return any(pattern.fullmatch(text) for pattern in NUMBERS.values())


def is_missing(text: str) -> bool:
    """Tell whether a cell is empty, or one of the built-in marks of a missing value."""
    text = text.strip()
    return text in MISSING_MARKS or text in NOTED_MARKS


def with_decimal_mark(texts: list[str], mark: str) -> list[str]:
    """Write stored fractions with the decimal mark under which they will be read."""
    return [
        text[1:].replace(".", mark) if text[:1] == STORED else text for text in texts
    ]


def parse(texts: list[str], mark: str) -> Array | None:
    """Read cells as numbers under one decimal mark.

    Parameters
    ----------
    texts : list of str
    mark : {".", ","}

    Returns
    -------
    numbers : ndarray of shape (n_texts,) or None
        NaN for an empty cell. None if any other cell is no number under this mark.
    """
    texts = with_decimal_mark(texts, mark)
    if not all(map(NUMBERS[mark].fullmatch, filter(None, texts))):
        return None
    # One translation of all cells together is many times faster than one of each.
    plain = "\n".join(texts).translate(_TO_PLAIN[mark]).split("\n")
    return np.array([float(text or "nan") for text in plain[: len(texts)]])


def parse_by_mark(texts: list[str], marks: str | None = None) -> dict[str, Array]:
    """Parse cells under each of `marks`, by default both, that fits them all."""
    by_mark = {}
    for mark in marks or DECIMAL_MARKS:
        numbers = parse(texts, mark)
        if numbers is not None:
            by_mark[mark] = numbers
    return by_mark


def split_unit(text: str) -> tuple[str, str]:
    """Return a cell's number and unit, or else the cell and no unit."""
    found = _UNIT_AFTER.fullmatch(text)
    if found:
        return found[1], found[2]
    found = _UNIT_BEFORE.fullmatch(text)
    if found:
        return found[1] + found[3], found[2]
    return text, ""


def unit_key(unit: str) -> str:
    """Spell alike µmol/L and umol/l, or day and days."""
    unit = unicodedata.normalize("NFKC", unit).casefold().replace(" ", "")
    unit = unit.replace("μ", "u").replace("mcg", "ug")
    return re.sub(r"(?<=[a-z]{2})s$", "", unit)
