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
from .curves import N_GROUPS, classifier_curves
from .intervals import auc_interval, effective_sample_size, share_in_mean
from .reliability import INTERCEPT, SLOPE, enter_calibration, predicted_logits

# The scores that come from histograms, from counts, and from probabilities.
AREAS = ("roc_auc", "average_precision")
SHARES = ("sensitivity", "specificity")
LOSSES = ("brier", "log_loss")

NOT_ALLOWED = "no site's policy lets histograms of its scores out; they need allow_sums"
# -log(eps) of float64: scikit-learn's `log_loss` clips probabilities at eps.
_MAX_LOG_LOSS = 36.04365
_COARSE_BINS = 4096


def plain_bins_for(svm: DualModel | PrimalModel) -> Bins:
    """Return fine bins that depend only on the model's intercept."""
    n_classes = len(svm.classes)
    if isinstance(svm, PrimalModel):
        _, values = codes_and_values(svm.coef[-1:])
        return Bins.fine(n_classes, are_votes=False, intercept=values[0])
    if n_classes == 2:
        return Bins.fine(n_classes, are_votes=False, intercept=svm.intercept[1, :1])
    return Bins.fine(n_classes, are_votes=True, intercept=svm.intercept.sum(axis=1))


def bins_for(svm: DualModel | PrimalModel) -> Bins:
    """Return fine bins that follow the model's values, however little those vary."""
    return plain_bins_for(svm).around(svm.typical_values())


def calibration_bins_for(svm: DualModel | PrimalModel) -> Bins:
    """Return the coarser bins to whose centres the sigmoids are fitted."""
    return replace(bins_for(svm), n_bins=N_BINS, intercept=None)


