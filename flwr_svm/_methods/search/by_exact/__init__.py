"""The search that fits every trial as "exact" would, on one pool for them all."""

from ...._protocol.replies import Sends
from ...base import Method
from ..base import MAX_ROUNDS
from .server import SearchByExact
from .site import answer

SEARCH_BY_EXACT = Method(SearchByExact, answer, Sends.ROWS, MAX_ROUNDS)
