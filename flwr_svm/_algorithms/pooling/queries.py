"""What "pooling" asks of a site."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..._federation.local import LocalData
from ..._federation.query import RowQuery, Selection
from ..._protocol.codec import INLINE
from ..._svm.params import Params
from ..._svm.rows import Rows, merge_repeats, stack
from ..._svm.solver import local_support
from ..._utils.matrices import dense_if_narrow
from ..pool import first_of_each_class

# Rows of each class that a site sends in place of support vectors if it cannot fit.
FALLBACK_ROWS = 10


@dataclass(frozen=True)
class SupportVectors(RowQuery):
    """Asks a site to fit its rows beside `vectors`, and send the support vectors."""

    params: Params
    vectors: Annotated[Rows, INLINE]

    accepts_dp_hook = True

    def max_rows(self, n_ids: int) -> int:
        return n_ids + len(self.vectors)

    def select(self, data: LocalData) -> Selection:
        own = data.rows
        if not own:
            return Selection(np.empty(0, np.int64))
        both = stack([replace(own, X=dense_if_narrow(own.X)).once(), self.vectors])
        _, distinct = merge_repeats(both)
        support = local_support(self.params, both[distinct])
        if support is None:
            order = np.random.default_rng(0).permutation(len(own))
            quotas = np.full(len(own.y.classes), FALLBACK_ROWS)
            return Selection(first_of_each_class(order, own.y, quotas))
        chosen = distinct[support]
        is_own = chosen < len(own)
        return Selection(chosen[is_own], echoed=both[chosen[~is_own]])
