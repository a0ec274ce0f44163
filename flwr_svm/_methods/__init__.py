"""The training methods: each a server half and a site half that exchange messages."""

from .base import Method
from .exact import Exact
from .pooling import Pooling

METHODS: dict[str, type[Method]] = {"exact": Exact, "pooling": Pooling}


def find_method(name: str) -> type[Method]:
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}; got {name!r}.")
    return METHODS[name]
