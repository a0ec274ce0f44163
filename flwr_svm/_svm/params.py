"""An estimator's settings, in a form that can be sent and stored.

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
CLASSIFICATION, REGRESSION, NOVELTY = (
    "classification",
    "regression",
    "novelty detection",
)
TASK_OF = {
    "SVC": CLASSIFICATION,
    "NuSVC": CLASSIFICATION,
    "SVR": REGRESSION,
    "NuSVR": REGRESSION,
    "OneClassSVM": NOVELTY,
}


@dataclass(frozen=True)
class Params:
    """An estimator's parameters by scikit-learn's names; None for any that it lacks."""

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
    # Format 1 lacks the rest, so they are written only where they are set.
    task: str = CLASSIFICATION
    epsilon: float | None = None
    scales_target: bool = False  # whether C, epsilon and tol are in its deviations
    target: Sequence[float] | None = None  # its mean and deviation, once resolved

    @classmethod
    def from_estimator(cls, estimator: Any) -> "Params":
        """Read and check a user's estimator. None stands for `SVC()`."""
        estimator = estimator_class("SVC")() if estimator is None else estimator
        estimator, scales_target = _unwrapped(estimator)
        _check_estimator(estimator)
        given, name = estimator.get_params(), type(estimator).__name__
        values = {field.name: _plain(given.get(field.name)) for field in fields(cls)}
        values |= {"task": TASK_OF[name], "scales_target": scales_target}
        if name == "NuSVC":  # LIBSVM ignores its class weights.
            values["class_weight"] = None
        elif isinstance(weights := given.get("class_weight"), dict):
            values["class_weight"] = [
                (_plain(k), float(it)) for k, it in weights.items()
            ]
        return cls(**values)

    @classmethod
    def from_json(cls, text: str) -> "Params":
        return cls(**json.loads(text))

    def as_dict(self) -> dict[str, Any]:
        defaults = {it.name: it.default for it in fields(self)}
        return {k: it for k, it in vars(self).items() if it != defaults[k]}

    def to_json(self) -> str:
        return json.dumps(self.as_dict())

    @property
    def kind(self) -> Any:
        """The estimator's class."""
        names = [name for name, task in TASK_OF.items() if task == self.task]
        return estimator_class(names[0] if self.nu is None else names[-1])

    def to_estimator(self) -> Any:
        """Build the unfitted estimator. Class weights go in as sample weights."""
        ours = ("class_weight", "task", "scales_target", "target")
        return self.kind(
            **{
                k: it
                for k, it in vars(self).items()
                if it is not None and k not in ours
            }
        )

    @property
    def is_convex(self) -> bool:
        """Whether the kernel is positive semi-definite, so that one optimum exists."""
        if self.kernel == "poly":
            return self.coef0 >= 0 or self.degree <= 1
        return self.kernel != "sigmoid"

    def resolved(
        self, n_features: int, variance: float, target: Array | None = None
    ) -> "Params":
        """Give gamma the number that `SVC` would use on data of this variance.

        `target` is the mean and variance of the target. Standardising that is the same
        as multiplying C, epsilon and tol by its deviation.
        """
        gamma = self.gamma
        if gamma == "scale":
            gamma = 1.0 / (n_features * variance) if variance else 1.0
        elif gamma == "auto":
            gamma = 1.0 / n_features
        changes: dict[str, Any] = {"gamma": float(gamma), "class_weight": None}
        if target is not None:
            deviation = float(np.sqrt(target[1])) or 1.0
            changes |= {"target": (float(target[0]), deviation), "scales_target": False}
            for name in ("C", "epsilon", "tol") if self.scales_target else ():
                changes[name] = getattr(self, name) and getattr(self, name) * deviation
        return replace(self, **changes)

    def class_weights(self, classes: Array, counts: Array) -> Array:
        """Return the factor on `C` for each class, given the rows in each."""
        if isinstance(self.class_weight, str):
            return np.asarray(counts.sum() / (len(classes) * counts))
        given = dict(self.class_weight or [])
        return np.array([given.get(label, 1.0) for label in classes.tolist()])

    def check_class_weight(self, classes: Array) -> None:
        """Catch a misspelt key, by scikit-learn's rule: it leaves a class out."""
        if not isinstance(self.class_weight, list):
            return
        keys, labels = set(dict(self.class_weight)), set(classes.tolist())
        if keys - labels and labels - keys:
            raise ValueError(
                f"class_weight names {sorted(keys - labels, key=str)}, but the "
                f"classes are {classes.tolist()}. Use those as its keys."
            )


def estimator_class(name: str) -> Any:
    from sklearn import svm

    return getattr(svm, name)


def asks_for_probabilities(estimator: Any) -> bool:
    return getattr(estimator, "probability", False) in (True, np.True_)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _unwrapped(estimator: Any) -> tuple[Any, bool]:
    """Take a regressor out of a `TransformedTargetRegressor` that standardises."""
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
        if (
            isinstance(value := getattr(estimator, name), Real)
            and float(value) >= 2**31
        ):
            raise ValueError(f"{name} must be below 2**31 for LIBSVM; got {value}.")
    if isinstance(getattr(estimator, "class_weight", None), dict):
        for label, weight in estimator.class_weight.items():
            if not isinstance(weight, Real) or not 0 < float(weight) < np.inf:
                raise ValueError(
                    f"class_weight gives class {label!r} the weight {weight!r}, but "
                    "weights must be positive and finite. To leave a class out, "
                    "drop its rows."
                )
    # scikit-learn checks parameters only in fit, before it looks at the data. Its
    # error for a parameter is a TypeError too; that for these empty data is not.
    try:
        with warnings.catch_warnings():  # `probability` is ours to honour.
            warnings.simplefilter("ignore", FutureWarning)
            clone(estimator).fit([], [])
    except ValueError as error:
        if isinstance(error, TypeError):
            raise
