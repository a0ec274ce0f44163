"""Calibration and validation: sums over the values of models that never saw the row.

Each site assigns its people to folds, and scores its own rows with the folds' models.
The methods that pool rows fit those on the pool, and "sums" beside the main model.
"""

from .calibration import calibrate
from .held_out import FOLDS, HeldOutModels, HeldOutOfPool
from .holdout import score_holdout
from .results import Validation
from .scores import validate

__all__ = [
    "FOLDS",
    "HeldOutModels",
    "HeldOutOfPool",
    "Validation",
    "calibrate",
    "score_holdout",
    "validate",
]
