"""The points of a classifier's curves, and its table of thresholds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from .._utils.typing import Array
from .bins import Bins, Ranking
from .intervals import wilson_interval
from .reliability import predicted_logits

N_GROUPS = 10  # of rows by their probability, for the calibration curve
MAX_POINTS = 200
MAX_CURVES = 6  # Of more classes, those with the lowest AUC are kept.
_DECIMALS = 5
# The thresholds in the table, for a model with probabilities and for one without.
_PROBABILITIES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_DECISION_VALUES = (-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1)
_DECISION_CURVE_THRESHOLDS = np.arange(1, 100) / 100


def classifier_curves(
    classes: Array,
    bins: Bins,
    rankings: Mapping[int, Ranking],
    sigmoids: Array | None,
    total: Mapping[str, Any],
) -> dict[str, Any]:
    """Compute the curves of a classifier's report.

    Parameters
    ----------
    classes : ndarray of shape (n_classes,)
        The model's labels.
    bins : Bins
        The bins of the rankings.
    rankings : mapping of int to Ranking
        By class index. Each has both positive and negative rows.
    sigmoids : ndarray of shape (n_columns, 2) or None
        The model's calibration.
    total : mapping
        The totals of a `ClassScorer`'s sums.

    Returns
    -------
    curves : dict
        Points by class under "roc", "precision_recall" and, with sigmoids,
        "calibration". With two classes there is also the table "thresholds" and, with
        sigmoids, the lines of "net_benefit".
    """
    if not rankings:
        return {}
    worst_first = sorted(rankings, key=lambda code: rankings[code].roc_auc()[0])
    codes = sorted(worst_first[:MAX_CURVES])
    names = {code: str(classes[code].item()) for code in codes}
    curves = ranking_curves({names[code]: rankings[code] for code in codes})
    if sigmoids is not None:
        curves["calibration"] = {
            names[code]: _calibration_curve(total["groups"], code) for code in codes
        }
    if bins.n_classes == 2:
        code = codes[0]
        curves["thresholds"] = _threshold_table(bins, rankings[code], code, sigmoids)
        if sigmoids is not None:
            logits = predicted_logits(bins, rankings[code], code, sigmoids[0])
            curves["net_benefit"] = _decision_curves(rankings[code], expit(logits))
    return curves


def ranking_curves(rankings: Mapping[str, Ranking]) -> dict[str, Any]:
    """Return the points of each named ranking, under "roc" and "precision_recall"."""
    return {
        "roc": {name: _points(*ranking.roc()) for name, ranking in rankings.items()},
        "precision_recall": {
            name: _points(*ranking.precision_recall())
            for name, ranking in rankings.items()
        },
    }


def error_bars(shares: Array, sizes: Array) -> dict[str, list[float]]:
    """Return the "low" and "high" ends of Wilson's interval for each proportion."""
    intervals = list(map(wilson_interval, np.clip(shares, 0, 1), sizes))
    low, high = np.reshape(intervals, (-1, 2)).round(_DECIMALS).T
    return {"low": low.tolist(), "high": high.tolist()}


def _points(x: Array, y: Array) -> dict[str, list[float]]:
    """Round a curve's points, and keep at most `MAX_POINTS`, evenly spread along it."""
    if len(x) > MAX_POINTS:
        length = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
        kept = np.unique(length.searchsorted(np.linspace(0, length[-1], MAX_POINTS)))
        x = x[kept]
        y = y[kept]
    return {"x": x.round(_DECIMALS).tolist(), "y": y.round(_DECIMALS).tolist()}


def _calibration_curve(group_sums: Array, code: int) -> dict[str, list[float]]:
    """Return each group's mean probability, size, and frequency with its interval."""
    is_binary = len(group_sums) == 1
    sums = group_sums[0 if is_binary else code]
    sizes, proba_sums, n_positive = sums[:, sums[0] > 0]
    mean_proba = proba_sums / sizes
    share = n_positive / sizes
    if is_binary and code == 0:  # The sums are about the other class.
        mean_proba = 1 - mean_proba[::-1]
        share = 1 - share[::-1]
        sizes = sizes[::-1]
    n_rows = sizes.round().astype(int).tolist()
    return _points(mean_proba, share) | error_bars(share, sizes) | {"n_rows": n_rows}


def _decision_curves(ranking: Ranking, proba: Array) -> dict[str, Any]:
    """Return the net benefit of treating by the model, of treating all, and none."""
    thresholds = _DECISION_CURVE_THRESHOLDS
    n_positive = ranking.positives.sum()
    n_negative = ranking.negatives.sum()
    tp = np.array([ranking.positives[proba >= least].sum() for least in thresholds])
    fp = np.array([ranking.negatives[proba >= least].sum() for least in thresholds])
    treated = {
        "Model": (tp, fp),
        "Treat all": (n_positive, n_negative),
        "Treat none": (0, 0),
    }
    n_rows = n_positive + n_negative
    return {
        name: _points(thresholds, _net_benefit(*counts, n_rows, thresholds))
        for name, counts in treated.items()
    }


def _net_benefit(tp: Any, fp: Any, n_rows: float, threshold: Any) -> Any:
    """Return the true positives a row, less the false ones at the threshold's odds."""
    return (tp - fp * threshold / (1 - threshold)) / n_rows


def _threshold_table(
    bins: Bins, ranking: Ranking, code: int, sigmoids: Array | None
) -> list[dict[str, float | None]]:
    """Return the rates that follow from calling rows positive at each threshold."""
    sign = 1 if code else -1  # Decision values grow towards the second class.
    table = []
    for threshold in _thresholds(sign, sigmoids):
        threshold_bin = bins.bins(np.array(threshold["decision_value"]))
        is_called = sign * ranking.bins >= sign * threshold_bin
        tp = float(ranking.positives[is_called].sum())
        fn = float(ranking.positives[~is_called].sum())
        fp = float(ranking.negatives[is_called].sum())
        tn = float(ranking.negatives[~is_called].sum())
        entry = {
            **threshold,
            "sensitivity": _rate(tp, fn),
            "specificity": _rate(tn, fp),
            "ppv": _rate(tp, fp),
            "npv": _rate(tn, fn),
        }
        if "probability" in threshold:
            n_rows = tp + fn + fp + tn
            entry["net_benefit"] = _net_benefit(
                tp, fp, n_rows, threshold["probability"]
            )
        table.append(entry)
    return table


def _thresholds(sign: int, sigmoids: Array | None) -> list[dict[str, float]]:
    """Return round probabilities with their decision values, or else round values."""
    if sigmoids is None or not sigmoids[0, 0] > 0:
        return [{"decision_value": float(sign * value)} for value in _DECISION_VALUES]
    slope, offset = sigmoids[0]
    thresholds = []
    for probability in _PROBABILITIES:
        logit = np.log(probability / (1 - probability))
        value = float((sign * logit - offset) / slope)
        thresholds.append({"probability": probability, "decision_value": value})
    return thresholds


def _rate(n_right: float, n_wrong: float) -> float | None:
    """Return the share of rows that are right, or None if there are none."""
    n_rows = n_right + n_wrong
    return n_right / n_rows if n_rows else None
