"""A classifier's scores: the sums over rows, and what follows from their totals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._protocol.message import Message, compose, nest
from .._protocol.spec import Counts, Keyed, Reals, Spec
from .._svm.dual import DualModel
from .._svm.primal import PrimalModel, codes_and_values
from .._utils.labels import Labels
from .._utils.typing import Array
from .base import Predictions, Scorer, Scores
from .bins import Bins, Ranking
from .calibration import N_BINS, log_probabilities
from .confusion import Confusion
from .curves import N_GROUPS, curves_of
from .intervals import auc_interval, share_in_mean

AREAS, SHARES, LOSSES = (
    ("roc_auc", "average_precision"),
    ("sensitivity", "specificity"),
    ("brier", "log_loss"),
)


def bins_for(svm: DualModel | PrimalModel) -> Bins:
    """Return bins that follow the model's values, however little those vary."""
    return plain_bins_for(svm).around(svm.typical_values())


def calibration_bins_for(svm: DualModel | PrimalModel) -> Bins:
    return replace(bins_for(svm), n_bins=N_BINS, intercept=None)


def plain_bins_for(svm: DualModel | PrimalModel) -> Bins:
    """Return bins that know only the value of a row far from all others."""
    n_classes = len(svm.classes)
    if isinstance(svm, PrimalModel):
        return Bins.fine(n_classes, False, codes_and_values(svm.coef[-1:])[1][0])
    if n_classes == 2:
        return Bins.fine(n_classes, False, svm.intercept[1, :1])
    return Bins.fine(n_classes, True, svm.intercept.sum(axis=1))


@dataclass(frozen=True)
class ClassScorer(Scorer):
    classes: Array
    grid: Bins
    sigmoids: Array | None = None
    names_labels: bool = False  # even those that the model lacks; masks rule that out

    @property
    def spec(self) -> Spec:
        n_classes = len(self.classes)
        spec: dict[str, Counts | Keyed] = {
            "confusion": Counts((n_classes + 1, n_classes))
        }
        if self.names_labels:
            parse = partial(Confusion.from_message, classes=self.classes)
            spec = {"named": Keyed(parse, Confusion.total)}
        spec |= {"ranks": self.grid.kind, "lacking": Counts(())}
        if self.sigmoids is not None:
            spec["losses"] = Reals((2, 2), is_signed=False)
            spec["groups"] = Reals((self.grid.n_columns, 3, N_GROUPS), is_signed=False)
        return spec

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        n_classes, codes = len(self.classes), rows.y.codes_in(self.classes)
        if self.names_labels:
            named = Confusion.of(rows.y, Labels(rows.predicted, self.classes))
            sums = nest("named", named.to_message())
        else:
            sums = compose(confusion=np.zeros((n_classes + 1, n_classes), np.int64))
            np.add.at(
                sums["confusion"],
                (codes, rows.predicted),
                rows.multiplicity.astype(int),
            )
        n_lacking += 0 if has_curves else int(rows.multiplicity.sum())
        is_kept = (codes >= 0) & has_curves
        rows, codes = rows[is_kept], codes[is_kept]
        sums |= compose(
            ranks=self.grid.count(rows.values, codes, rows.multiplicity),
            lacking=n_lacking,
        )
        if self.sigmoids is None:
            return sums
        logs = log_probabilities(self.sigmoids, rows.values)
        truth = codes[:, None] == np.arange(n_classes)
        chances, own = (it[:, -self.grid.n_columns :] for it in (np.exp(logs), truth))
        # scikit-learn's log loss stops at the smallest step of a float.
        losses = ((chances - own) ** 2).sum(axis=1), np.minimum(-logs[truth], 36.04365)
        groups = np.minimum(chances * N_GROUPS, N_GROUPS - 1).astype(np.int64)
        return sums | compose(
            losses=[
                [rows.multiplicity @ it, rows.multiplicity @ it**2] for it in losses
            ],
            groups=np.array(
                [
                    [
                        np.bincount(at, rows.multiplicity * it, N_GROUPS)
                        for it in (1, p, hits)
                    ]
                    for at, p, hits in zip(groups.T, chances.T, own.T, strict=True)
                ],
                np.float64,
            ),
        )

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        """`positive` is a class's place. By default it is the second of two classes,
        while several count alike."""
        positive = 1 if positive is None and len(self.classes) == 2 else positive
        confusion, counts, labels = self._confusion(total)
        result = Scores(n_rows=int(counts.sum()))
        if not result.n_rows:
            return result
        result.metrics, result.loss = confusion.scores(), confusion.error_rate
        if result.metrics["cohen_kappa"] is None:
            result.leave_out("all rows have one class, and are given it", "cohen_kappa")
        result.confusion = {"labels": labels, "counts": confusion.counts.tolist()}
        result.n_lacking = int(total["lacking"])
        result.enter_share("accuracy", 1 - result.loss, result.n_rows)
        sizes = confusion.counts.sum(axis=1)
        _enter_shares(result, "balanced_accuracy", confusion.counts.diagonal(), sizes)
        if n_unknown := int(counts[-1].sum()):
            reason = f"{n_unknown:,} row(s) have a class that the model lacks"
            result.leave_out(reason, *AREAS, *SHARES, *(LOSSES * ("losses" in total)))
            return result
        codes = list(range(len(self.classes))) if positive is None else [positive]
        rankings = {code: self.grid.ranking(total["ranks"], code) for code in codes}
        rankings = {code: it for code, it in rankings.items() if it.has_both}
        if total["ranks"].size:
            enter_areas(
                result,
                list(rankings.values()),
                len(codes) == 1 and len(self.classes) > 2,
            )
        else:
            result.leave_out(NOT_ALLOWED, *AREAS)
        self._enter_rates(result, counts[:-1], codes)
        if "losses" in total and (n_rows := total["groups"][0, 0].sum()):
            for name, (loss, squares) in zip(LOSSES, total["losses"], strict=True):
                result.enter_mean(name, loss, squares, n_rows)
        elif "losses" in total:
            result.leave_out(NOT_ALLOWED, *LOSSES)
        result.curves = curves_of(
            self.classes, self.grid, rankings, self.sigmoids, total
        )
        return result

    def _confusion(
        self, total: Mapping[str, Any]
    ) -> tuple[Confusion, Array, list[Any]]:
        """Also return counts over the model's classes, with one row for all others."""
        n_classes = len(self.classes)
        if not self.names_labels:
            counts, labels = total["confusion"], self.classes.tolist()
            labels += ["other"] * bool(counts[-1].any())
            square = np.pad(counts, [(0, 0), (0, 1)])[: len(labels), : len(labels)]
            return Confusion(np.arange(len(labels)), square), counts, labels
        named: Confusion = total["named"]
        places = Labels.of(named.labels).codes_in(self.classes)
        counts = np.zeros((n_classes + 1, n_classes + 1), np.int64)
        np.add.at(counts, np.ix_(places, places), named.counts)
        return named, counts[:, :-1], named.labels.tolist()

    def _enter_rates(self, result: Scores, counts: Array, codes: list[int]) -> None:
        hits, sizes = counts.diagonal(), counts.sum(axis=1)
        others = counts.sum() - sizes
        rejected = others - counts.sum(axis=0) + hits
        for name, good, rows, lack in (
            ("sensitivity", hits, sizes, "no row is"),
            ("specificity", rejected, others, "every row is"),
        ):
            if rows[codes].any():
                _enter_shares(result, name, good[codes], rows[codes])
            else:
                result.leave_out(f"{lack} of the positive class", name)


