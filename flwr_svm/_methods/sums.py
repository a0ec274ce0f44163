"""The sums method: sites send a loss and its gradient, summed over their rows.

That is data minimisation, with no guarantee: the sums are equations in the rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.census import Census, standard_scale
from .._data.preprocessor import Preprocessor
from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take,
)
from .._svm.expansion import (
    UNBOUNDED,
    Expansion,
    Scaling,
    check_params,
    hinge,
    orthonormal_basis,
)
from .._svm.params import Params
from .._svm.rows import Rows
from .._utils.typing import Array
from .base import Answer, Method, Options, Sends
from .lbfgs import LBFGS

N_LANDMARKS = 512
N_DRAWS = 4000
# About this share of the rows ends up inside the margin, and so adds curvature.
ACTIVE_SHARE = 0.2
TOLERANCE = 1e-4


class Sums(Method[tuple[float, Array]]):
    """Minimises |W|² / 2 + C * (the weighted sum of all rows' losses)."""

    default_max_rounds = 14
    sends = Sends.SUMS
    moments = "features"
    stopping_rule = "the loss no longer falls"

    def __init__(
        self, params: Params, sites: Mapping[str, Census], options: Options
    ) -> None:
        super().__init__(params, sites, options)
        check_params(params, "sums")
        self._heard: set[str] = set()
        self._n_replies: dict[str, int] = {}

    def start(self, preprocessor: Preprocessor | None) -> Census:
        census = super().start(preprocessor)
        scaling, scaled = standardised(census, preprocessor)
        params = self.params.resolved(census.n_features, scaled.cell_variance)
        draws, landmarks = made_up_rows(census, scaling, params)
        self._basis = basis = orthonormal_basis(params, landmarks)
        coef = np.zeros((len(basis), len(census.classes)))
        self._blank = Expansion(params, census.classes, scaling, landmarks, coef)
        gram = sum(terms.T @ terms for _, terms in self._blank.blocks(draws)) / N_DRAWS
        self._weights = params.C * self.params.class_weights(
            census.classes, census.counts
        )
        curvature = (
            ACTIVE_SHARE * (self._weights @ census.counts) * basis.T @ gram @ basis
        )
        # This scale sets the first step alone, at which every row pulls on every rival.
        scale = ACTIVE_SHARE / (len(census.classes) - 1)
        self._inverse_hessian = (
            np.linalg.inv(np.eye(len(curvature)) + curvature) * scale
        )
        self._search = LBFGS(basis.T @ coef, self._inverse_hessian.__matmul__)
        return census

    def request(self, site: str) -> Message:
        trial = self._expansion(self._search.trial)
        return trial.to_message() | compose(class_weights=self._weights)

    def read(self, site: str, reply: Message) -> tuple[float, Array]:
        self._n_replies[site] = self._n_replies.get(site, 0) + 1
        loss = float(take(reply, "loss", FLOATS))
        pull = take(reply, "pull", FLOATS, *self._blank.coef.shape)
        check_sums(np.array(loss), pull)
        return loss, pull

    def update(self, uploads: Mapping[str, tuple[float, Array]]) -> bool:
        if not any(self.sites[site].n_rows for site in uploads):
            return False
        search = self._search
        if set(uploads) != self._heard:
            self._heard = set(uploads)
            search.forget_value()
        loss, pull = (sum(parts) for parts in zip(*uploads.values(), strict=True))
        W = search.trial
        search.tell(np.vdot(W, W) / 2 + loss, W - 2 * self._basis.T @ pull)
        self._choose_model()
        self.is_finished = search.expected_gain < TOLERANCE
        return True

    def figures(self) -> dict[str, Any]:
        loss = self._search.value if self._heard else np.inf
        return {"loss": float(loss) if loss < np.inf else None}

    def state(self) -> Message:
        return (
            compose(basis=self._basis, class_weights=self._weights)
            | compose(inverse_hessian=self._inverse_hessian)
            | compose(sites=list(self._n_replies), heard=sorted(self._heard))
            | compose(n_replies=list(self._n_replies.values()))
            | nest("blank", self._blank.to_message())
            | nest("search", self._search.state())
        )

    def restore(self, state: Message) -> None:
        self._basis, self._weights = state["basis"], state["class_weights"]
        self._heard = set(state["heard"].tolist())
        sites, counts = state["sites"].tolist(), state["n_replies"].tolist()
        self._n_replies = dict(zip(sites, counts, strict=True))
        self._blank = Expansion.from_message(section(state, "blank"))
        self._inverse_hessian = state["inverse_hessian"]
        self._search = LBFGS(np.empty(0), self._inverse_hessian.__matmul__)
        self._search.restore(section(state, "search"))
        if self._heard:
            self._choose_model()

    def privacy(self) -> str:
        return (
            "Only sums over rows leave the sites. That is data minimisation, and gives "
            "no formal guarantee."
        )

    def notes(self) -> list[str]:
        if not self._n_replies:
            return []
        size = self._blank.coef.size
        sent = {site: size * count for site, count in self._n_replies.items()}
        notes = exposure_notes(self.sites, self._blank.n_features, sent)
        classes = Census.total(self.sites.values()).classes
        if unknown := np.setdiff1d(classes, self._blank.classes).tolist():
            notes.append(
                f"The model lacks the classes {unknown}, whose sites joined after "
                "set-up. Run again with all sites."
            )
        return notes

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        model = Expansion.from_message(request)
        weights = take(request, "class_weights", FLOATS, len(model.classes))
        loss, pull = 0.0, np.zeros_like(model.coef)
        if rows:
            # A site that joined late may have a class that the model lacks.
            codes = rows.y.codes_in(model.classes)
            weights = weights[codes] * (codes >= 0)
            for block, terms in model.blocks(rows.X):
                losses, residuals = hinge(terms @ model.coef, codes[block])
                loss += weights[block] @ losses
                pull += terms.T @ (weights[block, None] * residuals)
        return Answer(extra=compose(loss=loss, pull=pull))

    def _choose_model(self) -> None:
        # The first step's length is a guess, but no model at all would be worse.
        best, trial = self._search.best, self._search.trial
        self._machine = self._expansion(best if best.any() else trial)

    def _expansion(self, W: Array) -> Expansion:
        return replace(self._blank, coef=self._basis @ W)


def check_sums(losses: Array, pulls: Array) -> None:
    if losses.min() < 0 or max(losses.max(), np.abs(pulls).max()) > UNBOUNDED:
        raise MalformedError("its loss is negative, or its sums are beyond belief")


def standardised(
    census: Census, preprocessor: Preprocessor | None, rescale: bool = True
) -> tuple[Scaling, Census]:
    """Return the scaling that standardises the rows, and their census after it."""
    mean, deviation = _moments(census)
    centre = mean
    scale = np.where(rescale, standard_scale(mean, deviation**2, census.n_rows), 1.0)
    if preprocessor and preprocessor.imputes:  # One-hot features stay 0 or 1.
        centre, scale = np.zeros_like(mean), np.ones_like(mean)
    bound = np.full(len(mean), UNBOUNDED)
    return Scaling(centre, scale, -bound, bound), replace(
        census, mean=(mean - centre) / scale, variance=(deviation / scale) ** 2
    )


def made_up_rows(
    census: Census, scaling: Scaling, params: Params
) -> tuple[Array, Array]:
    """Return rows with the true moments, and the landmarks that the first of them give.

    They stand in for the true Gram matrix, from which a site's rows could be rebuilt.
    """
    mean, deviation = _moments(census)
    draws = mean + deviation * np.random.default_rng(0).normal(
        size=(N_DRAWS, len(mean))
    )
    return draws, scaling(draws[: N_LANDMARKS if params.kernel == "rbf" else 0])


def exposure_notes(
    sites: Mapping[str, Census],
    n_features: int,
    n_sent: Mapping[str, int],
    when: str = "",
) -> list[str]:
    """Name the sites whose sums, `n_sent` numbers each, could determine their rows."""
    exposed = [
        site
        for site, count in sorted(n_sent.items())
        if 0 < sites[site].n_rows * n_features < count
    ]
    note = (
        f"Rows could be reconstructed at {len(exposed)} small site(s), which sent more "
        f"numbers{when} than their tables hold: {', '.join(exposed)}."
    )
    return [note] if exposed else []


def _moments(census: Census) -> tuple[Array, Array]:
    zeros = np.zeros(census.n_features)
    return zeros + census.mean, zeros + np.sqrt(census.variance)
