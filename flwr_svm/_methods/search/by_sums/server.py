"""The server half: one L-BFGS search for each trial, all in the same messages."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...._protocol.layout import Counts, Layout, Reals
from ...._protocol.message import Message, compose, nest, section
from ...._svm.expansion import orthonormal_basis
from ...._svm.params import Params
from ...._utils.typing import Array
from ...base import Federation, Replies
from ...options import Options
from ...sums.lbfgs import LBFGS
from ...sums.scaling import gradient_bound, standardised, term_size
from ...sums.sizing import exposure_notes
from ...sums.stand_ins import blind_stand_ins
from ..base import Search
from .site import count_frequencies, draw_frequencies, terms_for

# The squared hinge gradients harder than the hinge. With C divided by this, scores came
# closest to those of `SVC` on eight data sets.
SQUARED_HINGE_FACTOR = 4
PRECONDITIONER_ROWS, PRECONDITIONER_RANK = 256, 32
TOLERANCE, ACTIVE_SHARE = 1e-3, 0.2
MAX_COLUMNS = 4096  # trials times classes; a message then stays under 70 MB


@dataclass
class _Trial:
    candidate: int
    fold: int
    C: float
    gamma: float
    search: LBFGS
    counts: Array  # of its fold, at the best point so far


class SearchBySums(Search):
    """Trials that differ only in C share their evaluations: the loss is the same."""

    privacy = "Tuning sends sums over rows and confusion counts, but no rows."

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        self.setup_request = compose(moments="features")
        if params.nu is not None or params.kernel not in ("rbf", "linear"):
            given = "NuSVC" if params.nu is not None else f"kernel={params.kernel!r}"
            raise ValueError(
                f"{given} can be tuned only by the search 'exact', which sends most "
                "rows. To allow that, use Tuning(method='exact'), --tune-method exact "
                "or tune-method='exact'."
            )
        self._is_for_sums = options.method == "sums"
        self._trials: list[_Trial] = []
        self._asked: list[list[_Trial]] = []  # one list for each gamma
        self._heard: set[str] = set()
        self._numbers_sent: Counter[str] = Counter()
        self._n_features = 0
        self._unscored: list[object] = []

    def start(self) -> None:
        """Begin, even after `restore`: trials are large to save, and cost no rows."""
        census, preprocessor = self.sites.total, self.sites.preprocessor
        # The search must see the features as the winner will.
        scaling, scaled = standardised(census, preprocessor, self._is_for_sums)
        self._list_candidates(scaled if self._is_for_sums else census)
        n_classes, cv = len(census.classes), self.tuning.cv
        if (n_columns := len(self._cells) * cv * n_classes) > MAX_COLUMNS:
            raise ValueError(
                f"Candidates times folds times classes make {n_columns:,}, but the "
                f"limit is {MAX_COLUMNS:,}. Use a coarser grid, or fewer folds."
            )
        self._n_features = census.n_features
        self._term_size = term_size(scaled, self.params)
        draws = blind_stand_ins(scaled, 512).points
        landmarks = draws[: 512 * (self.params.kernel == "rbf")]
        self._space = scaling.to_message() | compose(
            params=self.params.to_json(),
            class_weights=self.params.class_weights(census.classes, census.counts),
        )
        if self._is_for_sums:
            self._space |= compose(landmarks=landmarks) if len(landmarks) else {}
        elif self.params.kernel == "rbf":
            self._space |= compose(frequencies=draw_frequencies(census.n_features))

        self._weight = self._space["class_weights"].max() * census.n_rows
        n_training = self._space["class_weights"] @ census.counts * (cv - 1) / cv
        self._bases: dict[float, Array | None] = {}
        spectra, sample = {}, draws[:PRECONDITIONER_ROWS]
        for gamma in {cell.get("gamma", 1.0) for cell in self._cells}:
            n_frequencies = count_frequencies(sample, replace(self.params, gamma=gamma))
            terms = terms_for(self._space, gamma, 2 * n_frequencies + 1)(sample)
            basis = None
            if "landmarks" in self._space:
                basis = orthonormal_basis(replace(self.params, gamma=gamma), landmarks)
            self._bases[gamma] = basis
            spectra[gamma] = _spectrum(terms if basis is None else terms @ basis)
        for index, cell in enumerate(self._cells):
            C = cell["C"] / (1 if self._is_for_sums else SQUARED_HINGE_FACTOR)
            values, vectors = spectra[gamma := cell.get("gamma", 1.0)]
            curvature = (n_classes - 1) * (1 + ACTIVE_SHARE * C * n_training * values)
            for fold in range(cv):
                search = LBFGS(
                    np.zeros((len(vectors), n_classes)),
                    partial(_precondition, curvature, vectors),
                )
                counts = np.zeros((n_classes, n_classes), np.int64)
                self._trials.append(_Trial(index, fold, C, gamma, search, counts))
        self._choose_trials()

    def request(self, site: str) -> Message:
        return self._fold_request(site) | self._space | self._points

    def layout(self) -> Layout:
        layout: dict[str, Counts] = {}
        for index, trials in enumerate(self._asked):
            W = np.array([trial.search.trial for trial in trials])
            bound = gradient_bound(W, self._weight, self._term_size)
            layout |= {
                f"{index}.losses": Reals((len(trials),), is_signed=False),
                f"{index}.gradients": Reals(self._points[f"{index}.coef"].shape, bound),
                f"{index}.counts": Counts((len(trials), *trials[0].counts.shape)),
            }
        return layout

    def _notes(self) -> list[str]:
        notes = super()._notes() + exposure_notes(
            self.sites.censuses, self._n_features, self._numbers_sent, " in tuning"
        )
        return notes + self._rare_class_notes()

    def state(self) -> Message:
        return super().state() | compose(
            sites=list(self._numbers_sent),
            numbers_sent=list(self._numbers_sent.values()),
            n_features=self._n_features,
            unscored=self._unscored,
        )

    def restore(self, state: Message) -> None:
        super().restore(state)
        sites, counts = state["sites"].tolist(), state["numbers_sent"].tolist()
        self._numbers_sent = Counter(dict(zip(sites, counts, strict=True)))
        self._n_features = int(state["n_features"])
        self._unscored = state["unscored"].tolist()

    def _learn(self, replies: Replies) -> bool:
        if set(replies.sites) != self._heard:
            self._heard = set(replies.sites)
            for trial in self._trials:
                trial.search.forget_value()
        for index, trials in enumerate(self._asked):
            sums = section(dict(replies.sums), str(index))
            self._numbers_sent.update(
                dict.fromkeys(replies.sites, sums["gradients"].size)
            )
            self._step(trials, **sums)
        counts = np.array([trial.counts for trial in self._trials])
        counts = counts.reshape(len(self._cells), -1, *counts.shape[1:])
        if np.isnan(self._scores).all():
            self._check_classes(counts[0].sum(axis=2))
        self._rank(counts.sum(axis=1))
        self._choose_trials()
        return not self._asked

    def _step(
        self, trials: list[_Trial], losses: Array, gradients: Array, counts: Array
    ) -> None:
        """Tell each trial its own result, and then a better one from another C."""
        gradients = np.concatenate(
            [gradients, -gradients.sum(axis=2, keepdims=True)], axis=2
        )
        if (basis := self._bases[trials[0].gamma]) is not None:
            gradients = basis.T @ gradients
        points = [trial.search.trial for trial in trials]
        sizes = np.array([np.vdot(W, W) / 2 for W in points])
        folds = np.array([trial.fold for trial in trials])
        for own, trial in enumerate(trials):
            values = np.where(folds == trial.fold, sizes + trial.C * losses, np.inf)
            for at in (own, int(values.argmin())):
                if trial.search.trial is points[at] or values[at] < trial.search.value:
                    trial.search.trial = points[at]
                    trial.search.tell(values[at], points[at] + trial.C * gradients[at])
                    if trial.search.best is points[at]:
                        trial.counts = counts[at]

    def _check_classes(self, sizes: Array) -> None:
        """A class in one fold alone is never trained on when it is validated."""
        self._unscored = self._classes[np.count_nonzero(sizes, axis=0) < 2].tolist()
        for note in self._rare_class_notes():
            if len(self._classes) - len(self._unscored) < 2:
                raise ValueError(note)
            warnings.warn(note, stacklevel=2)

    def _rare_class_notes(self) -> list[str]:
        note = (
            f"The classes {self._unscored} are too rare for the search by sums to "
            "score, as it needs min_class_rows rows of one site in each of two folds. "
            "Use the search 'exact', or train without tuning."
        )
        return [note] if self._unscored else []

    def _choose_trials(self) -> None:
        groups: dict[float, list[_Trial]] = {}
        for trial in self._trials:
            is_open = trial.search.expected_gain > TOLERANCE
            if is_open and not self._pruned_in[trial.candidate]:
                groups.setdefault(trial.gamma, []).append(trial)
        self._asked, self._points = list(groups.values()), compose(gammas=list(groups))
        for index, (gamma, trials) in enumerate(groups.items()):
            coef = np.array([trial.search.trial for trial in trials])
            if (basis := self._bases[gamma]) is not None:
                coef = basis @ coef
            # Only differences between scores matter, so one class need not travel.
            points = compose(
                coef=coef[..., :-1] - coef[..., -1:], folds=[it.fold for it in trials]
            )
            self._points |= nest(str(index), points)


def _spectrum(terms: Array) -> tuple[Array, Array]:
    """Return the leading eigenvalues and eigenvectors of the terms' mean square."""
    terms = terms.astype(np.float64)
    values, mixes = np.linalg.eigh(terms @ terms.T)
    kept = np.flatnonzero(values > 1e-12 * values[-1])[-PRECONDITIONER_RANK:]
    return values[kept] / len(terms), terms.T @ mixes[:, kept] / np.sqrt(values[kept])


def _precondition(curvature: Array, vectors: Array, gradient: Array) -> Array:
    """Divide by the curvature along each vector, and by the least of it elsewhere."""
    excess = (1 - curvature[0] / curvature)[:, None] * (vectors.T @ gradient)
    return np.asarray((gradient - vectors @ excess) / curvature[0])
