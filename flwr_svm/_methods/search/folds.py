"""Dealing a site's rows into folds."""

import numpy as np

from ..._config.tuning import MAX_FITS
from ..._protocol.message import (
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
)
from ..._svm.rows import Rows
from ..._utils.typing import Array
from ..base import Federation


def fold_request(sites: Federation, site: str, classes: Array, cv: int) -> Message:
    """Start each site on another fold, so that rare classes reach all folds."""
    if sites.is_masked:  # Each site goes by its place among the keys.
        return compose(cv=cv, classes=classes)
    return compose(cv=cv, classes=classes, offsets=sites.n_earlier(site, classes))


def make_folds(rows: Rows, request: Message, least: int = 1) -> tuple[Array, Array]:
    """Return each row's class index and fold; both are -1 for an unknown class.

    A class is dealt evenly to as many folds as can have `least` of its rows each.
    """
    classes = take(request, "classes", LABELS, None)
    if "rank" in request:
        offsets = np.full(len(classes), take_counts(request, "rank"))
    else:
        offsets = take_counts(request, "offsets", len(classes))
    if (cv := int(take_counts(request, "cv", least=2))) > MAX_FITS:
        raise MalformedError("it asks for too many folds")
    codes, folds = rows.y.codes_in(classes), np.full(len(rows), -1)
    rng = np.random.default_rng(0)
    for code in range(len(classes)):
        members = rng.permutation(np.flatnonzero(codes == code))
        n_groups = int(np.clip(len(members) // least, 1, cv))
        folds[members] = (offsets[code] + np.arange(len(members)) % n_groups) % cv
    return codes, folds
