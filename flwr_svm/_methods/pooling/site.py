"""The site half: fit its own rows beside the server's, and send the support vectors."""

from dataclasses import replace

import numpy as np

from ..._protocol.message import Message, take_text
from ..._protocol.replies import RowsReply
from ..._svm.params import Params
from ..._svm.rows import Rows, merge_repeats, stack
from ..._svm.solver import local_support
from ..._utils.matrices import dense_if_narrow
from ..._utils.typing import Array
from ..pool import first_of_each_class

# Rows of each class that a site sends in place of support vectors if it cannot fit.
STAND_INS = 10


def answer(rows: Rows, request: Message) -> RowsReply:
    if not rows:
        return RowsReply(np.empty(0, np.int64))
    received = Rows.from_message(request)
    both = stack([replace(rows, X=dense_if_narrow(rows.X)).once(), received])
    pool, first = without_repeats(both)
    support = local_support(Params.from_json(take_text(request, "params")), pool)
    if support is None:
        order = np.random.default_rng(0).permutation(len(rows))
        quotas = np.full(len(rows.y.classes), STAND_INS)
        return RowsReply(first_of_each_class(order, rows.y, quotas))
    chosen = first[support]
    echoed = both[chosen[chosen >= len(rows)]].to_message()
    return RowsReply(chosen[chosen < len(rows)], echoed=echoed)


def without_repeats(rows: Rows) -> tuple[Rows, Array]:
    _, first = merge_repeats(rows)
    return rows[first], first
