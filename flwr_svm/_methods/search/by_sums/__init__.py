"""The search that sends no rows: each trial is fitted from sums, as in "sums".

Landmarks cannot follow a sharp kernel, so they would underrate a large gamma. Unless
"sums" itself is to train the winner, the kernel is made of random Fourier features.
"""

from ...._protocol.replies import Sends
from ...base import Method
from ..base import MAX_ROUNDS
from .server import SearchBySums
from .site import answer

SEARCH_BY_SUMS = Method(SearchBySums, answer, Sends.SUMS, MAX_ROUNDS)
