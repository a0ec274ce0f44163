"""An estimator's parameters, in a form that can be sent and stored.

scikit-learn is imported only where it is used, here and in all that a site loads: a
deployed site starts anew for every message, and most messages need no fit.
"""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from .._utils.typing import Array

KERNELS = ("linear", "poly", "rbf", "sigmoid")

CLASSIFICATION = "classification"
REGRESSION = "regression"
NOVELTY = "novelty detection"
# By the name of the estimator's class. Within a task, the class that takes nu is last.
TASK_OF = {
    "SVC": CLASSIFICATION,
    "NuSVC": CLASSIFICATION,
    "SVR": REGRESSION,
    "NuSVR": REGRESSION,
    "OneClassSVM": NOVELTY,
}

# The fields of `Params` that are not passed to the estimator's constructor.
_OWN_FIELDS = ("class_weight", "task", "scales_target", "target")


@dataclass(frozen=True)
class Params:
    """An estimator's parameters, by scikit-learn's names; None for any that it lacks.

    They are *resolved* once all that depends on the data has been put in; see
    `resolved`. Only the fields that differ from scikit-learn's are listed here.

    Attributes
    ----------
    class_weight : list of (label, float), "balanced" or None
        A list of pairs in place of a dict, whose keys JSON would turn into strings.
    task : str
        `CLASSIFICATION`, `REGRESSION` or `NOVELTY`.
    scales_target : bool
        Whether `C`, `epsilon` and `tol` are in standard deviations of the target.
    target : (float, float) or None
        In regression, once resolved: the target's mean and standard deviation.
    """

    C: float | None
    nu: float | None
    kernel: str
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    class_weight: list[tuple[Any, float]] | str | None
    decision_function_shape: str
    break_ties: bool
    # Files of format 1 lack the rest, and are read with these defaults.
    task: str = CLASSIFICATION
    epsilon: float | None = None
    scales_target: bool = False
    target: Sequence[float] | None = None

    @classmethod
    def from_estimator(cls, estimator: Any) -> "Params":
        """Read and check a user's estimator. None stands for `SVC()`."""
        if estimator is None:
            estimator = estimator_class("SVC")()
        estimator, scales_target = _unwrap_regressor(estimator)
        _check_estimator(estimator)
        name = type(estimator).__name__
        given = estimator.get_params()
        values = {
            field.name: _to_builtin(given.get(field.name)) for field in fields(cls)
        }
        values["task"] = TASK_OF[name]
        values["scales_target"] = scales_target
        if name == "NuSVC":  # LIBSVM ignores its class weights.
            values["class_weight"] = None
        elif isinstance(values["class_weight"], dict):
            values["class_weight"] = [
                (_to_builtin(label), float(weight))
                for label, weight in values["class_weight"].items()
            ]
        return cls(**values)

    @classmethod
    def from_json(cls, text: str) -> "Params":
        """Read what `to_json` wrote."""
        return cls(**json.loads(text))

    def as_dict(self) -> dict[str, Any]:
        """Return the settings that a checkpoint stores, and compares on resuming.

        A field at its default is left out, so that a checkpoint from before that field
        existed still matches.
        """
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default
        }

    def to_json(self) -> str:
        """Return all fields as a JSON object."""
        return json.dumps(vars(self))

    @property
    def kind(self) -> Any:
        """The estimator's class."""
        names = [name for name, task in TASK_OF.items() if task == self.task]
        return estimator_class(names[0] if self.nu is None else names[-1])

    def to_estimator(self) -> Any:
        """Build the unfitted estimator. Class weights must go in as sample weights."""
        arguments = {
            name: value
            for name, value in vars(self).items()
            if value is not None and name not in _OWN_FIELDS
        }
        return self.kind(**arguments)

    @property
    def is_convex(self) -> bool:
        """Whether the kernel is positive semi-definite, so that one optimum exists."""
        if self.kernel == "poly":
            return self.coef0 >= 0 or self.degree <= 1
        return self.kernel != "sigmoid"

    def allows_n_classes(self, n_classes: int) -> bool:
        """Tell whether a model for this task can have so many classes."""
        return n_classes > 1 if self.task == CLASSIFICATION else n_classes == 1

    def resolved(
        self, n_features: int, variance: float, target: Array | None = None
    ) -> "Params":
        """Put in all that depends on the data.

        Parameters
        ----------
        n_features : int
            The number of features.
        variance : float
            The variance of all cells of `X` together, for `gamma="scale"`.
        target : ndarray of shape (2,), default=None
            In regression, the mean and variance of the target.

        Returns
        -------
        params : Params
            With `gamma` as the number that scikit-learn would use, `C`, `epsilon` and
            `tol` in the target's own unit, and no `class_weight`: the caller applies
            that to the rows' weights.
        """
        gamma = self.gamma
        if gamma == "scale":
            gamma = 1.0 / (n_features * variance) if variance else 1.0
        elif gamma == "auto":
            gamma = 1.0 / n_features
        changes: dict[str, Any] = {"gamma": float(gamma), "class_weight": None}
        if target is None:
            return replace(self, **changes)

        std = float(np.sqrt(target[1])) or 1.0
        changes["target"] = (float(target[0]), std)
        changes["scales_target"] = False
        if self.scales_target:
            # Multiplying these is the same as standardising the target.
            for name in ("C", "epsilon", "tol"):
                if getattr(self, name):
                    changes[name] = getattr(self, name) * std
        return replace(self, **changes)

    def class_weights(self, classes: Array, counts: Array) -> Array:
        """Compute each class's factor on `C`.

        Parameters
        ----------
        classes : ndarray of shape (n_classes,)
            The labels.
        counts : ndarray of shape (n_classes,)
            The number of rows in each class, for "balanced".

        Returns
        -------
        class_weight : ndarray of shape (n_classes,)
        """
        if isinstance(self.class_weight, str):
            return np.asarray(counts.sum() / (len(classes) * counts))
        given = dict(self.class_weight or [])
        return np.array([given.get(label, 1.0) for label in classes.tolist()])

    def check_class_weight(self, classes: Array) -> None:
        """Raise if `class_weight` seems to have a misspelt key.

        By scikit-learn's rule, that is so if it names an unknown class and also leaves
        one of `classes` out.
        """
        if not isinstance(self.class_weight, list):
            return
        keys = set(dict(self.class_weight))
        labels = set(classes.tolist())
        if keys - labels and labels - keys:
            raise ValueError(
                f"class_weight names {sorted(keys - labels, key=str)}, but the "
                f"classes are {classes.tolist()}. Use those as its keys."
            )


