"""The points of a classifier's pictures, and its table of thresholds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._utils.typing import Array
from .bins import Bins, Ranking

N_GROUPS = 10  # of rows by their probability, for the calibration curve
MAX_POINTS = 200
MAX_CURVES = 6  # Of more classes, those with the lowest AUC are kept.
_PROBABILITIES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_VALUES = (-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1)


def curves_of(
    classes: Array,
    grid: Bins,
    rankings: Mapping[int, Ranking],
    sigmoids: Array | None,
    total: Mapping[str, Any],
) -> dict[str, Any]:
    """Return each kind of curve as points by class."""
    codes = sorted(
        sorted(rankings, key=lambda it: rankings[it].roc_auc()[0])[:MAX_CURVES]
    )
    if not codes:
        return {}
    names = {code: str(classes[code].item()) for code in codes}
    curves: dict[str, Any] = {
        "roc": {names[it]: points_of(*rankings[it].roc()) for it in codes},
        "precision_recall": {
            names[it]: points_of(*rankings[it].precision_recall()) for it in codes
        },
    }
    if sigmoids is not None:
        curves["calibration"] = {
            names[it]: _reliability(total["groups"], it) for it in codes
        }
    if grid.n_classes == 2:
        curves["thresholds"] = _thresholds(grid, rankings[codes[0]], codes[0], sigmoids)
    return curves


def points_of(x: Array, y: Array) -> dict[str, list[float]]:
    """Keep points that are evenly spread along the curve."""
    length = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    kept = np.arange(len(x))
    if len(x) > MAX_POINTS:
        kept = np.unique(length.searchsorted(np.linspace(0, length[-1], MAX_POINTS)))
    return {"x": x[kept].round(5).tolist(), "y": y[kept].round(5).tolist()}


def _reliability(groups: Array, code: int) -> dict[str, list[float]]:
    """Return each group's mean probability, its share of the class, and its size."""
    sizes, chances, hits = groups[0 if len(groups) == 1 else code]
    x, y, sizes = chances[sizes > 0], hits[sizes > 0], sizes[sizes > 0]
    x, y = x / sizes, y / sizes
    if len(groups) == 1 and code == 0:
        x, y, sizes = 1 - x[::-1], 1 - y[::-1], sizes[::-1]
    return points_of(x, y) | {"n_rows": sizes.round().astype(int).tolist()}


def _thresholds(
    grid: Bins, ranking: Ranking, code: int, sigmoids: Array | None
) -> list[dict[str, float | None]]:
    """Call a row positive from each of some probabilities, or else decision values."""
    sign = 1 if code else -1
    cuts = [{"decision_value": sign * it + 0.0} for it in _VALUES]
    if sigmoids is not None and sigmoids[0, 0] > 0:
        (slope, offset), odds = (
            sigmoids[0],
            [np.log(p / (1 - p)) for p in _PROBABILITIES],
        )
        cuts = [
            {"probability": p, "decision_value": float((sign * it - offset) / slope)}
            for p, it in zip(_PROBABILITIES, odds, strict=True)
        ]
    lines: list[dict[str, float | None]] = []
    for cut in cuts:
        is_called = sign * ranking.bins >= sign * grid.bins(
            np.array(cut["decision_value"])
        )
        hits, misses, alarms, rejected = (
            float(rows[where].sum())
            for rows in (ranking.positives, ranking.negatives)
            for where in (is_called, ~is_called)
        )
        shares = {
            "sensitivity": (hits, misses),
            "specificity": (rejected, alarms),
            "ppv": (hits, alarms),
            "npv": (rejected, misses),
        }
        lines.append(
            {
                **cut,
                **{k: a / (a + b) if a + b else None for k, (a, b) in shares.items()},
            }
        )
    return lines
