"""The training methods: each a server half and a site half that exchange messages."""

from typing import Any

from .base import Method, Options
from .exact import Exact
from .pooling import Pooling
from .private import Private
from .sums import Sums

METHODS: dict[str, type[Method[Any]]] = {
    "exact": Exact,
    "pooling": Pooling,
    "sums": Sums,
    "private": Private,
}


def find_method(name: str, options: Options) -> type[Method[Any]]:
    """Return the named method, which must be one that reads every option given."""
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}; got {name!r}.")
    for option, value in vars(options).items():
        if value is not None and option not in (
            "max_rounds",
            *METHODS[name].takes_options,
        ):
            owners = [
                repr(k) for k, it in METHODS.items() if option in it.takes_options
            ]
            raise ValueError(
                f"{option} applies only to method={' or '.join(owners)}; got "
                f"method={name!r}. Change the method, or leave it out."
            )
    return METHODS[name]