NOT_ALLOWED = "no site's policy lets histograms of its scores out; they need allow_sums"


def _enter_shares(result: Scores, name: str, hits: Array, sizes: Array) -> None:
    """Enter the mean of some classes' shares, as one share of as much variance."""
    hits, sizes = hits[sizes > 0], sizes[sizes > 0]
    mean, padded = np.mean(hits / sizes), (hits + 0.5) / (sizes + 1)
    variance = (padded * (1 - padded) / sizes).sum() / len(sizes) ** 2
    result.enter_share(
        name, float(mean), padded.mean() * (1 - padded.mean()) / variance
    )


def enter_areas(
    result: Scores, rankings: Sequence[Ranking], is_one_of_many: bool = False
) -> None:
    if not rankings:
        reason = "the rows are all of one class"
        if is_one_of_many:
            reason = "the rows are all of the positive class, or none is"
        if result.n_lacking:
            reason = f"{reason}, once the sites have withheld {result.n_lacking:,}"
        result.leave_out(reason, *AREAS)
        return
    result.metrics["roc_auc"] = float(np.mean([it.roc_auc()[0] for it in rankings]))
    result.intervals["roc_auc"] = auc_interval(rankings)
    precisions = np.array([it.average_precision() for it in rankings])
    n_positive = np.array([it.positives.sum() for it in rankings])
    # Each counts as a share of its positives. Smoothing keeps the variance above 0.
    smoothed = (precisions * n_positive + 0.5) / (n_positive + 1)
    variances = smoothed * (1 - smoothed) / n_positive
    variance = share_in_mean(len(rankings)) * variances.sum()
    n_effective = smoothed.mean() * (1 - smoothed.mean()) / variance
    result.enter_share("average_precision", precisions.mean(), n_effective)
