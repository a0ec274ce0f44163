"""The exact method: grow a working set until no row anywhere violates its model.

A row outside the margin has no part in an SVM. So once every row that stayed at its
site lies outside the margin of the pool's model, that model meets the optimality
conditions of the central problem.
"""

from ..._protocol.replies import Sends
from ..base import Method
from .server import Exact
from .site import answer

EXACT = Method(
    Exact,
    answer,
    Sends.ROWS,
    max_rounds=50,
    stopping_rule="no site has a row left inside the margin",
    options=("max_pool_size",),
    certifies=True,
)
