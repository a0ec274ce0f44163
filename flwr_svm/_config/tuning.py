"""The settings of a search for hyperparameters, and its list of candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from .._preprocessing.statistics import DataStatistics
from .._svm.params import Params
from .._svm.solver import largest_nu
from .._tasks import TASKS, task_of
from .._utils.validation import check_count

SCORES = tuple(name for task in TASKS.values() for name in task.tuning_scores)
MAX_FITS = 1000  # candidates times folds
MAX_GAMMA = 1e12  # times "scale"; beyond it, rounding decides the kernel
DEFAULT_C = (0.1, 1, 10, 100)  # in regression, times the target's deviation
DEFAULT_NU = (0.05, 0.15, 0.3, 0.6)  # times the largest feasible nu
DEFAULT_GAMMA = (0.25, 1, 4, 16)  # times the value of gamma="scale"

_SEARCHABLE = ("C", "nu", "gamma")
_GAMMA_RULES = ("scale", "auto")
_METHODS = ("sums", "exact")


@dataclass(frozen=True)
class Tuning:
    """A cross-validated search for `C` or `nu`, and `gamma`, in up to 16 rounds.

    Pass it as `tune`. The sites make the folds, and send only counts or errors from
    validation. The best candidate is then trained on all rows.

    Parameters
    ----------
    param_grid : dict of str to list, default=None
        The values of "C" or "nu", and of "gamma". A parameter that is left out keeps
        the estimator's value. None stands for C of 0.1, 1, 10 and 100 (or nu of 5% to
        60% of its limit), with gamma of 1/4, 1, 4 and 16 times "scale". Candidates
        times folds may be at most 1,000.
    scoring : str, default="accuracy"
        The score to maximise. In classification: "accuracy", "balanced_accuracy",
        "cohen_kappa", "f1_macro", "roc_auc" or "average_precision". In regression:
        "r2", for which the default stands, "neg_mean_absolute_error" or
        "neg_root_mean_squared_error".
    cv : int, default=3
        The number of folds, at least 2.
    method : {"sums", "exact"}, default="sums"
        "sums" ranks the candidates by an approximation, and sends no rows. "exact"
        fits each one, and **sends most rows**; `NuSVC`, `NuSVR` and the poly and
        sigmoid kernels need it.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from flwr_svm import FederatedSVC, Tuning
    >>> X, y = make_circles(200, noise=0.1, factor=0.4, random_state=0)
    >>> tune = Tuning({"gamma": [0.001, 1]}, scoring="f1_macro")
    >>> FederatedSVC(tune=tune, n_sites=2, random_state=0).fit(X, y).best_params_
    {'C': 1.0, 'gamma': 1.0}
    """

    param_grid: Mapping[str, Sequence[Any]] | None = None
    _: KW_ONLY
    scoring: str = "accuracy"
    cv: int = 3
    method: str = "sums"

    def __post_init__(self) -> None:
        for name, choices in (("scoring", SCORES), ("method", _METHODS)):
            value = getattr(self, name)
            if not isinstance(value, str) or value not in choices:
                raise ValueError(
                    f"The search's {name} must be one of {list(choices)}; "
                    f"got {value!r}."
                )
        check_count(self.cv, "cv", least=2)
        if self.param_grid is None:
            n_candidates = len(DEFAULT_C) * len(DEFAULT_GAMMA)
        else:
            param_grid = _check_grid(self.param_grid)
            object.__setattr__(self, "param_grid", param_grid)
            n_candidates = prod(len(values) for values in param_grid.values())
        n_fits = n_candidates * self.cv
        if n_fits > MAX_FITS:
            raise ValueError(
                f"{n_candidates:,} candidates in {self.cv} folds make {n_fits:,} fits, "
                f"but the limit is {MAX_FITS:,}. Use a coarser grid, or fewer folds."
            )


def as_tuning(tune: Any) -> Tuning | None:
    """Convert the argument `tune`, which is a bool, a parameter grid or a `Tuning`."""
    if isinstance(tune, Tuning):
        return tune
    if tune is None or isinstance(tune, bool | np.bool_):
        return Tuning() if tune else None
    return Tuning(tune)


def parse_tuning(options: Mapping[str, Any], prefix: str) -> Tuning | None:
    """Build the search that the command line or run config asks for.

    Parameters
    ----------
    options : dict
        The options that are set, by their names in `TUNING_FLAGS`. A list of values is
        text with commas.
    prefix : str
        What precedes an option's name in an error: "--" for flags.

    Returns
    -------
    tuning : Tuning or None
        None if no option asks for a search.
    """
    settings = {
        name.removeprefix("tune_"): value
        for name, value in options.items()
        if name.startswith("tune_")
    }
    if not options.get("tune") and not settings:
        return None
    param_grid = {}
    for name in _SEARCHABLE:
        if name in settings:
            text = str(settings.pop(name))
            param_grid[name] = _parse_values(text, f"{prefix}tune-{name}")
    return Tuning(param_grid or None, **settings)


def fitted_to(tuning: Tuning, params: Params) -> Tuning:
    """Check a search against the estimator, and resolve its default score."""
    scores = task_of(params).tuning_scores
    if tuning.scoring == "accuracy":
        tuning = replace(tuning, scoring=scores[0])
    if tuning.scoring not in scores:
        raise ValueError(
            f"In {params.task}, the search's scoring must be one of {list(scores)}; "
            f"got {tuning.scoring!r}."
        )
    penalty = _penalty_name(params)
    for name in tuning.param_grid or ():
        if name not in (penalty, "gamma"):
            raise ValueError(
                f"The grid has {name!r}, but {params.kind.__name__} has no such "
                f"parameter to search. Search {penalty}."
            )
        if name == "gamma" and params.kernel == "linear":
            raise ValueError(
                "The grid has 'gamma', which the linear kernel ignores. Leave it out."
            )
    return tuning


def candidates(
    tuning: Tuning, params: Params, statistics: DataStatistics
) -> list[dict[str, float]]:
    """List the candidates of a search, in the order of `GridSearchCV`.

    Parameters
    ----------
    tuning : Tuning
        The search.
    params : Params
        The estimator's parameters, for those that the grid leaves out.
    statistics : DataStatistics
        Of all sites' rows. They scale the default grid, and resolve `gamma="scale"`.

    Returns
    -------
    candidates : list of dict
        Each has "C" or "nu" and, unless the kernel is linear, "gamma" as a number.
    """
    param_grid = tuning.param_grid or _default_grid(params, statistics)
    penalty = _penalty_name(params)
    penalties = param_grid.get(penalty, [getattr(params, penalty)])
    axes = {penalty: sorted({float(value) for value in penalties})}
    if params.kernel != "linear":
        gammas = param_grid.get("gamma", [params.gamma])
        axes["gamma"] = sorted(
            {_resolve_gamma(gamma, params, statistics) for gamma in gammas}
        )
        largest = axes["gamma"][-1]
        limit = MAX_GAMMA * _resolve_gamma("scale", params, statistics)
        if largest > limit:
            raise ValueError(
                f"The grid has gamma={largest:g}, but the limit for these data is "
                f"{limit:.3g}. Remove it, or scale the features."
            )
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _penalty_name(params: Params) -> str:
    return "nu" if params.C is None else "C"


def _resolve_gamma(gamma: Any, params: Params, statistics: DataStatistics) -> float:
    """Return `gamma` as a number, even if it is "scale" or "auto"."""
    params = replace(params, gamma=gamma)
    return float(params.resolved(statistics.n_features, statistics.cell_variance).gamma)


def _default_grid(params: Params, statistics: DataStatistics) -> dict[str, list[float]]:
    """Scale the default values of each parameter to the data."""
    target_scale = 1.0
    if statistics.target is not None and not params.scales_target:
        target_scale = np.sqrt(statistics.target[1]) or 1.0
    max_nu = largest_nu(statistics.totals[statistics.totals > 0])
    gamma = _resolve_gamma("scale", params, statistics)
    return {
        "C": [_round(target_scale * factor) for factor in DEFAULT_C],
        "nu": [_round(max_nu * share) for share in DEFAULT_NU],
        "gamma": [_round(gamma * factor) for factor in DEFAULT_GAMMA],
    }


def _round(value: float) -> float:
    """Keep three digits, so that a user can type the best candidate in again."""
    return float(f"{value:.3g}")


def _check_grid(param_grid: Any) -> dict[str, list[Any]]:
    """Return a copy of a parameter grid, with its values in lists, or raise."""
    if not isinstance(param_grid, Mapping) or not param_grid:
        raise ValueError(
            "The grid must give lists of values, as in {'C': [1, 10]}; got "
            f"{param_grid!r}. Leave it out for the default grid."
        )
    checked = {}
    for name, values in param_grid.items():
        if name not in _SEARCHABLE:
            raise ValueError(
                f"The grid has {name!r}, but only 'C', 'nu' and 'gamma' can be "
                "searched. Set other parameters on the estimator."
            )
        if np.iterable(values) and not isinstance(values, str):
            values = list(values)
        if not isinstance(values, list) or not values:
            raise ValueError(
                f"The grid's {name} must be a list of one or more values; got "
                f"{values!r}."
            )
        for value in values:
            _check_value(name, value)
        checked[name] = values
    return checked


def _check_value(name: str, value: Any) -> None:
    """Raise unless the parameter `name` can take this value."""
    if name == "gamma" and isinstance(value, str) and value in _GAMMA_RULES:
        return
    limit = 1 if name == "nu" else np.inf
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < limit):
        rule = "between 0 and 1" if name == "nu" else "positive and finite"
        raise ValueError(
            f"The grid has {name}={value!r}, but {name} must be a number, {rule}. "
            "Change or remove it."
        )


def _parse_values(text: str, option: str) -> list[float | str]:
    """Split text such as "0.1, 1, scale" into its values."""
    values: list[float | str] = []
    for part in map(str.strip, text.split(",")):
        if part in _GAMMA_RULES:
            values.append(part)
        elif part:
            try:
                values.append(float(part))
            except ValueError:
                raise ValueError(
                    f"{option} must be numbers with commas between them, as in "
                    f"0.1,1,10; got {part!r}."
                ) from None
    return values
