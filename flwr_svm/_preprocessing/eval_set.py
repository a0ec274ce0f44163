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
    """Check a user's test rows.

    Parameters
    ----------
    eval_set : tuple (X_test, y_test) or None
    targets : callable
        Checks the labels, given them, the number of rows and what to call them.
    name : str, default="eval_set"
        What to call the pair in messages.

    Returns
    -------
    rows : tuple (X, y) or None
        None if there is no test row.
    """
    if eval_set is None:
        return None
    if not isinstance(eval_set, Sequence) or len(eval_set) != 2:
        raise ValueError(
            f"{name} must be one pair, (X_test, y_test). For OneClassSVM, y_test may "
            "be None."
        )
    X, y = eval_set
    check = as_table if is_table(X) else check_features
    X = check(X, f"X of {name}")
    y = targets(y, len(X), f"y of {name}")
    return (X, y) if len(X) else None
