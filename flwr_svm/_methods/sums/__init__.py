"""The sums method: sites send a loss and its gradient, summed over their rows.

That is data minimisation, with no guarantee: the sums are equations in the rows.
"""

from ..._protocol.replies import Sends
from ..base import Method
from .server import Sums
from .site import answer

SUMS = Method(
    Sums,
    answer,
    Sends.SUMS,
    max_rounds=14,
    stopping_rule="the loss no longer falls",
    options=("n_landmarks",),
)
