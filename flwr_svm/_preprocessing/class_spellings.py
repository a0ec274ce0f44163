"""One spelling of the classes, for tables that spell or type their labels otherwise."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._utils.labels import Labels, Values, label_type
from .._utils.typing import Array
from .._utils.validation import DataError
from .lookalikes import find_respelling
from .spelling import TRUTHS, as_digit, canonical, category_for, is_number
from .statistics import DataStatistics

MIN_KNOWN_SHARE = 0.8  # Of test rows. With fewer, a new class is a renamed one.
_CODE = re.compile(r"[A-Z]\d\d[\d.]*")  # such as V10 or E11.9, among ICD-9's numbers


def common_classes(lists: Sequence[Array]) -> Array | None:
    """Return the classes of sites that spell or type their labels differently.

    TRUE and FALSE become 1 and 0, and numbers become text beside codes such as 042 or
    V10.

    Parameters
    ----------
    lists : sequence of ndarray of shape (n_site_classes,)
        Each site's classes.

    Returns
    -------
    classes : ndarray of shape (n_classes,) or None
        None if there is nothing to reconcile, or no way to do it.
    """
    texts = set()
    numbers = set()
    for classes in lists:
        if _is_text(classes):
            texts |= _spellings(classes)
        else:
            numbers |= _spellings(classes)
    names = texts | numbers
    if names <= TRUTHS and texts & {"True", "False"} and names & {"1", "0"}:
        return np.unique([int(as_digit(name)) for name in names])
    if not texts or not numbers:
        return None
    are_codes = all(is_number(text) or _CODE.fullmatch(text) for text in texts)
    return np.array(sorted(names)) if texts & numbers or are_codes else None


def labels_like(labels: Labels, classes: Array) -> Labels:
    """Spell and type labels as `classes` are. Return them unchanged if that fails."""
    if isinstance(labels, Values):
        return labels
    known = {_spelt(label): label for label in classes.tolist()}
    names = [category_for(_spelt(label), known) for label in labels.classes.tolist()]
    if _is_text(classes) and not known.keys().isdisjoint(names):
        own = Labels.of(np.array(names))
    elif names and known.keys() >= {*names}:
        own = Labels.of(np.array([known[name] for name in names], classes.dtype))
    else:
        return labels
    return own[labels.codes]


def check_test_labels(labels: Labels, classes: Array) -> None:
    """Refuse test rows that seem to name the classes in another way."""
    own = labels.present().classes
    if not len(own):
        return
    if label_type(own) != label_type(classes):
        text = (
            f"test rows have {label_type(own)} labels, but the sites have "
            f"{label_type(classes)} ones. Label both in the same way"
        )
        raise DataError(f"The {text}.", f"its {text}")
    is_known = np.isin(own, classes)
    if is_known.all():
        return
    respelling = find_respelling(_spellings(own), _spellings(classes))
    is_recoded = False
    if len(own) == len(classes):
        known_share = np.average(is_known, weights=labels.present().counts)
        is_shifted = not _is_text(own) and np.ptp(own.astype(float) - classes) == 0
        is_recoded = bool(known_share < MIN_KNOWN_SHARE or is_shifted)
    if is_recoded or not is_known.any() or respelling:
        advice = (
            "Label both in the same way, or list the spellings under [values] in the "
            "study file. If a class is new, leave its rows out"
        )
        raise DataError(
            f"The test rows have the labels {own.tolist()[:10]}, but the model has "
            f"{classes.tolist()[:10]}. {advice}.",
            f"its test rows have other labels than the model. {advice}",
        )


def statistics_like(
    statistics: DataStatistics, classes: Array | None
) -> DataStatistics:
    """Count a site's rows under the common classes, if there are any."""
    if classes is None or not statistics.n_rows:
        return statistics
    own = labels_like(Labels.of(statistics.classes), classes)
    counts = np.bincount(own.codes, statistics.counts).astype(np.int64)
    weights = statistics.weights
    if weights is not None:
        weights = np.bincount(own.codes, weights)
    return replace(statistics, classes=own.classes, counts=counts, weights=weights)


def _is_text(labels: Array) -> bool:
    return labels.dtype.kind in "OUT"


def _spellings(labels: Array) -> set[str]:
    return set(map(_spelt, labels.tolist()))


def _spelt(label: object) -> str:
    return label if isinstance(label, str) else canonical(str(label))
