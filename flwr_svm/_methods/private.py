"""The server half of the private method: noisy, preconditioned gradient descent.

Three rounds learn the features' centres, their spreads and their Gram matrix; each
later one is a step. All that happens here is post-processing of noised sums.
"""

import secrets
import warnings
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any

import numpy as np

from .._data.census import Census
from .._data.preprocessor import Preprocessor
from .._privacy.accounting import affordable_cost, epsilon_of
from .._privacy.facts import (
    PYTHON_EXAMPLE,
    Privacy,
    public_bounds,
    public_classes,
    public_columns,
)
from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take,
)
from .._svm.expansion import Expansion, Scaling, check_params, orthonormal_basis
from .._svm.params import Params
from .._svm.rows import Rows
from .._utils.typing import Array
from . import private_sums
from .base import Answer, Method, Options, Sends

# Every landmark adds noise, so small data get fewer: one for each unit of noise.
MIN_LANDMARKS, MAX_LANDMARKS = 64, 256
MOMENTUM = 0.8
# Each stage's shares of the budget. The steps divide what is left.
SHARES = {"centre": (0.02, 0.04), "spread": (0.04,), "gram": (0.10,)}
# A class drowns below this many times the noise that the whole budget would add.
SMALL_CLASS = 50


class Private(Method[Message]):
    """Works from public facts alone: the sites describe nothing at set-up."""

    default_max_rounds = 13
    sends = Sends.NOISY_SUMS
    takes_options = ("privacy",)
    stopping_rule = "the budget is spent"

    def __init__(
        self, params: Params, sites: Mapping[str, Census], options: Options
    ) -> None:
        super().__init__(params, sites, options)
        check_params(params, "private")
        if not isinstance(options.privacy, Privacy):
            raise ValueError(
                "method='private' needs a budget and public facts, which are never "
                f"read from the data. Pass privacy={PYTHON_EXAMPLE}."
            )
        if params.C != 1:
            warnings.warn(
                f"C={params.C} has no effect with method='private', where the noise "
                "and the few steps regularise.",
                stacklevel=2,
            )
        self._facts = options.privacy
        self._classes = public_classes(self._facts)
        params.check_class_weight(self._classes)
        self._n_steps = self.max_rounds - len(SHARES)
        if self._n_steps < 1:
            raise ValueError(
                f"method='private' needs max_rounds of {len(SHARES) + 1} or more; got "
                f"{self.max_rounds}."
            )
        # A hair less than all, so that rounding cannot pass a cap of the same size.
        self._budget = affordable_cost(self._facts.epsilon, self._facts.delta) * (
            1 - 1e-9
        )
        self._stages = [*SHARES, *["pull"] * self._n_steps]
        self._run = secrets.token_hex(16)  # so that no site takes this run for a repeat
        self._charged: dict[str, float] = {}
        self._notes: list[str] = []
        self._settled: dict[str, float] = {}  # as charged when a stage last ended
        self._is_resumed = False
        self._asked: set[str] = set()  # the sites that have been charged for this step
        self._n_sites = 0  # of those that gave the first sums
        # What the stages learn: the number of rows, plain and with class weights, the
        # length of a step, and the steps so far.
        self._n = self._n_weighted = self._rate = 0.0
        self._weights = self._velocity = np.empty(0)
        self._iterates: list[Array] = []

    def setup_request(self) -> Message:
        columns = public_columns(self._facts)
        # The step under way may be one that the site has paid for.
        has_begun = self._is_resumed or self._charged
        unpaid = self._stages[1:] if has_begun else self._stages
        cost = sum(self._costs(stage).sum() for stage in unpaid)
        names = columns.names if columns else np.empty(0, str)
        return compose(run=self._run, cost=float(cost), names=names)

    def check(self, census: Census) -> None:
        if not self.sites:
            raise ValueError("No site is left.")

    def public_preprocessor(self) -> Preprocessor | None:
        return public_columns(self._facts)

    def start(self, preprocessor: Preprocessor | None) -> Census:
        widths = {site.n_features for site in self.sites.values()} - {0}
        if preprocessor is None and len(widths) != 1:
            raise ValueError(
                f"The sites have {sorted(widths)} features, but all must have the same "
                "number. Give every site the same columns."
            )
        low, high = public_bounds(self._facts, max(widths, default=0))
        ones = np.ones(len(low))
        self._scaling = Scaling((low + high) / 2, (high - low) / 2, -ones, ones)
        self._broadcast: Message = {}
        return Census(len(low), self._classes, np.zeros(len(self._classes), np.int64))

    def may_ask(self, site: str) -> bool:
        return site not in self._asked & self.forgetful

    def request(self, site: str) -> Message:
        stage = self._stages[0]
        costs = self._costs(stage)
        # A site may have answered even if nothing arrives. It repeats that for free.
        if site not in self._asked or site in self.forgetful:
            self._charged[site] = self._charged.get(site, 0) + costs.sum()
        self._asked.add(site)
        return (
            compose(run=self._run, left=len(self._stages), stage=stage)
            | compose(costs=costs, classes=self._classes)
            | self._scaling.to_message()
            | self._broadcast
        )

    def read(self, site: str, reply: Message) -> Message:
        d, stage = len(self._scaling.centre), self._stages[0]
        if stage == "centre":
            shapes = {"counts": self._classes.shape, "total": (d,)}
        elif stage == "spread":
            shapes = {"spread": (d,)}
        elif stage == "gram":
            size = self._broadcast["basis"].shape[1]
            shapes = {"gram": (size * (size + 1) // 2,)}
        else:
            shapes = {"pull": self._broadcast["W"].shape}
        sums = {
            name: take(reply, name, FLOATS, *shape) for name, shape in shapes.items()
        }
        if any(np.abs(values).max() > 2**40 for values in sums.values()):
            raise MalformedError("its sums are beyond belief")
        return sums

    def update(self, uploads: Mapping[str, Message]) -> bool:
        if not uploads:
            self._asked -= self.forgetful
            return False
        self._asked, self._n_sites = set(), self._n_sites or len(uploads)
        # The row count is that of the first sums, so later ones are scaled to as many
        # sites.
        factor = self._n_sites / len(uploads)
        sums = {
            name: factor * sum(upload[name] for upload in uploads.values())
            for name in next(iter(uploads.values()))
        }
        # The deviation of a sum of sensitivity 1 that had the whole budget to itself.
        self._noise = factor * np.sqrt(len(uploads) / self._budget)
        learn: dict[str, Callable[..., None]] = {
            "centre": self._centre,
            "spread": self._spread,
            "gram": self._gram,
            "pull": self._step,
        }
        learn[self._stages.pop(0)](*sums.values())
        self.is_finished, self._settled = not self._stages, dict(self._charged)
        return True

    def settings(self) -> dict[str, Any]:
        facts, columns = self._facts, public_columns(self._facts)
        return {
            "epsilon": facts.epsilon,
            "delta": facts.delta,
            "classes": self._classes,
            "bounds": public_bounds(facts, 0) if columns else facts.bounds,
            "columns": columns and columns.to_json(),
            "max_rounds": self.max_rounds,
        }

    def state(self) -> Message:
        return (
            compose(run=self._run, stages=self._stages, notes=self._notes)
            | compose(sites=list(self._settled), spent=list(self._settled.values()))
            | compose(n=self._n, n_weighted=self._n_weighted, weights=self._weights)
            | compose(rate=self._rate, velocity=self._velocity, iterates=self._iterates)
            | compose(n_sites=self._n_sites)
            | self._scaling.to_message()
            | nest("broadcast", self._broadcast)
        )

    def restore(self, state: Message) -> None:
        self._is_resumed, self._run = True, str(state["run"])
        self._stages, self._notes = state["stages"].tolist(), state["notes"].tolist()
        sites, spent = state["sites"].tolist(), state["spent"].tolist()
        self._settled = dict(zip(sites, spent, strict=True))
        self._charged, self._n_sites = dict(self._settled), int(state.get("n_sites", 0))
        self._n, self._n_weighted = float(state["n"]), float(state["n_weighted"])
        self._weights, self._rate = state["weights"], float(state["rate"])
        self._velocity, self._iterates = state["velocity"], list(state["iterates"])
        self._scaling = Scaling.from_message(state)
        self._broadcast = section(state, "broadcast")
        if self._iterates:
            self._average()

    def epsilon(self) -> float:
        cost = max(self._charged.values(), default=0.0)
        epsilon = ceil(epsilon_of(cost, self._facts.delta) * 1e6) / 1e6
        return (
            min(epsilon, self._facts.epsilon)
            if cost <= self._budget * (1 + 1e-12)
            else epsilon
        )

    def delta(self) -> float:
        return self._facts.delta

    def privacy(self) -> str:
        return (
            "Only clipped sums with noise leave the sites. Each row has differential "
            f"privacy at epsilon={max(self.epsilon(), self._facts.epsilon):.4g}, "
            f"delta={self._facts.delta:g} or better in this run."
        )

    def notes(self) -> list[str]:
        return list(self._notes)

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        return Answer(releases=private_sums.releases(rows, request))

    def _costs(self, stage: str) -> Array:
        step_share = (1 - sum(map(sum, SHARES.values()))) / self._n_steps
        return np.asarray(self._budget * np.array(SHARES.get(stage, [step_share])))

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
            warnings.warn(self._notes[-1], stacklevel=2)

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

    def _gram(self, triangle: Array) -> None:
        basis, n = self._broadcast["basis"], self._n_weighted
        size = basis.shape[1]
        values, vectors = np.linalg.eigh(
            private_sums.unfold_triangle(triangle, size) / n
        )
        edge = self._noise * np.sqrt(20 * size) / n  # the noise's largest eigenvalue
        values = np.maximum(values - edge, 0)
        values /= max(1, values.sum())
        ridge = edge / 4
        # Rescaling features to length 1 shrinks them by about this, squared.
        gain = (values / (values + ridge)).sum() + (1 - values.sum()) / ridge
        self._rate = min(max(1, gain), 0.2 * n / (self._noise * self._n_steps))
        self._velocity = np.zeros((size, len(self._classes)))
        whitened = basis @ (vectors / np.sqrt(values + ridge))
        self._broadcast |= compose(basis=whitened, W=np.zeros_like(self._velocity))

    def _step(self, pull: Array) -> None:
        # True residuals sum to zero over the classes, so that part is all noise.
        slope = (pull - pull.mean(axis=1, keepdims=True)) / self._n_weighted
        self._velocity = MOMENTUM * self._velocity + slope
        W = self._broadcast["W"] + self._rate * (slope + MOMENTUM * self._velocity)
        self._broadcast["W"] = W
        self._iterates.append(W)
        self._average()

    def _average(self) -> None:
        """Make the model: the mean of the later half of the steps."""
        average = np.mean(self._iterates[len(self._iterates) // 2 :], axis=0)
        self._machine = Expansion(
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
