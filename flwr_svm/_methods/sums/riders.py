"""The models without a fold or a site, which ride in the main model's messages."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._config.options import SITE_OUT, Options
from ..._metrics.calibration import N_FOLDS
from ..._protocol.message import Message, compose, nest, section
from ..._protocol.spec import Reals
from ..._utils.typing import Array
from ..base import Federation
from ..search.folds import fold_request
from .descent import Descent
from .loss import LossSums
from .site import ALL_ROWS, NO_ROWS
from .spaces import Space


class Riders:
    def __init__(self, sites: Federation, options: Options) -> None:
        self._sites = sites
        self.n_folds = N_FOLDS * options.needs_folds
        self.has_sites = SITE_OUT in (options.validation or ())
        self.left_out: list[str] = []
        self.descents: list[Descent] = []  # the folds', and then the sites'
        self._coef: Array | None = None

    def start(self, space: Space, blank: Array, saved: Message) -> None:
        """Begin at `blank` weights, or carry on from `state`.

        The main model's start was fitted to sums over all rows, and would flatter them.
        """
        sites = self._sites
        self.left_out = [
            it
            for it in sorted(sites.site_statistics)
            if self.has_sites and sites.have_rows([it])
        ]
        self.left_out = saved["left_out"].tolist() if saved else self.left_out
        count = self.n_folds + len(self.left_out)
        self.descents = [Descent(space, blank) for _ in range(count)]
        for index, descent in enumerate(self.descents if saved else ()):
            descent.restore(section(saved, str(index)))

    def request(self, site: str, classes: Array) -> Message:
        if not self.descents:
            return {}
        if self._coef is None:
            self._coef = np.array([it.trial for it in self.descents])
        own = [ALL_ROWS if it == site else NO_ROWS for it in self.left_out]
        folds = fold_request(self._sites, site, classes, N_FOLDS)
        return folds | compose(riders=self._coef, held_out=[*range(self.n_folds), *own])

    def spec(
        self, shape: tuple[int, ...], bound_at: Callable[[Array], float]
    ) -> dict[str, Reals]:
        if not (count := len(self.descents)):
            return {}
        bound = bound_at(np.array([it.search.trial for it in self.descents]))
        kinds = (
            Reals((count,)),
            Reals((count, *shape), bound),
            Reals((count,), is_signed=False),
        )
        return {
            f"rider.{name}": it
            for name, it in zip(LossSums._fields, kinds, strict=True)
        }

    def tell(self, sums: Mapping[str, Any]) -> None:
        self._coef = None
        for index, descent in enumerate(self.descents):
            descent.tell(
                LossSums(*(sums[f"rider.{it}"][index] for it in LossSums._fields))
            )

    def state(self) -> Message:
        state = compose(left_out=self.left_out) if self.descents else {}
        for index, descent in enumerate(self.descents):
            state |= nest(str(index), descent.state())
        return state
