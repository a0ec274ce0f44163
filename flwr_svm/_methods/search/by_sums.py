"""The search that sends no rows: each trial is fitted from sums, as in "sums".

Landmarks cannot follow a sharp kernel, so they would underrate a large gamma. Unless
"sums" itself is to train the winner, the kernel is made of random Fourier features.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from ..._data.census import Census
from ..._data.preprocessor import Preprocessor
from ..._protocol.message import (
    FLOATS,
    Message,
    compose,
    nest,
    section,
    take,
    take_counts,
)
from ..._svm.expansion import orthonormal_basis
from ..._svm.params import Params
from ..._svm.rows import Rows
from ..._utils.labels import Labels
from ..._utils.typing import Array
from ..base import Answer, Options, Sends
from ..lbfgs import LBFGS
from ..sums import ACTIVE_SHARE, check_sums, exposure_notes, made_up_rows, standardised
from .base import Search, make_folds
from .grid import Tuning
from .trial_sums import count_frequencies, draw_frequencies, terms_for, trial_sums

# The squared hinge pulls harder than the hinge. With C divided by this, scores came
# closest to those of `SVC` on eight data sets.
SQUARED_HINGE_FACTOR = 4
PRECONDITIONER_ROWS, PRECONDITIONER_RANK = 256, 32
TOLERANCE = 1e-3
MAX_COLUMNS = 4096  # trials times classes; a message then stays under 70 MB


_Sums: TypeAlias = tuple[Array, Array, Array]  # by trial: loss, pull, confusion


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

    sends = Sends.SUMS
    moments = "features"

    def __init__(
        self,
        params: Params,
        sites: Mapping[str, Census],
        tuning: Tuning,
        final: str,
        options: Options,
    ) -> None:
        super().__init__(params, sites, tuning, final, options)
        if params.nu is not None or params.kernel not in ("rbf", "linear"):
            given = "NuSVC" if params.nu is not None else f"kernel={params.kernel!r}"
            raise ValueError(
                f"{given} can be tuned only by the search 'exact', which sends most "
                "rows. To allow that, use Tuning(method='exact'), --tune-method exact "
                "or tune-method='exact'."
            )
        self._is_for_sums = final == "sums"
        self._trials: list[_Trial] = []
        self._asked: list[list[_Trial]] = []  # one list for each gamma
        self._heard: set[str] = set()
        self._numbers_sent: dict[str, int] = {}
        self._n_features = 0
        self._unscored: list[object] = []

    def start(self, preprocessor: Preprocessor | None) -> Census:
        census = Census.total(self.sites.values())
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
        draws, landmarks = made_up_rows(census, scaling, self.params)
        self._space = scaling.to_message() | compose(
            params=self.params.to_json(),
            class_weights=self.params.class_weights(census.classes, census.counts),
        )
        if self._is_for_sums:
            self._space |= compose(landmarks=landmarks) if len(landmarks) else {}
        elif self.params.kernel == "rbf":
            self._space |= compose(frequencies=draw_frequencies(census.n_features))

        n_training = self._space["class_weights"] @ census.counts * (cv - 1) / cv
        self._bases: dict[float, Array | None] = {}
        spectra, sample = {}, scaling(draws[:PRECONDITIONER_ROWS])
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
        return census

    def resume(self, preprocessor: Preprocessor | None) -> None:
        """The trials are too large to save each round, and cost no rows to repeat."""
        self.start(preprocessor)

    def request(self, site: str) -> Message:
        return self._fold_request(site) | self._space | self._points

    def read(self, site: str, reply: Message) -> list[_Sums]:
        sums, n_classes = [], len(self._classes)
        for index, trials in enumerate(self._asked):
            part = section(reply, str(index))
            losses = take(part, "losses", FLOATS, len(trials))
            pulls = take(part, "pulls", FLOATS, *self._points[f"{index}.coef"].shape)
            self._numbers_sent[site] = self._numbers_sent.get(site, 0) + pulls.size
            check_sums(losses, pulls)
            counts = take_counts(part, "counts", len(trials), n_classes, n_classes)
            sums.append((losses, pulls, counts))
        return sums

    def privacy(self) -> str:
        return "Tuning sends sums over rows and confusion counts, but no rows."

    def notes(self) -> list[str]:
        notes = super().notes() + exposure_notes(
            self.sites, self._n_features, self._numbers_sent, " in tuning"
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
        self._numbers_sent = dict(zip(sites, counts, strict=True))
        self._n_features = int(state["n_features"])
        self._unscored = state["unscored"].tolist()

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        least = int(take_counts(request, "min_class_rows", least=1))
        codes, folds = make_folds(rows, request, least)
        is_known, reply = codes >= 0, compose()
        coded = Rows(rows.X, Labels(codes, request["classes"]), rows.weights)
        if not is_known.all():
            coded, folds = coded[is_known], folds[is_known]
        for index, gamma in enumerate(take(request, "gammas", FLOATS, None)):
            points = section(request, str(index))
            reply |= nest(str(index), trial_sums(coded, folds, request, points, gamma))
        return Answer(extra=reply)

    def _learn(self, uploads: Mapping[str, list[_Sums]]) -> bool:
        if set(uploads) != self._heard:
            self._heard = set(uploads)
            for trial in self._trials:
                trial.search.forget_value()
        for trials, *parts in zip(self._asked, *uploads.values(), strict=True):
            self._step(trials, *(reduce(np.add, it) for it in zip(*parts, strict=True)))
        counts = np.array([trial.counts for trial in self._trials])
        counts = counts.reshape(len(self._cells), -1, *counts.shape[1:])
        if np.isnan(self._scores).all():
            self._check_classes(counts[0].sum(axis=2))
        self._rank(counts.sum(axis=1))
        self._choose_trials()
        return not self._asked

    def _step(
        self, trials: list[_Trial], losses: Array, pulls: Array, counts: Array
    ) -> None:
        """Tell each trial its own result, and then a better one from another C."""
        pulls = np.concatenate([pulls, -pulls.sum(axis=2, keepdims=True)], axis=2)
        if (basis := self._bases[trials[0].gamma]) is not None:
            pulls = basis.T @ pulls
        points = [trial.search.trial for trial in trials]
        sizes = np.array([np.vdot(W, W) / 2 for W in points])
        folds = np.array([trial.fold for trial in trials])
        for own, trial in enumerate(trials):
            values = np.where(folds == trial.fold, sizes + trial.C * losses, np.inf)
            for at in (own, int(values.argmin())):
                if trial.search.trial is points[at] or values[at] < trial.search.value:
                    trial.search.trial = points[at]
                    trial.search.tell(values[at], points[at] - 2 * trial.C * pulls[at])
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
