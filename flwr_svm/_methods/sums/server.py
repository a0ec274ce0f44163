"""The server half: L-BFGS on the total of the sites' losses."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..._data.census import Census
from ..._protocol.layout import Layout, Reals
from ..._protocol.message import Message, compose, nest, section
from ..._svm.expansion import Expansion, check_params, orthonormal_basis
from ..._svm.params import Params
from ..._utils.typing import Array
from ..base import Federation, Progress, Replies, ServerHalf
from ..options import Options
from .landmarks import N_DRAWS, made_up_rows, standardised, term_size
from .lbfgs import LBFGS

# About this share of the rows ends up inside the margin, and so adds curvature.
ACTIVE_SHARE = 0.2
TOLERANCE = 1e-4
PRIVACY = (
    "Only sums over rows leave the sites. That is data minimisation, and gives no "
    "formal guarantee."
)


class Sums(ServerHalf):
    """Minimises |W|² / 2 + C * (the weighted sum of all rows' losses)."""

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        check_params(params, "sums")
        self.setup_request = compose(moments="features")
        self._heard: set[str] = set()  # the sites of the latest step
        self._n_replies: Counter[str] = Counter()

    def start(self) -> None:
        census = self.sites.total
        scaling, scaled = standardised(census, self.sites.preprocessor)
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
        # This sets the first step alone, at which every row is inside every margin.
        scale = ACTIVE_SHARE / (len(census.classes) - 1)
        self._inverse_hessian = (
            np.linalg.inv(np.eye(len(curvature)) + curvature) * scale
        )
        self._search = LBFGS(basis.T @ coef, self._inverse_hessian.__matmul__)

    def request(self, site: str) -> Message:
        trial = self._expansion(self._search.trial)
        return trial.to_message() | compose(class_weights=self._weights)

    def layout(self) -> Layout:
        census = self.sites.total
        weight = self._weights.max() * census.n_rows
        size = term_size(self._blank.scaling, census, self.params)
        bound = gradient_bound(self._search.trial, weight, size)
        return {
            "loss": Reals((), is_signed=False),
            "gradient": Reals(self._blank.coef.shape, bound),
        }

    def update(self, replies: Replies) -> bool:
        self._n_replies.update(replies.sites)
        if not self.sites.have_rows(replies.sites):
            return False
        search, sums = self._search, replies.sums
        if set(replies.sites) != self._heard:
            self._heard = set(replies.sites)
            search.forget_value()
        W = search.trial
        search.tell(
            np.vdot(W, W) / 2 + sums["loss"], W + self._basis.T @ sums["gradient"]
        )
        return True

    def progress(self) -> Progress:
        if not self._heard:
            return Progress(PRIVACY)
        search = self._search
        return Progress(
            PRIVACY,
            # The first step's length is a guess, but no model at all would be worse.
            self._expansion(search.best if search.best.any() else search.trial),
            is_finished=search.expected_gain < TOLERANCE,
            notes=self._notes(),
            loss=float(search.value),
        )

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
        self._n_replies = Counter(dict(zip(sites, counts, strict=True)))
        self._blank = Expansion.from_message(section(state, "blank"))
        self._inverse_hessian = state["inverse_hessian"]
        self._search = LBFGS(np.empty(0), self._inverse_hessian.__matmul__)
        self._search.restore(section(state, "search"))

    def _notes(self) -> list[str]:
        size = self._blank.coef.size
        sent = {site: size * count for site, count in self._n_replies.items()}
        notes = exposure_notes(self.sites.censuses, self._blank.n_features, sent)
        classes = self.sites.total.classes
        if unknown := np.setdiff1d(classes, self._blank.classes).tolist():
            notes.append(
                f"The model lacks the classes {unknown}, whose sites joined after "
                "set-up. Run again with all sites."
            )
        return notes

    def _expansion(self, W: Array) -> Expansion:
        return replace(self._blank, coef=self._basis @ W)


def gradient_bound(W: Array, weight: float, size: float) -> float:
    """Bound each entry of any rows' gradient at `W`, by Cauchy and Schwarz.

    `weight` is the rows' number times their largest weight, and `size` bounds the root
    mean square length of their orthonormal features.
    """
    score = size * np.linalg.norm(W, axis=-2).max()
    return float(2 * weight * size * (W.shape[-1] - 1) * (1 + np.sqrt(2) * score))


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
