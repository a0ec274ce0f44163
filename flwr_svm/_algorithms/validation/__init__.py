"""Calibration and validation: sums over the values of models that never saw the row.

The methods that pool rows refit the pool without a fold or a site. A row that never
left its site is no support vector, so leaving it out changes nothing, and the model's
own value stands. "sums" trains the folds' models beside the main one.
"""

from .calibration import calibrate
from .held_out import HeldOutModels, HeldOutOfPool
from .scores import Validation, validate

__all__ = ["HeldOutModels", "HeldOutOfPool", "Validation", "calibrate", "validate"]
