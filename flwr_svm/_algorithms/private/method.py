"""The program of "private". All that it does is post-processing of noised sums."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from ..._config.options import Options
from ..._config.privacy import (
    PYTHON_EXAMPLE,
    Privacy,
    listed_classes,
    public_bounds,
    public_columns,
)
from ..._federation.program import (
    BudgetSpentError,
    OutOfRoundsError,
    Program,
    federated_sum,
)
from ..._federation.query import Sends
from ..._metrics.bins import Bins
from ..._metrics.calibration import fit_sigmoid
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import Floats
from ..._svm.params import Params
from ..._svm.primal import PrimalModel, Scaling, check_params, orthonormal_basis
from ..._utils.typing import Array
from ..base import Method, Outcome, Progress, Run
from .arithmetic import unfold_triangle
from .bounds import MissedBoundsError, missed_features
from .queries import (
    N_BINS,
    Cancellation,
    NoisyCentre,
    NoisyGradient,
    NoisyGram,
    NoisyHistograms,
    NoisySpread,
    Projection,
)

# Every landmark adds noise, so small data get fewer: one for each unit of noise.
MIN_LANDMARKS = 64
MAX_LANDMARKS = 256
MIN_GRAM_SIZE = 96
MOMENTUM = 0.8
# Shares of the budget. The gradients divide what is left.
COUNTS_SHARE = 0.015
CENTRE_SHARE = 0.03
OUTSIDE_SHARE = 0.015
SPREAD_SHARE = 0.04
GRAM_SHARE = 0.10
CALIBRATION_SHARE = 0.08  # It takes the place of one gradient.
FIRST_SHARES = COUNTS_SHARE, CENTRE_SHARE, OUTSIDE_SHARE
N_PREPARING_STEPS = 3
# A class drowns below this many times the noise that the whole budget would add.
SMALL_CLASS = 50

Matrix = Annotated[Array, Floats(None, None)]


@dataclass
class PrivateState:
    """What the steps have learnt. Each sets the first field that is still None.

    Attributes
    ----------
    scaling : Scaling
    class_weights : ndarray of shape (n_classes,) or None
    n_rows, total_weight : float
        Noisy estimates.
    projection : Projection or None
    gram_size : int
    velocity : ndarray of shape (n_features, n_classes) or None
    rate : float
        The length of a step.
    iterates : list of ndarray of shape (n_features, n_classes)
    sigmoids : ndarray or None
    notes : list of str
    missed : list of int
        The features whose bounds miss the data. With any, the run stops.
    """

    scaling: Scaling
    class_weights: Annotated[Array, Floats(None)] | None = None
    n_rows: float = 0.0
    total_weight: float = 0.0
    projection: Projection | None = None
    gram_size: int = 0
    velocity: Matrix | None = None
    rate: float = 0.0
    iterates: list[Matrix] = field(default_factory=list)
    sigmoids: Matrix | None = None
    notes: list[str] = field(default_factory=list)
    missed: list[int] = field(default_factory=list)


class Private(Method[PrivateState]):
    """Works from public facts alone: the sites describe nothing at set-up."""

    sends = Sends.NOISY_SUMS
    privacy = "Only clipped sums with noise leave the sites."
    max_rounds = 13
    stopping_rule = "the budget is spent"
    own_options = ("privacy",)

    def __init__(self, options: Options, params: Params) -> None:
        super().__init__(options, params)
        check_params(params, "private")
        facts = options.privacy
        if not isinstance(facts, Privacy):
            raise ValueError(
                "method='private' needs a budget and public facts, which are never "
                f"read from the data. Pass privacy={PYTHON_EXAMPLE}."
            )
        self._facts = facts
        self._params = params
        self._classes = listed_classes(facts.classes)
        params.check_class_weight(self._classes)
        n_other_steps = N_PREPARING_STEPS + int(options.probability)
        self._n_gradients = (options.max_rounds or 0) - n_other_steps
        if self._n_gradients < 1:
            raise ValueError(
                f"method='private' needs max_rounds of {n_other_steps + 1} or "
                f"more; got {options.max_rounds}."
            )
        others = sum(FIRST_SHARES) + SPREAD_SHARE + GRAM_SHARE
        if options.probability:
            others += CALIBRATION_SHARE
        self.gradient_share = (1 - others) / self._n_gradients
        self._columns = public_columns(facts)
        self.settings = {
            "epsilon": facts.epsilon,
            "delta": facts.delta,
            "classes": self._classes,
            "bounds": public_bounds(facts, 0) if self._columns else facts.bounds,
            "columns": self._columns and self._columns.to_json(),
            "max_rounds": options.max_rounds,
        }
        if options.probability:
            self.settings["probability"] = True

    def agree(self, run: Run) -> DataStatistics:
        if not run.sites.statistics:
            raise ValueError("No site is left.")
        run.sites.preprocessor = self._columns
        low, _ = self._bounds(run)
        no_rows = np.zeros(len(self._classes), np.int64)
        return DataStatistics(len(low), self._classes, no_rows)

    def start(self, run: Run) -> PrivateState:
        low, high = self._bounds(run)
        ones = np.ones(len(low))
        state = PrivateState(Scaling((low + high) / 2, (high - low) / 2, -ones, ones))
        if run.params.C != 1:
            state.notes.append(
                f"C={run.params.C} has no effect with method='private', where the "
                "noise and the few steps regularise."
            )
        return state

    def fit(self, run: Run, state: PrivateState) -> Program[Outcome]:
        run.progress = self._progress(state)
        if state.class_weights is None:
            yield from self._centre(state)
            run.progress = self._progress(state)
        if state.missed:
            yield from self._stop(state)
        if state.projection is None:
            yield from self._spread(state)
        if state.velocity is None:
            yield from self._whiten(state)
        while len(state.iterates) < self._n_gradients:
            yield from self._descend(state)
            run.progress = self._progress(state)
        if run.options.probability and state.sigmoids is None:
            yield from self._calibrate(state)
            run.progress = self._progress(state)
        return Outcome()

    def _bounds(self, run: Run) -> tuple[Array, Array]:
        width = max(site.n_features for site in run.sites.statistics.values())
        return public_bounds(self._facts, width)

    def _centre(self, state: PrivateState) -> Program[None]:
        """Check the bounds, centre the columns, and weigh the classes."""
        old = state.scaling
        replies = yield from federated_sum(
            NoisyCentre(self._classes, old), shares=FIRST_SHARES
        )
        noise = replies.noise
        counts = replies.totals["counts"]
        total = replies.totals["total"]
        state.n_rows = max(counts.sum(), 10 * noise)
        state.missed = missed_features(
            replies.totals["outside"], state.n_rows, noise / np.sqrt(OUTSIDE_SHARE)
        )
        deviation = noise * np.sqrt(len(total) / CENTRE_SHARE)
        mean = np.clip(_shrunk(total, deviation) / state.n_rows, -1, 1)
        state.scaling = Scaling(
            old.centre + old.scale * mean, old.scale, -1 - mean, 1 - mean
        )

        # Counts below the floor are mostly noise, and must not decide the weights.
        floored = np.maximum(counts, 100 * noise)
        weights = self._params.class_weights(self._classes, floored)
        state.class_weights = weights / weights.max()
        mean_weight = (state.class_weights @ floored) / floored.sum()
        state.total_weight = max(state.n_rows * mean_weight, 10 * noise)
        small = self._classes[counts < SMALL_CLASS * noise].tolist()
        if small:
            state.notes.append(
                f"The data are too small for this budget: the classes {small} seem to "
                f"have under {SMALL_CLASS * noise:,.0f} rows each, and may drown in "
                "the noise. Add rows, merge sites or classes, raise epsilon, or try "
                "the linear kernel."
            )

    def _stop(self, state: PrivateState) -> Program[None]:
        """Let the sites free the rest of the budget, and name the columns at fault."""
        with suppress(OutOfRoundsError, BudgetSpentError):
            yield from federated_sum(Cancellation(self._classes, state.scaling))
        names = [f"x{index}" for index in range(len(state.scaling.centre))]
        if self._columns:
            columns = self._columns.in_output_order
            names = [column.name for column in columns for _ in range(column.width)]
        raise MissedBoundsError.about([names[index] for index in state.missed])

    def _spread(self, state: PrivateState) -> Program[None]:
        """Scale the columns, and draw as many landmarks as the noise allows."""
        old = state.scaling
        replies = yield from federated_sum(
            NoisySpread(self._classes, old), shares=[SPREAD_SHARE]
        )
        noise = replies.noise
        n_columns = len(old.centre)
        deviation = noise * np.sqrt(n_columns / 4 / SPREAD_SHARE)
        spread = _shrunk(replies.totals["spread"], deviation) / state.n_rows + 0.5
        # A mean absolute deviation, padded by its noise so that it is never too small.
        padding = 1.25 * noise * np.sqrt(n_columns) / state.n_rows
        scale = 1.25 * np.minimum(1, np.maximum(spread, 0) + padding)
        low = np.maximum(old.low / scale, -3)
        high = np.minimum(old.high / scale, 3)
        state.scaling = Scaling(old.centre, old.scale * scale, low, high)

        params = self._params.resolved(n_columns, 1.0)
        n_landmarks = 0
        if params.kernel == "rbf":
            affordable = state.n_rows / noise
            n_landmarks = int(np.clip(affordable, MIN_LANDMARKS, MAX_LANDMARKS))
        landmarks = np.random.default_rng(0).normal(size=(n_landmarks, n_columns))
        basis = orthonormal_basis(params, landmarks)
        state.gram_size = basis.shape[1]
        if n_landmarks:
            basis = basis[:, :-1]  # Such features can make an offset of their own.
            # At most 1 / edge eigenvalues can rise above the noise, and the basis ends
            # with the directions in which they lie. More would only cost time.
            edge = _noise_edge(noise, basis.shape[1], state.total_weight)
            state.gram_size = min(basis.shape[1], max(MIN_GRAM_SIZE, round(3 / edge)))
        state.projection = Projection(landmarks, float(params.gamma), basis)

    def _whiten(self, state: PrivateState) -> Program[None]:
        """Whiten the features by their Gram matrix, and choose the length of a step."""
        projection = state.projection
        assert projection is not None
        assert state.class_weights is not None
        query = NoisyGram(
            self._classes,
            state.scaling,
            projection,
            state.class_weights,
            state.gram_size,
        )
        replies = yield from federated_sum(query, shares=[GRAM_SHARE])
        size = projection.basis.shape[1]
        gram = unfold_triangle(replies.totals["gram"], state.gram_size)
        gram /= state.total_weight
        values, vectors = np.linalg.eigh(np.pad(gram, (size - len(gram), 0)))
        edge = _noise_edge(replies.noise, size, state.total_weight)
        values = np.maximum(values - edge, 0)
        values /= max(1, values.sum())
        ridge = edge / 4
        # Rescaling features to length 1 shrinks them by about this, squared.
        gain = (values / (values + ridge)).sum() + (1 - values.sum()) / ridge
        bearable = 0.2 * state.total_weight / (replies.noise * self._n_gradients)
        state.rate = min(max(1, gain), bearable)
        whitened = projection.basis @ (vectors / np.sqrt(values + ridge))
        state.projection = replace(projection, basis=whitened)
        state.velocity = np.zeros((size, len(self._classes)))

    def _descend(self, state: PrivateState) -> Program[None]:
        """Take one step with Nesterov's momentum."""
        assert state.projection is not None
        assert state.velocity is not None
        assert state.class_weights is not None
        W = state.iterates[-1] if state.iterates else np.zeros_like(state.velocity)
        query = NoisyGradient(
            self._classes, state.scaling, state.projection, state.class_weights, W
        )
        replies = yield from federated_sum(query, shares=[self.gradient_share])
        residuals = replies.totals["residuals"]
        # True residuals sum to zero over the classes, so that part is all noise.
        slope = (residuals - residuals.mean(axis=1, keepdims=True)) / state.total_weight
        state.velocity = MOMENTUM * state.velocity + slope
        state.iterates.append(W + state.rate * (slope + MOMENTUM * state.velocity))

    def _calibrate(self, state: PrivateState) -> Program[None]:
        """Fit one sigmoid for all classes, on the rows that the model was trained on.

        The noise has kept it from fitting them too closely.
        """
        assert state.projection is not None
        to_scores = replace(state.projection, basis=self._model(state).coef)
        query = NoisyHistograms(self._classes, state.scaling, to_scores)
        replies = yield from federated_sum(query, shares=[CALIBRATION_SHARE])
        counts = replies.totals["histograms"]
        sensitivity = query.sensitivities()["histograms"]
        deviation = replies.noise * sensitivity / np.sqrt(CALIBRATION_SHARE)
        # Noise in an empty bin far out would flatten the sigmoid.
        others, own = np.where(counts > 2 * deviation, counts, 0)
        n_classes = len(self._classes)
        bins = Bins(n_classes, False, N_BINS)
        slope, offset = fit_sigmoid(bins.centres()[:, 0], own, others * (n_classes - 1))
        state.sigmoids = np.tile([max(0.0, slope), offset], (bins.n_columns, 1))

    def _model(self, state: PrivateState) -> PrimalModel:
        """Return the mean of the later half of the steps."""
        projection = state.projection
        assert projection is not None
        average = np.mean(state.iterates[len(state.iterates) // 2 :], axis=0)
        params = self._params.resolved(len(state.scaling.centre), 1.0)
        coef = projection.basis @ average
        return PrimalModel(
            params, self._classes, state.scaling, projection.landmarks, coef
        )

    def _progress(self, state: PrivateState) -> Progress:
        return Progress(
            self._model(state) if state.iterates else None,
            state.sigmoids,
            notes=list(state.notes),
            n_iter=np.array(len(state.iterates)),
            class_weight=state.class_weights,
        )


def _noise_edge(noise: float, size: int, total_weight: float) -> float:
    """Return the largest eigenvalue of the noise in a whole Gram matrix of trace 1."""
    return float(noise * np.sqrt(20 * size) / total_weight)


def _shrunk(values: Array, deviation: float) -> Array:
    """Pull noisy values towards their mean, by as much as noise explains their spread.

    This is James and Stein's estimator. On small data it turns one useless number for
    each feature into one fair number for all.
    """
    gaps = values - values.mean()
    explained = max(0, len(values) - 3) * deviation**2
    return np.asarray(values - gaps * explained / max(gaps @ gaps, explained, 1e-300))
