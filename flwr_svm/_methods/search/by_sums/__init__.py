"""The search that sends no rows: each trial is fitted from sums, as in "sums"."""

from ...._protocol.replies import Sends
from ...base import Method
from ..base import MAX_ROUNDS
from .server import SearchBySums
from .site import answer

SEARCH_BY_SUMS = Method(SearchBySums, answer, Sends.SUMS, MAX_ROUNDS)