def estimator_class(name: str) -> Any:
    """Import the class of this name from `sklearn.svm`."""
    from sklearn import svm

    return getattr(svm, name)


def asks_for_probabilities(estimator: Any) -> bool:
    """Tell whether the estimator's own `probability` parameter is set.

    scikit-learn 1.11 drops that parameter. Where it exists, it turns on our option.
    """
    return getattr(estimator, "probability", False) in (True, np.True_)


def _to_builtin(value: Any) -> Any:
    """Turn a NumPy scalar into Python's own type, which JSON can hold."""
    return value.item() if isinstance(value, np.generic) else value


def _unwrap_regressor(estimator: Any) -> tuple[Any, bool]:
    """Return the SVM, and whether it was wrapped to standardise its target."""
    if type(estimator).__name__ != "TransformedTargetRegressor":
        return estimator, False
    inner = estimator.regressor
    if (
        type(inner) not in map(estimator_class, ("SVR", "NuSVR"))
        or repr(estimator.transformer) != "StandardScaler()"
    ):
        raise ValueError(
            "A TransformedTargetRegressor must hold an SVR or NuSVR, and have "
            f"transformer=StandardScaler(); got {estimator!r}. Apply any other "
            "transform to y first."
        )
    return inner, True


def _check_estimator(estimator: Any) -> None:
    """Raise unless the estimator and its parameters are supported and valid."""
    from sklearn.base import clone

    if type(estimator) not in map(estimator_class, TASK_OF):
        raise ValueError(
            "estimator must be scikit-learn's SVC or NuSVC, SVR or NuSVR, or "
            f"OneClassSVM; got {estimator!r}. For a linear model, use kernel='linear'."
        )
    if estimator.kernel not in KERNELS:
        raise ValueError(
            f"kernel={estimator.kernel!r} is not supported, because every site must "
            f"compute the kernel from its name. Use one of {KERNELS}."
        )
    if (
        getattr(estimator, "break_ties", False)
        and estimator.decision_function_shape == "ovo"
    ):
        raise ValueError(
            "break_ties=True needs decision_function_shape='ovr'; got 'ovo'. "
            "Change one of the two."
        )
    for name in ("max_iter", "degree"):
        value = getattr(estimator, name)
        if isinstance(value, Real) and float(value) >= 2**31:
            raise ValueError(f"{name} must be below 2**31 for LIBSVM; got {value}.")
    if isinstance(getattr(estimator, "class_weight", None), dict):
        for label, weight in estimator.class_weight.items():
            if not isinstance(weight, Real) or not 0 < float(weight) < np.inf:
                raise ValueError(
                    f"class_weight gives class {label!r} the weight {weight!r}, but "
                    "weights must be positive and finite. To leave a class out, "
                    "drop its rows."
                )
    # scikit-learn checks parameters only in fit, before it looks at the data. Its error
    # for a parameter is both a ValueError and a TypeError; that for empty data is not.
    try:
        with warnings.catch_warnings():
            # `probability` is deprecated, but is never passed on to a real fit.
            warnings.simplefilter("ignore", FutureWarning)
            clone(estimator).fit([], [])
    except ValueError as error:
        if isinstance(error, TypeError):
            raise