@dataclass(frozen=True)
class ClassScorer(Scorer):
    """Scores a classifier.

    Its sums are a confusion matrix; "ranks", the histograms of decision values; and
    "lacking", the number of rows that are in no histogram. With sigmoids there are also
    "losses" and "groups"; see `_probability_sums`.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The model's labels.
    bins : Bins
        The bins of the histograms.
    sigmoids : ndarray of shape (n_columns, 2) or None
        The model's calibration.
    names_labels : bool
        If True the matrix is "named": it has the site's own labels, even those that the
        model lacks, and so cannot be masked. If False it is "confusion", of shape
        (n_classes + 1, n_classes), whose last row counts all such labels.
    """

    classes: Array
    bins: Bins
    sigmoids: Array | None = None
    names_labels: bool = False

    @property
    def spec(self) -> Spec:
        n_classes = len(self.classes)
        spec: dict[str, Counts | Keyed] = {}
        if self.names_labels:
            parse = partial(Confusion.from_message, classes=self.classes)
            spec["named"] = Keyed(parse, Confusion.total)
        else:
            spec["confusion"] = Counts((n_classes + 1, n_classes))
        spec["ranks"] = self.bins.kind
        spec["lacking"] = Counts(())
        if self.sigmoids is not None:
            spec["losses"] = Reals((len(LOSSES), 2), is_signed=False)
            spec["groups"] = Reals((self.bins.n_columns, 3, N_GROUPS), is_signed=False)
        return spec

    def coarse(self) -> "ClassScorer":
        n_bins = min(self.bins.n_bins, _COARSE_BINS)
        return replace(self, bins=replace(self.bins, n_bins=n_bins))

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        codes = rows.y.codes_in(self.classes)
        sums = self._confusion_sums(rows, codes)
        if not has_curves:
            n_lacking += int(rows.multiplicity.sum())
        is_ranked = (codes >= 0) & has_curves
        rows = rows[is_ranked]
        codes = codes[is_ranked]
        ranks = self.bins.count(rows.values, codes, rows.multiplicity)
        sums |= compose(ranks=ranks, lacking=n_lacking)
        if self.sigmoids is not None:
            sums |= _probability_sums(self.sigmoids, rows, codes)
        return sums

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        confusion, labels, counts = self._read_confusion(total)
        scores = Scores(n_rows=round(counts.sum()))
        if not scores.n_rows:
            return scores
        scores.n_lacking = int(total["lacking"])
        _enter_confusion(scores, confusion, labels)
        has_losses = "losses" in total
        n_unknown = int(counts[-1].sum())
        if n_unknown:
            reason = f"{n_unknown:,} row(s) have a class that the model lacks"
            scores.leave_out(reason, *AREAS, *SHARES)
            if has_losses:
                scores.leave_out(reason, *LOSSES)
            return scores

        codes = positive_codes(positive, len(self.classes))
        rankings = self._rankings(total["ranks"], codes)
        if total["ranks"].size:
            is_one_of_many = len(codes) == 1 and len(self.classes) > 2
            enter_areas(scores, list(rankings.values()), is_one_of_many)
        else:
            scores.leave_out(NOT_ALLOWED, *AREAS)
        _enter_rates(scores, counts[:-1], codes)
        if has_losses:
            _enter_losses(scores, total["losses"], n_rows=total["groups"][0, 0].sum())
        scores.curves = classifier_curves(
            self.classes, self.bins, rankings, self.sigmoids, total
        )
        return scores

    def evaluate_unseen(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        """Add the calibration slope and intercept, for two classes with probabilities.

        On the rows to which the sigmoid was fitted, they would always be 1 and 0.
        """
        scores = self.evaluate(total, positive)
        if self.sigmoids is None or len(self.classes) != 2 or not scores.n_rows:
            return scores
        if "roc_auc" in scores.undefined:  # They need the same histograms.
            scores.leave_out(scores.undefined["roc_auc"], SLOPE, INTERCEPT)
            return scores
        (code,) = positive_codes(positive, n_classes=2)
        ranking = self.bins.ranking(total["ranks"], code)
        logits = predicted_logits(self.bins, ranking, code, self.sigmoids[0])
        enter_calibration(scores, ranking, logits)
        return scores

    def _confusion_sums(self, rows: Predictions, codes: Array) -> Message:
        """Return the confusion matrix. An unknown label's code is -1, the last row."""
        if self.names_labels:
            confusion = Confusion.of(rows.y, Labels(rows.predicted, self.classes))
            return nest("named", confusion.to_message())
        n_classes = len(self.classes)
        counts = np.zeros((n_classes + 1, n_classes), np.int64)
        np.add.at(counts, (codes, rows.predicted), rows.multiplicity.astype(np.int64))
        return compose(confusion=counts)

    def _read_confusion(
        self, total: Mapping[str, Any]
    ) -> tuple[Confusion, list[Any], Array]:
        """Return the square matrix, its labels, and counts shaped as "confusion"."""
        if self.names_labels:
            named: Confusion = total["named"]
            codes = Labels.of(named.labels).codes_in(self.classes)
            size = len(self.classes) + 1
            counts = np.zeros((size, size), np.int64)
            np.add.at(counts, np.ix_(codes, codes), named.counts)
            return named, named.labels.tolist(), counts[:, :-1]

        counts = total["confusion"]
        labels = self.classes.tolist()
        if counts[-1].any():
            labels.append("other")
            square = np.pad(counts, [(0, 0), (0, 1)])
        else:
            square = counts[:-1]
        return Confusion(np.arange(len(labels)), square), labels, counts

    def _rankings(self, ranks: Array, codes: list[int]) -> dict[int, Ranking]:
        """Rank each of these classes that has both positive and negative rows."""
        rankings = {code: self.bins.ranking(ranks, code) for code in codes}
        return {code: ranking for code, ranking in rankings.items() if ranking.has_both}


def positive_codes(positive: int | None, n_classes: int) -> list[int]:
    """Return the classes over which one-against-the-rest scores are averaged."""
    if positive is not None:
        return [positive]
    if n_classes == 2:
        return [1]
    return list(range(n_classes))


def enter_areas(
    scores: Scores, rankings: Sequence[Ranking], is_one_of_many: bool = False
) -> None:
    """Record the ROC AUC and the average precision, as means over some classes.

    Parameters
    ----------
    scores : Scores
        Where to record them.
    rankings : sequence of Ranking
        Each has both positive and negative rows. With none, the scores are undefined.
    is_one_of_many : bool, default=False
        Whether one of three or more classes is the positive one. It only words the
        reason for undefined scores.
    """
    if not rankings:
        reason = "the rows are all of one class"
        if is_one_of_many:
            reason = "the rows are all of the positive class, or none is"
        if scores.n_lacking:
            reason = f"{reason}, once the sites have withheld {scores.n_lacking:,}"
        scores.leave_out(reason, *AREAS)
        return
    areas = [ranking.roc_auc()[0] for ranking in rankings]
    scores.metrics["roc_auc"] = float(np.mean(areas))
    scores.intervals["roc_auc"] = auc_interval(rankings)

    # For its interval, an average precision counts as a proportion of the positives.
    precisions = np.array([ranking.average_precision() for ranking in rankings])
    n_positive = np.array([ranking.positives.sum() for ranking in rankings])
    n_effective = effective_sample_size(
        precisions * n_positive, n_positive, share_in_mean(len(rankings))
    )
    scores.enter_share("average_precision", precisions.mean(), n_effective)


def _probability_sums(sigmoids: Array, rows: Predictions, codes: Array) -> Message:
    """Return the sums that score probabilities.

    "losses" holds the sum and the sum of squares of each of `LOSSES`. "groups" holds,
    for each column and each group of similar probability, the number of rows, the sum
    of their probabilities, and the number that are of the column's class.
    """
    n_columns = len(sigmoids)
    multiplicity = rows.multiplicity
    log_proba = log_probabilities(sigmoids, rows.values)
    one_hot = codes[:, None] == np.arange(log_proba.shape[1])
    log_loss = np.minimum(-log_proba[one_hot], _MAX_LOG_LOSS)
    # Of two classes, only the second counts from here on.
    proba = np.exp(log_proba)[:, -n_columns:]
    is_positive = one_hot[:, -n_columns:]
    brier = ((proba - is_positive) ** 2).sum(axis=1)
    losses = [
        [multiplicity @ loss, multiplicity @ loss**2] for loss in (brier, log_loss)
    ]

    groups = np.minimum(proba * N_GROUPS, N_GROUPS - 1).astype(np.int64)
    group_sums = np.empty((n_columns, 3, N_GROUPS))
    for column in range(n_columns):
        group_sums[column] = [
            np.bincount(groups[:, column], multiplicity * term, N_GROUPS)
            for term in (1, proba[:, column], is_positive[:, column])
        ]
    return compose(losses=losses, groups=group_sums)


def _enter_confusion(scores: Scores, confusion: Confusion, labels: list[Any]) -> None:
    """Record the confusion matrix, and the scores that need no positive class."""
    scores.confusion = {"labels": labels, "counts": confusion.counts.tolist()}
    scores.metrics = confusion.scores()
    scores.loss = confusion.error_rate
    if scores.metrics["cohen_kappa"] is None:
        scores.leave_out("all rows have one class, and are given it", "cohen_kappa")
    scores.enter_share("accuracy", 1 - scores.loss, scores.n_rows)
    recall, n_effective = _macro_average(
        confusion.counts.diagonal(), confusion.counts.sum(axis=1)
    )
    scores.enter_share("balanced_accuracy", recall, n_effective)


def _enter_rates(scores: Scores, counts: Array, codes: list[int]) -> None:
    """Record sensitivity and specificity, as means over the classes in `codes`."""
    tp = counts.diagonal()[codes]
    fp = counts.sum(axis=0)[codes] - tp
    n_positive = counts.sum(axis=1)[codes]
    n_negative = counts.sum() - n_positive
    if n_positive.any():
        scores.enter_share("sensitivity", *_macro_average(tp, n_positive))
    else:
        scores.leave_out("no row is of the positive class", "sensitivity")
    if n_negative.any():
        scores.enter_share("specificity", *_macro_average(n_negative - fp, n_negative))
    else:
        scores.leave_out("every row is of the positive class", "specificity")


def _enter_losses(scores: Scores, losses: Array, n_rows: float) -> None:
    """Record the Brier score and the log loss, from their sums over `n_rows` rows."""
    if not n_rows:
        scores.leave_out(NOT_ALLOWED, *LOSSES)
        return
    for name, (total, squares) in zip(LOSSES, losses, strict=True):
        scores.enter_mean(name, total, squares, n_rows)


def _macro_average(n_correct: Array, support: Array) -> tuple[float, float]:
    """Return the mean of per-class rates, and its effective sample size."""
    n_correct = n_correct[support > 0]
    support = support[support > 0]
    n_effective = effective_sample_size(n_correct, support, 1 / len(support) ** 2)
    return float(np.mean(n_correct / support)), n_effective
