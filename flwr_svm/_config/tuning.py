"""What to search, and the candidates that follow from it."""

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


@dataclass(frozen=True)
class Tuning:
    """A cross-validated search for `C` or `nu`, and `gamma`, in up to 16 rounds.

    Sites make the folds, and send only counts or errors from validation. The winner
    is then trained on all rows.

    Parameters
    ----------
    param_grid : dict, default=None
        Lists of values for "C" or "nu", and for "gamma". A parameter that is left out
        keeps the estimator's value. None stands for C of 0.1, 1, 10 and 100 (or nu of
        5% to 60% of its limit), with gamma of 1/4, 1, 4 and 16 times "scale".
    scoring : str, default="accuracy"
        What the winner is best at: "accuracy", "balanced_accuracy", "cohen_kappa",
        "f1_macro", "roc_auc" or "average_precision". In regression the default stands
        for "r2"; or "neg_mean_absolute_error" or "neg_root_mean_squared_error".
    cv : int, default=3
        The number of folds.
    method : {"sums", "exact"}, default="sums"
        "sums" ranks the candidates by an approximation, and sends no rows. "exact"
        fits each one, and **sends most rows**; `NuSVC`, `NuSVR` and the poly and
        sigmoid kernels need it.

    Examples
    --------
    >>> tune = Tuning({"C": [1, 10, 100], "gamma": [0.1, 1]}, scoring="f1_macro")
    """

    param_grid: Mapping[str, Sequence[Any]] | None = None
    _: KW_ONLY
    scoring: str = "accuracy"
    cv: int = 3
    method: str = "sums"

    def __post_init__(self) -> None:
        for name, options in (("scoring", SCORES), ("method", ("sums", "exact"))):
            if (
                not isinstance(value := getattr(self, name), str)
                or value not in options
            ):
                raise ValueError(
                    f"The search's {name} must be one of {list(options)}; "
                    f"got {value!r}."
                )
        check_count(self.cv, "cv", least=2)
        grid, size = self.param_grid, len(DEFAULT_C) * len(DEFAULT_GAMMA)
        if grid is not None:
            if not isinstance(grid, Mapping) or not grid:
                raise ValueError(
                    "The grid must give lists of values, as in {'C': [1, 10]}; got "
                    f"{grid!r}. Leave it out for the default grid."
                )
            grid = {name: _checked(name, values) for name, values in grid.items()}
            object.__setattr__(self, "param_grid", grid)
            size = prod(map(len, grid.values()))
        if size * self.cv > MAX_FITS:
            raise ValueError(
                f"{size:,} candidates in {self.cv} folds make {size * self.cv:,} fits, "
                f"but the limit is {MAX_FITS:,}. Use a coarser grid, or fewer folds."
            )


def as_tuning(tune: Any) -> Tuning | None:
    """Read the argument `tune`: a flag, a grid or a `Tuning`."""
    if tune is None or isinstance(tune, bool | np.bool_):
        return Tuning() if tune else None
    return tune if isinstance(tune, Tuning) else Tuning(tune)


def parse_tuning(options: Mapping[str, Any], prefix: str) -> Tuning | None:
    """Read the command line's or run config's options, where lists are text."""
    given = {k: v for k, v in options.items() if k != "tune" and v is not None}
    if not options["tune"] and not given:
        return None
    grid: dict[str, list[float | str]] = {}
    for name in ("C", "nu", "gamma"):
        if name in given:
            parts = filter(str.strip, str(given.pop(name)).split(","))
            grid[name] = [_parsed(f"{prefix}{name}", part) for part in parts]
    return Tuning(grid or None, **given)


def fitted_to(tuning: Tuning, params: Params) -> Tuning:
    """Return the search with its task's default score, or raise if it cannot be had."""
    scores, penalty = task_of(params).tuning_scores, _penalty(params)
    if tuning.scoring == "accuracy":
        tuning = replace(tuning, scoring=scores[0])
    if tuning.scoring not in scores:
        raise ValueError(
            f"In {params.task}, the search's scoring must be one of {list(scores)}; "
            f"got {tuning.scoring!r}."
        )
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


def _penalty(params: Params) -> str:
    return "nu" if params.C is None else "C"


def candidates(
    tuning: Tuning, params: Params, statistics: DataStatistics
) -> list[dict[str, float]]:
    """List the grid's cells in `GridSearchCV`'s order, with gamma as a number."""

    def gamma_of(value: Any) -> float:
        given = replace(params, gamma=value)
        return float(
            given.resolved(statistics.n_features, statistics.cell_variance).gamma
        )

    penalty = _penalty(params)
    grid: Mapping[str, Sequence[Any]] | None = tuning.param_grid
    if grid is None:
        limit = largest_nu(statistics.totals[statistics.totals > 0])
        unit = (
            1.0
            if statistics.target is None or params.scales_target
            else np.sqrt(statistics.target[1]) or 1
        )
        grid = {
            "C": [_rounded(unit * it) for it in DEFAULT_C],
            "nu": [_rounded(limit * share) for share in DEFAULT_NU],
            "gamma": [_rounded(gamma_of("scale") * it) for it in DEFAULT_GAMMA],
        }
    axes = {penalty: list(map(float, grid.get(penalty, [getattr(params, penalty)])))}
    if params.kernel != "linear":
        axes["gamma"] = list(map(gamma_of, grid.get("gamma", [params.gamma])))
        largest, limit = max(axes["gamma"]), MAX_GAMMA * gamma_of("scale")
        if largest > limit:
            raise ValueError(
                f"The grid has gamma={largest:g}, but the limit for these data is "
                f"{limit:.3g}. Remove it, or scale the features."
            )
    cells = product(*(sorted(set(values)) for values in axes.values()))
    return [dict(zip(axes, cell, strict=True)) for cell in cells]


def _rounded(value: float) -> float:
    """Keep three digits, so that a user can type the winner in again."""
    return float(f"{value:.3g}")


def _checked(name: str, values: Any) -> list[Any]:
    if name not in ("C", "nu", "gamma"):
        raise ValueError(
            f"The grid has {name!r}, but only 'C', 'nu' and 'gamma' can be searched. "
            "Set other parameters on the estimator."
        )
    if (
        isinstance(values, str)
        or not np.iterable(values)
        or not (values := list(values))
    ):
        raise ValueError(
            f"The grid's {name} must be a list of one or more values; got {values!r}."
        )
    for value in values:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and 0 < value < (1 if name == "nu" else np.inf):
            continue
        if (
            name != "gamma"
            or not isinstance(value, str)
            or value not in ("scale", "auto")
        ):
            rule = "between 0 and 1" if name == "nu" else "positive and finite"
            raise ValueError(
                f"The grid has {name}={value!r}, but {name} must be a number, {rule}. "
                "Change or remove it."
            )
    return list(values)


def _parsed(option: str, text: str) -> float | str:
    if (text := text.strip()) in ("scale", "auto"):
        return text
    try:
        return float(text)
    except ValueError:
        raise ValueError(
            f"{option} must be numbers with commas between them, as in 0.1,1,10; got "
            f"{text!r}."
        ) from None
