"""The server's side of the rounds that find where the rows lie, before any gradient.

One gives each class's moments, from which stand-ins are drawn. The next gives the
kernel sums of each class's rows at its stand-ins, from which those get their weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import Message, compose, nest, section
from ..._protocol.spec import Reals, Spec
from ..._svm.params import Params
from ..._utils.typing import Array
from ..base import Federation
from . import sizing
from .landmarks import place_landmarks
from .scaling import moment_bound
from .site import KERNEL_SUMS, MOMENTS
from .stand_ins import StandIns, blind_stand_ins, class_stand_ins


@dataclass
class Survey:
    """Ask `request` and `update` until it `is_done`; then take the `result`.

    It serves one or more kernels, which differ only in gamma.
    """

    scaled: DataStatistics
    kernels: Sequence[Params]
    n_landmarks: int
    step: str = ""  # what is to be asked next
    # By class: its covariance or -1, its stand-ins, and its most rows in one reply.
    groups: Array = field(default_factory=lambda: np.empty(0, np.int64))
    sizes: Array = field(default_factory=lambda: np.empty(0, np.int64))
    most_rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    _stand_ins: StandIns | None = None
    _kernel_sums: Array | None = None  # (n_kernels, n_stand_ins)

    @classmethod
    def plan(
        cls,
        sites: Federation,
        scaled: DataStatistics,
        kernels: Sequence[Params],
        size: sizing.Size,
    ) -> "Survey":
        if not size.surveys:
            return cls(scaled, kernels, size.n_landmarks)
        seen, d = sizing.seen_counts(sites), scaled.n_features
        return cls(
            scaled,
            kernels,
            size.n_landmarks,
            MOMENTS,
            sizing.covariance_groups(seen, d),
            sizing.stand_ins_by_class(seen, size.n_landmarks, d),
            seen.max(axis=0),
        )

    @property
    def is_done(self) -> bool:
        return not self.step

    def request(self) -> Message:
        """The caller adds the scaling. A site leaves out a class that has too few rows.

        Under masks none is left out, as only the total is seen.
        """
        request = compose(step=self.step, classes=self.scaled.classes)
        if self.step == MOMENTS:
            for_covariance = sizing.rows_for_covariance(self.scaled.n_features)
            return request | compose(
                groups=self.groups + 1,
                fewest_rows=[sizing.ROWS_PER_MEAN, for_covariance],
            )
        assert self._stand_ins is not None
        return request | compose(
            params=self.kernels[0].to_json(),
            gammas=[it.gamma for it in self.kernels],
            stand_ins=self._stand_ins.points[self._is_asked[self._stand_ins.codes]],
            sizes=self.sizes * self._is_asked,
            fewest_rows=self._rows_for_kernel_sums,
        )

    def spec(self) -> Spec:
        if self.step == KERNEL_SUMS:
            shape = len(self.kernels), int(self.sizes @ self._is_asked)
            return {"kernel_sums": Reals(shape, 2.0 * self.scaled.n_rows, False)}
        n_classes, d = len(self.groups), self.scaled.n_features
        shapes: dict[str, tuple[int, ...]] = {"counts": (n_classes,)}
        shapes |= dict.fromkeys(["sums", "squares"], (n_classes, d))
        if n_groups := int(self.groups.max()) + 1:
            shapes |= {"product_counts": (n_classes,), "product_sums": (n_classes, d)}
            shapes |= {"products": (n_groups, d * (d + 1) // 2)}
        bound = moment_bound(self.scaled)
        return {name: Reals(shape, bound) for name, shape in shapes.items()}

    def update(self, sums: Mapping[str, Array]) -> None:
        if self.step == MOMENTS:
            self._stand_ins = class_stand_ins(
                self.scaled, sums, self.groups, self.sizes
            )
            self.step = KERNEL_SUMS if self._is_asked.any() else ""
        else:
            is_asked = np.repeat(self._is_asked, self.sizes)
            self._kernel_sums = np.zeros((len(self.kernels), len(is_asked)))
            self._kernel_sums[:, is_asked], self.step = sums["kernel_sums"], ""

    def result(self, index: int = 0) -> tuple[StandIns, Array]:
        """Return the weighted stand-ins and the landmarks for one of the kernels."""
        if self._stand_ins is None:
            blind = blind_stand_ins(self.scaled, self.n_landmarks)
            return blind, blind.points[: self.n_landmarks]
        sums = self._kernel_sums
        return place_landmarks(
            self._stand_ins,
            self.kernels[index],
            self.n_landmarks,
            self.groups >= 0,
            np.zeros(self.sizes.sum()) if sums is None else sums[index],
        )

    def state(self) -> Message:
        """It is saved only while it is under way."""
        state = compose(**{name: getattr(self, name) for name in _SAVED})
        drawn = self._stand_ins.to_message() if self._stand_ins else {}
        return state | nest("stand_ins", drawn)

    @classmethod
    def restored(
        cls, scaled: DataStatistics, kernels: Sequence[Params], state: Message
    ) -> "Survey":
        saved: dict[str, Any] = {
            k: state[k] if state[k].ndim else state[k].item() for k in _SAVED
        }
        drawn = section(state, "stand_ins")
        survey = cls(scaled, kernels, **saved)
        return replace(survey, _stand_ins=StandIns(**drawn)) if drawn else survey

    @property
    def _rows_for_kernel_sums(self) -> Array:
        cells = sizing.CELLS_PER_KERNEL_SUM * self.sizes
        rows = -(-cells // self.scaled.n_features)
        return np.asarray(np.maximum(sizing.ROWS_PER_MEAN, rows))

    @property
    def _is_asked(self) -> Array:
        """By class: whether it gives kernel sums."""
        is_large = self.most_rows >= self._rows_for_kernel_sums
        return np.asarray((self.groups >= 0) & is_large)


_SAVED = [it.name for it in fields(Survey)[2:] if not it.name.startswith("_")]
