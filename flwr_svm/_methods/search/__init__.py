"""Cross-validated searches, each a method that runs before the training one."""

from .base import Search
from .by_exact import SearchByExact
from .by_sums import SearchBySums

SEARCHES: dict[str, type[Search]] = {"sums": SearchBySums, "exact": SearchByExact}
