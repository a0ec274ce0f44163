"""The sums method: sites send a loss and its gradient, summed over their rows.

That is data minimisation, with no guarantee: the sums are equations in the rows.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._census import Census
from .._data.preprocessor import Preprocessor
from .._expansion import (
    UNBOUNDED,
    Expansion,
    Scaling,
    check_params,
    hinge,
    orthonormal_basis,
)
from .._message import FLOATS, MalformedError, Message, compose, nest, section, take
from .._params import Params
from .._rows import Rows
from .._typing import Array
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
        d = census.n_features
        mean, deviation = (
            np.broadcast_to(census.mean, d),
            np.sqrt(np.broadcast_to(census.variance, d)),
        )
        centre, scale = mean, np.where(deviation > 0, deviation, 1.0)
        if preprocessor and preprocessor.imputes:  # One-hot features stay 0 or 1.
            centre, scale = np.zeros(d), np.ones(d)
        scaling = Scaling(centre, scale, np.full(d, -UNBOUNDED), np.full(d, UNBOUNDED))
        scaled = replace(
            census, mean=(mean - centre) / scale, variance=(deviation / scale) ** 2
        )
        params = self.params.resolved(d, scaled.cell_variance)

        # Made-up rows with the true moments give the landmarks, and stand in for the
        # true Gram matrix, from which a small site's rows could be rebuilt.
        draws = mean + deviation * np.random.default_rng(0).normal(size=(N_DRAWS, d))
        landmarks = scaling(draws[: N_LANDMARKS if params.kernel == "rbf" else 0])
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
        self._search = LBFGS(
            basis.T @ coef, np.linalg.inv(np.eye(len(curvature)) + curvature)
        )
        return census

    def request(self, site: str) -> Message:
        trial = self._expansion(self._search.trial)
        return trial.to_message() | compose(class_weights=self._weights)

    def read(self, site: str, reply: Message) -> tuple[float, Array]:
        self._n_replies[site] = self._n_replies.get(site, 0) + 1
        loss = float(take(reply, "loss", FLOATS))
        pull = take(reply, "pull", FLOATS, *self._blank.coef.shape)
        if not 0 <= loss < UNBOUNDED or np.abs(pull).max() > UNBOUNDED:
            raise MalformedError("its loss is negative, or its sums are beyond belief")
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

    def state(self) -> Message:
        return (
            compose(basis=self._basis, class_weights=self._weights)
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
        self._search = LBFGS.from_state(section(state, "search"))
        self._choose_model()

    def privacy(self) -> str:
        return (
            "Only sums over rows leave the sites. That is data minimisation, and gives "
            "no formal guarantee."
        )

    def notes(self) -> list[str]:
        exposed = [
            site
            for site, n_replies in sorted(self._n_replies.items())
            if 0
            < self.sites[site].n_rows * self._blank.n_features
            < n_replies * self._blank.coef.size
        ]
        if not exposed:
            return []
        return [
            f"Rows could be reconstructed at {len(exposed)} small site(s), which sent "
            f"more numbers than their tables hold: {', '.join(exposed)}."
        ]

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        model = Expansion.from_message(request)
        weights = take(request, "class_weights", FLOATS, len(model.classes))
        loss, pull = 0.0, np.zeros_like(model.coef)
        if rows:
            # A site that joined late may have a class that the model lacks.
            is_known = np.isin(rows.y, model.classes)
            codes = np.where(is_known, model.classes.searchsorted(rows.y), 0)
            weights = weights[codes] * is_known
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
