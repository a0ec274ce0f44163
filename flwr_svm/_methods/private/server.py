"""The server half. All that happens here is post-processing of noised sums."""

import secrets
from collections.abc import Callable
from math import ceil

import numpy as np

from ..._config.options import Options
from ..._config.privacy import (
    PYTHON_EXAMPLE,
    Privacy,
    listed_classes,
    public_bounds,
    public_columns,
)
from ..._metrics.bins import Bins
from ..._metrics.calibration import fit_sigmoid
from ..._preprocessing.statistics import DataStatistics
from ..._privacy.accounting import affordable_cost, epsilon_of
from ..._protocol.message import Message, compose, nest, section
from ..._protocol.spec import Noisy, Spec
from ..._svm.params import Params
from ..._svm.primal import PrimalModel, Scaling, check_params, orthonormal_basis
from ..._utils.typing import Array
from ..base import Federation, Progress, Replies, ServerHalf
from .site import GRADIENT, N_BINS, n_leading, unfold_triangle

# Every landmark adds noise, so small data get fewer: one for each unit of noise.
MIN_LANDMARKS, MAX_LANDMARKS = 64, 256
MIN_LEADING = 96  # features in the Gram matrix
MOMENTUM = 0.8
# Each stage's shares of the budget. The steps divide what is left.
SHARES = {"centre": (0.02, 0.04), "spread": (0.04,), "gram": (0.10,)}
# A class drowns below this many times the noise that the whole budget would add.
SMALL_CLASS = 50
CALIBRATION_SHARE = 0.08  # It takes the place of one step.
MIN_THRIFT = 0.01  # A step with less of its planned budget would be all noise.
LOST_STEP = (
    "A step was paid for but lost, since a site left or the run was resumed. The later "
    "steps shared what was left, so epsilon is as asked, and the model is noisier."
)


