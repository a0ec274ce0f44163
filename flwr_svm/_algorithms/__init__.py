"""The algorithms: programs for the server, each beside the queries that it asks.

Importing this package registers every query, so a site knows them all. It must stay
free of scikit-learn until a query needs that.
"""

from typing import Any

from . import evaluation, statistics, validation
from .base import Method
from .exact.method import Exact
from .pooling.method import Pooling
from .private.method import Private
from .sums.method import Sums
from .tuning.base import Search
from .tuning.by_exact import SearchByExact
from .tuning.by_sums import SearchBySums

__all__ = ["METHODS", "SEARCHES", "evaluation", "statistics", "validation"]

METHODS: dict[str, type[Method[Any]]] = {
    "exact": Exact,
    "pooling": Pooling,
    "sums": Sums,
    "private": Private,
}
SEARCHES: dict[str, type[Search[Any]]] = {"sums": SearchBySums, "exact": SearchByExact}
