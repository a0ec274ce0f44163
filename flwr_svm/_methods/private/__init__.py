"""The private method: preconditioned gradient descent on clipped sums with noise.

Three rounds learn the features' centres, their spreads and their Gram matrix; each
later one is a step.
"""

from ..._protocol.replies import Sends
from ..base import Method
from .server import Private
from .site import answer

PRIVATE = Method(
    Private,
    answer,
    Sends.NOISY_SUMS,
    max_rounds=13,
    stopping_rule="the budget is spent",
    options=("privacy",),
)
