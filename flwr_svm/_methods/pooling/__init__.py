"""The classic method: pool every site's support vectors, fit, and send those back."""

from ..._protocol.replies import Sends
from ..base import Method
from .server import Pooling
from .site import answer

POOLING = Method(
    Pooling,
    answer,
    Sends.ROWS,
    max_rounds=3,
    stopping_rule="the support vectors no longer change",
    options=("max_pool_size",),
    takes_dp_hook=True,
)
