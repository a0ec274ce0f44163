"""The methods and the searches, by name."""

from .exact import EXACT
from .pooling import POOLING
from .private import PRIVATE
from .search.by_exact import SEARCH_BY_EXACT
from .search.by_sums import SEARCH_BY_SUMS
from .sums import SUMS

METHODS = {"exact": EXACT, "pooling": POOLING, "sums": SUMS, "private": PRIVATE}
SEARCHES = {"sums": SEARCH_BY_SUMS, "exact": SEARCH_BY_EXACT}
