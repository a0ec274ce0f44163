"""Test rows, on the server or at a site."""

from collections.abc import Callable, Sequence
from typing import Any

from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import check_features
from .preprocessor import as_table, is_table
from .table import Table


class EvalSets(list[Any]):
    """Several pairs (X_test, y_test), one from each file, to be scored together."""


def check_eval_set(
    eval_set: Any, targets: Callable[[Any, int, str], Labels], name: str = "eval_set"
) -> tuple[Table | Array, Labels] | None:
    """Return the test rows and their labels, or None if there are none."""
    if eval_set is None:
        return None
    if not isinstance(eval_set, Sequence) or len(eval_set) != 2:
        raise ValueError(
            f"{name} must be one pair, (X_test, y_test). For OneClassSVM, y_test may "
            "be None."
        )
    X = (as_table if is_table(eval_set[0]) else check_features)(
        eval_set[0], f"X of {name}"
    )
    y = targets(eval_set[1], len(X), f"y of {name}")
    return (X, y) if len(X) else None