class Private(ServerHalf):
    """Works from public facts alone: the sites describe nothing at set-up."""

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        check_params(params, "private")
        if not isinstance(options.privacy, Privacy):
            raise ValueError(
                "method='private' needs a budget and public facts, which are never "
                f"read from the data. Pass privacy={PYTHON_EXAMPLE}."
            )
        self._facts = options.privacy
        self._classes = listed_classes(self._facts.classes)
        params.check_class_weight(self._classes)
        last = {"calibration": (CALIBRATION_SHARE,)} if options.probability else {}
        self._shares = SHARES | last
        self._n_steps = (options.max_rounds or 0) - len(self._shares)
        if self._n_steps < 1:
            raise ValueError(
                f"method='private' needs max_rounds of {len(self._shares) + 1} or "
                f"more; got {options.max_rounds}."
            )
        # A hair less than all, so that rounding cannot pass a cap of the same size.
        self._budget = affordable_cost(self._facts.epsilon, self._facts.delta) * (
            1 - 1e-9
        )
        self._stages = [*SHARES, *[GRADIENT] * self._n_steps, *last]
        self._run = secrets.token_hex(16)  # so that no site takes this run for a repeat
        self._charged: dict[str, float] = {}
        self._notes: list[str] = []
        if params.C != 1:
            self._notes.append(
                f"C={params.C} has no effect with method='private', where the noise "
                "and the few steps regularise."
            )
        self._settled: dict[str, float] = {}  # as charged when a stage last ended
        self._asked: set[str] = set()  # the sites that have been charged for this step
        self._thrift = 1.0  # the share of its cost that a step gets, after lost ones
        self._n_sites = 0  # of those that gave the first sums
        # What the stages learn: the number of rows, plain and with class weights, the
        # length of a step, and the steps so far.
        self._n = self._n_weighted = self._rate = 0.0
        self._weights = self._velocity = np.empty(0)
        self._iterates: list[Array] = []
        self._sigmoids: Array | None = None
        self._columns = columns = public_columns(self._facts)
        self.settings = {
            "epsilon": self._facts.epsilon,
            "delta": self._facts.delta,
            "classes": self._classes,
            "bounds": public_bounds(self._facts, 0) if columns else self._facts.bounds,
            "columns": columns and columns.to_json(),
            "max_rounds": options.max_rounds,
        } | ({"probability": True} if last else {})
        self._ask_to_reserve(self._stages)

    def agree(self) -> DataStatistics:
        if not self.sites.site_statistics:
            raise ValueError("No site is left.")
        self.sites.preprocessor = self._columns
        width = max(
            statistics.n_features for statistics in self.sites.site_statistics.values()
        )
        low, high = public_bounds(self._facts, width)
        ones = np.ones(len(low))
        self._scaling = Scaling((low + high) / 2, (high - low) / 2, -ones, ones)
        return DataStatistics(
            len(low), self._classes, np.zeros(len(self._classes), np.int64)
        )

    def start(self) -> None:
        self._broadcast: Message = {}

    def request(self, site: str) -> Message:
        stage = self._stages[0]
        costs = self._costs(stage)
        # A site may have answered even if nothing arrives. It repeats that for free.
        if site not in self._asked:
            self._charged[site] = self._charged.get(site, 0) + costs.sum()
        if not self._asked:  # A site that introduces itself again may have paid by now.
            self._ask_to_reserve(self._stages[1:])
        self._asked.add(site)
        return (
            compose(run=self._run, left=len(self._stages), stage=stage)
            | compose(costs=costs, classes=self._classes)
            | self._scaling.to_message()
            | self._broadcast
            | (compose(coef=self._average().coef) if stage == "calibration" else {})
        )

    def ask_anew(self) -> None:
        """Count the open step as paid, and share the rest among the steps to come."""
        spent = max(self._charged.values(), default=0.0)
        if not self._asked:  # The run has resumed, and the step may have gone out.
            spent += self._costs(self._stages[0]).sum()
        self._charged = dict.fromkeys(self.sites.site_statistics, spent)
        self._settled, self._asked = dict(self._charged), set()
        planned = sum(self._costs(stage).sum() for stage in self._stages)
        self._thrift *= (self._budget - spent) / planned
        if self._thrift < MIN_THRIFT:
            self._stages = []
        if LOST_STEP not in self._notes:
            self._notes.append(LOST_STEP)
        self._ask_to_reserve(self._stages)

    def spec(self) -> Spec:
        d, stage = len(self._scaling.centre), self._stages[0]
        if stage == "centre":
            shapes = {"counts": self._classes.shape, "total": (d,)}
        elif stage == "spread":
            shapes = {"spread": (d,)}
        elif stage == "calibration":
            shapes = {stage: (2, N_BINS)}
        elif stage == "gram":
            size = n_leading(self._broadcast)
            shapes = {"gram": (size * (size + 1) // 2,)}
        else:
            shapes = {GRADIENT: self._broadcast["W"].shape}
        return {name: Noisy(it) for name, it in shapes.items()}

    def update(self, replies: Replies) -> bool:
        if not (n_heard := len(replies.sites)):
            return False
        self._asked, self._n_sites = set(), self._n_sites or n_heard
        # The row count is that of the first sums, so scale later ones to as many sites.
        factor = self._n_sites / n_heard
        # The deviation of a sum of sensitivity 1 that had the whole budget to itself.
        shares = n_heard / replies.n_sharing
        self._noise = factor * np.sqrt(shares / self._budget / self._thrift)
        learn: dict[str, Callable[..., None]] = {
            "centre": self._centre,
            "spread": self._spread,
            "gram": self._gram,
            GRADIENT: self._step,
            "calibration": self._calibrate,
        }
        learn[self._stages.pop(0)](*(factor * it for it in replies.sums.values()))
        self._settled = dict(self._charged)
        return True

    def progress(self) -> Progress:
        facts, cost = self._facts, max(self._charged.values(), default=0.0)
        epsilon = ceil(epsilon_of(cost, facts.delta) * 1e6) / 1e6
        if cost <= self._budget * (1 + 1e-12):
            epsilon = min(epsilon, facts.epsilon)
        return Progress(
            "Only clipped sums with noise leave the sites. Each row has differential "
            f"privacy at epsilon={max(epsilon, facts.epsilon):.4g}, "
            f"delta={facts.delta:g} or better in this run.",
            self._average() if self._iterates else None,
            is_finished=not self._stages,
            notes=list(self._notes),
            epsilon=epsilon,
            delta=facts.delta,
            sigmoids=self._sigmoids,
            n_iter=np.array(len(self._iterates)),
            class_weight=self._weights,
        )

    def state(self) -> Message:
        return (
            compose(run=self._run, stages=self._stages, notes=self._notes)
            | compose(sites=list(self._settled), spent=list(self._settled.values()))
            | compose(n=self._n, n_weighted=self._n_weighted, weights=self._weights)
            | compose(rate=self._rate, velocity=self._velocity, iterates=self._iterates)
            | compose(n_sites=self._n_sites, thrift=self._thrift)
            | self._scaling.to_message()
            | nest("broadcast", self._broadcast)
            | ({} if self._sigmoids is None else compose(sigmoids=self._sigmoids))
        )

    def restore(self, state: Message) -> None:
        self._run = str(state["run"])
        self._stages, self._notes = state["stages"].tolist(), state["notes"].tolist()
        sites, spent = state["sites"].tolist(), state["spent"].tolist()
        self._settled = dict(zip(sites, spent, strict=True))
        self._charged, self._n_sites = dict(self._settled), int(state.get("n_sites", 0))
        self._n, self._n_weighted = float(state["n"]), float(state["n_weighted"])
        self._weights, self._rate = state["weights"], float(state["rate"])
        self._velocity, self._iterates = state["velocity"], list(state["iterates"])
        self._scaling = Scaling.from_message(state)
        self._broadcast = section(state, "broadcast")
        self._sigmoids = state.get("sigmoids")
        self._thrift = float(state.get("thrift", 1))
        self._ask_to_reserve(self._stages[1:])
        if self.sites.is_masked and self._stages:
            self.ask_anew()

    def _ask_to_reserve(self, stages: list[str]) -> None:
        names = self._columns.names if self._columns else np.empty(0, str)
        cost = float(sum(self._costs(stage).sum() for stage in stages))
        self.setup_request = compose(run=self._run, cost=cost, names=names)

    def _costs(self, stage: str) -> Array:
        step_share = (1 - sum(map(sum, self._shares.values()))) / self._n_steps
        shares = np.array(self._shares.get(stage, [step_share]))
        return np.asarray(self._budget * self._thrift * shares)

    def _centre(self, counts: Array, total: Array) -> None:
        noise, old = self._noise, self._scaling
        self._n = max(counts.sum(), 10 * noise)
        deviation = noise * np.sqrt(len(total) / SHARES["centre"][1])
        mean = np.clip(_shrunk(total, deviation) / self._n, -1, 1)
        self._scaling = Scaling(
            old.centre + old.scale * mean, old.scale, -1 - mean, 1 - mean
        )

        # Counts below the floor are mostly noise, and must not decide the weights.
        floored = np.maximum(counts, 100 * noise)
        weights = self.params.class_weights(self._classes, floored)
        self._weights = weights / weights.max()
        self._n_weighted = max(
            self._n * (self._weights @ floored) / floored.sum(), 10 * noise
        )
        if len(small := self._classes[counts < SMALL_CLASS * noise]):
            self._notes.append(
                "The data are too small for this budget: the classes "
                f"{small.tolist()} seem to have under {SMALL_CLASS * noise:,.0f} rows "
                "each, and may drown in the noise. Add rows, merge sites or classes, "
                "raise epsilon, or try the linear kernel."
            )

    def _spread(self, spread: Array) -> None:
        d, old = len(spread), self._scaling
        spread = _shrunk(spread, self._noise * np.sqrt(d / 4 / SHARES["spread"][0]))
        # A mean absolute deviation, padded by its noise so that it is never too small.
        padding = 1.25 * self._noise * np.sqrt(d) / self._n
        scale = 1.25 * np.minimum(1, np.maximum(spread / self._n + 0.5, 0) + padding)
        low, high = np.maximum(old.low / scale, -3), np.minimum(old.high / scale, 3)
        self._scaling = Scaling(old.centre, old.scale * scale, low, high)

        params = self.params.resolved(d, 1.0)
        affordable = int(np.clip(self._n / self._noise, MIN_LANDMARKS, MAX_LANDMARKS))
        n_landmarks = affordable if params.kernel == "rbf" else 0
        landmarks = np.random.default_rng(0).normal(size=(n_landmarks, d))
        basis = orthonormal_basis(params, landmarks)
        if n_landmarks:  # Such features can make an offset of their own.
            basis = basis[:, :-1]
        self._broadcast = compose(
            landmarks=landmarks,
            gamma=params.gamma,
            basis=basis,
            class_weights=self._weights,
        )
        if n_landmarks:
            # At most 1 / edge eigenvalues can rise above the noise, and the basis ends
            # with the directions in which they lie. More would only cost time.
            worthwhile = max(MIN_LEADING, round(3 / self._edge))
            self._broadcast |= compose(n_leading=worthwhile)

    @property
    def _edge(self) -> float:
        """The largest eigenvalue of the noise in a whole Gram matrix of trace 1."""
        size = self._broadcast["basis"].shape[1]
        return float(self._noise * np.sqrt(20 * size) / self._n_weighted)

    def _gram(self, triangle: Array) -> None:
        basis, n, edge = self._broadcast["basis"], self._n_weighted, self._edge
        size = basis.shape[1]
        leading = unfold_triangle(triangle, n_leading(self._broadcast)) / n
        values, vectors = np.linalg.eigh(np.pad(leading, (size - len(leading), 0)))
        values = np.maximum(values - edge, 0)
        values /= max(1, values.sum())
        ridge = edge / 4
        # Rescaling features to length 1 shrinks them by about this, squared.
        gain = (values / (values + ridge)).sum() + (1 - values.sum()) / ridge
        self._rate = min(max(1, gain), 0.2 * n / (self._noise * self._n_steps))
        self._velocity = np.zeros((size, len(self._classes)))
        whitened = basis @ (vectors / np.sqrt(values + ridge))
        self._broadcast |= compose(basis=whitened, W=np.zeros_like(self._velocity))

    def _step(self, residuals: Array) -> None:
        # True residuals sum to zero over the classes, so that part is all noise.
        slope = (residuals - residuals.mean(axis=1, keepdims=True)) / self._n_weighted
        self._velocity = MOMENTUM * self._velocity + slope
        W = self._broadcast["W"] + self._rate * (slope + MOMENTUM * self._velocity)
        self._broadcast["W"] = W
        self._iterates.append(W)

    def _calibrate(self, counts: Array) -> None:
        """Fit one sigmoid for all classes, on the rows that the model was trained on.

        The noise has kept it from fitting them too closely.
        """
        n_classes = len(self._classes)
        deviation = self._noise * np.sqrt((1 + (n_classes > 2)) / CALIBRATION_SHARE)
        # Noise in an empty bin far out would flatten the sigmoid.
        others, own = np.where(counts > 2 * deviation, counts, 0)
        grid = Bins(n_classes, False, N_BINS)
        line = fit_sigmoid(grid.centres()[:, 0], own, others * (n_classes - 1))
        self._sigmoids = np.tile([max(0, line[0]), line[1]], (grid.n_columns, 1))

    def _average(self) -> PrimalModel:
        """Make the model: the mean of the later half of the steps."""
        average = np.mean(self._iterates[len(self._iterates) // 2 :], axis=0)
        return PrimalModel(
            self.params.resolved(len(self._scaling.centre), 1.0),
            self._classes,
            self._scaling,
            self._broadcast["landmarks"],
            self._broadcast["basis"] @ average,
        )


def _shrunk(values: Array, deviation: float) -> Array:
    """Pull noisy values towards their mean, by as much as noise explains their spread.

    This is James and Stein's estimator. On small data it turns one useless number for
    each feature into one fair number for all.
    """
    gaps = values - values.mean()
    explained = max(0, len(values) - 3) * deviation**2
    return np.asarray(values - gaps * explained / max(gaps @ gaps, explained, 1e-300))
