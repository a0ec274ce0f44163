"""The largest request that a site will work on."""

import numpy as np

from .._config.tuning import MAX_FITS
from .._preprocessing.preprocessor import read_preprocessor
from .._preprocessing.statistics import MAX_FEATURES
from .._protocol.message import Message, RefusalError, section
from .._svm.primal import MAX_LANDMARKS
from .._utils.validation import MAX_CLASSES

# By an array's name, in any section of a request: what it counts, along which axis,
# and the most that there may be.
_LIMITS = {
    "classes": ("classes", 0, MAX_CLASSES),
    "intercept": ("classes", 0, MAX_CLASSES),
    "quotas": ("classes", 0, MAX_CLASSES),
    "landmarks": ("landmarks", 0, MAX_LANDMARKS),
    "frequencies": ("landmarks", -1, MAX_LANDMARKS),
    "points": ("synthetic points", 0, 2 * (MAX_LANDMARKS + MAX_CLASSES)),
    "second_moments": ("features", 0, MAX_LANDMARKS + 1),
    "basis": ("features", -1, MAX_LANDMARKS + 1),
    "gammas": ("candidates", 0, MAX_FITS),
}


def check_size(request: Message) -> None:
    """Refuse, before any work, a request that asks for more than any run does."""
    n_fits = 0
    for key, array in request.items():
        name = key.rpartition(".")[2]
        shape = array.shape or (1,)
        if name in _LIMITS:
            what, axis, limit = _LIMITS[name]
            _check(shape[axis], what, limit)
        elif name in ("labels", "label_names"):
            _check(len(np.unique(array)), "classes", MAX_CLASSES)
        elif name == "held_out_folds":
            n_fits += shape[0]
    _check(n_fits, "candidates times folds", MAX_FITS)
    fold_models = {key.partition(".")[0] for key in section(request, "fold_models")}
    _check(len(list(filter(str.isdecimal, fold_models))), "folds' models", MAX_FITS)
    preprocessor = read_preprocessor(request)
    if preprocessor and preprocessor.features:
        _check(preprocessor.n_features_out, "features", MAX_FEATURES)


def _check(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise RefusalError(
            f"the request has {count:,} {what}, but the limit is {limit:,}; the run "
            "must ask for fewer"
        )
