"""The budget of the private method, and the public facts about the data."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._preprocessing.preprocessor import Feature, Preprocessor
from .._preprocessing.table import check_names, tidy
from .._privacy.accounting import check_budget
from .._utils.labels import check_labels
from .._utils.typing import Array

PYTHON_EXAMPLE = "Privacy(epsilon=1.0, delta=1e-5, bounds=(low, high), classes=[0, 1])"
TOML_EXAMPLE = """\
    epsilon = 1.0
    delta = 1e-5
    classes = ["ill", "well"]
    [bounds]
    age = [0, 110]
    [categories]
    ward = ["north", "south"]"""

_MAX_BOUND = 1e150  # Its square is still a finite float.


@dataclass(frozen=True, eq=False)
class Privacy:
    """The budget of one run of `method="private"`, and what is public about the data.

    Take the facts from a code book or from common knowledge. Reading them off the
    data, even a minimum or the list of labels, breaks the guarantee.

    Parameters
    ----------
    epsilon : float
        The run is (epsilon, delta)-differentially private for each person at each
        site that knows its people by `groups`, and else for each row.
        From 0.001 to 100; a smaller value gives more privacy, and more noise.
    delta : float
        At least 1e-15 and below 1. It should be well below `1 / n_samples`.
    bounds : tuple (low, high) or dict, default=None
        The range of each feature. For arrays, each of `low` and `high` is a float or
        an array-like of shape (n_features,). For tables, a dict maps each numeric
        column's name to its `(low, high)`. Values beyond the bounds are clipped, and
        loose bounds cost little. Required unless `categories` is given.
    classes : array-like of shape (n_classes,), default=None
        Every class. Rows with another label are ignored. Required.
    categories : dict of str to list, default=None
        For tables, each text column's categories. Any other value is encoded as all
        zeros. A column in neither `bounds` nor `categories` is not used.

    See Also
    --------
    SitePolicy : A site's cap on what all runs together may spend.

    Examples
    --------
    For an array of two features:

    >>> from flwr_svm import Privacy
    >>> privacy = Privacy(1.0, 1e-5, bounds=(0, [16, 200]), classes=[0, 1, 2])

    For a table:

    >>> privacy = Privacy(
    ...     epsilon=1.0,
    ...     delta=1e-5,
    ...     bounds={"age": (0, 110)},
    ...     classes=["ill", "well"],
    ...     categories={"ward": ["north", "south"]},
    ... )
    """

    epsilon: float
    delta: float
    bounds: Any = None
    classes: Any = None
    categories: Mapping[str, Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)
        required = {"classes": self.classes, "bounds": self.categories or self.bounds}
        for name, value in required.items():
            if value is None:
                raise ValueError(
                    f"{name} must be given, and never read from the data, as in "
                    f"{PYTHON_EXAMPLE}."
                )
        listed_classes(self.classes)
        if public_columns(self) is None:
            _check_bounds(self.bounds, "bounds")


def listed_classes(listed: Any) -> Array:
    """Check a user's list of classes.

    Parameters
    ----------
    listed : array-like of shape (n_classes,)
        Two or more labels that differ, even when they are read from a file.

    Returns
    -------
    classes : ndarray of shape (n_classes,)
        The labels, sorted.
    """
    from .._preprocessing.cells import label_codes

    labels = list(listed) if np.iterable(listed) else []
    classes = check_labels(labels, len(labels), "classes").classes
    # In a file, "1" and "1.0" are the same label, and "NA" is a missing one.
    codes = label_codes(classes, classes)
    are_distinct = np.array_equal(codes, np.arange(len(labels)))
    if len(classes) < 2 or not are_distinct or isinstance(listed, str):
        raise ValueError(
            f"classes must list two or more different labels; got {listed!r}."
        )
    return classes


def public_columns(privacy: Privacy) -> Preprocessor | None:
    """Return the preprocessing of the named columns; None if the data are arrays."""
    if not isinstance(privacy.bounds, Mapping) and not privacy.categories:
        return None
    return listed_columns(privacy.bounds or {}, privacy.categories or {})


def listed_names(privacy: Privacy) -> list[str]:
    """Return the names of the columns that are used; none if the data are arrays."""
    columns = public_columns(privacy)
    return columns.names if columns else []


def listed_columns(bounds: Any, categories: Any) -> Preprocessor:
    """Build the preprocessing of a table from public facts alone.

    Parameters
    ----------
    bounds : dict of str to (low, high)
        The range of each numeric column.
    categories : dict of str to list
        The categories of each text column.

    Returns
    -------
    preprocessor : Preprocessor
        It maps each range to [-1, 1], and one-hot encodes the categories.
    """
    from .._preprocessing.cells import as_categories

    if not isinstance(bounds, Mapping) or not isinstance(categories, Mapping):
        raise ValueError(
            "With categories, both they and bounds must be given by column name."
        )
    features = []
    for name, pair in bounds.items():
        low, high = _check_bounds(pair, f"bounds of {name!r}", max_ndim=0)
        centre = float(low + high) / 2
        scale = float(high - low) / 2
        features.append(Feature(tidy(name), centre, scale))
    for name, values in categories.items():
        if isinstance(values, str) or not np.iterable(values) or not list(values):
            raise ValueError(f"categories of {name!r} must be a list; got {values!r}.")
        names = as_categories(np.array(list(values), object)).present()
        features.append(Feature(tidy(name), categories=tuple(names)))
    if not features:
        raise ValueError("bounds and categories name no column. Give at least one.")
    check_names([feature.name for feature in features], "The list of columns")
    return Preprocessor(tuple(features), imputes=True)


def public_bounds(privacy: Privacy, n_columns: int) -> tuple[Array, Array]:
    """Return each feature's bounds, after any preprocessing.

    Parameters
    ----------
    privacy : Privacy
        The public facts.
    n_columns : int
        The number of columns at the sites. It is not used if the columns are named.

    Returns
    -------
    low, high : ndarray of shape (n_features,)
    """
    columns = public_columns(privacy)
    if columns:
        n_numeric = sum(feature.categories is None for feature in columns.features)
        is_numeric = np.arange(columns.n_features_out) < n_numeric
        return np.where(is_numeric, -1.0, 0.0), np.ones(len(is_numeric))
    low, high = _check_bounds(privacy.bounds, "bounds")
    if low.ndim and len(low) != n_columns:
        raise ValueError(
            f"bounds has {len(low)} value(s) a side, but the sites have {n_columns} "
            "features. Give one number a side, or one for each feature."
        )
    return np.full(n_columns, low), np.full(n_columns, high)


def with_named_bounds(privacy: Privacy, names: Sequence[str]) -> Privacy:
    """Attach bounds that were given by position to the columns of one table."""
    if public_columns(privacy):
        return privacy
    low, high = public_bounds(privacy, len(names))
    bounds = {name: (low[index], high[index]) for index, name in enumerate(names)}
    return replace(privacy, bounds=bounds)


def _check_bounds(pair: Any, name: str, max_ndim: int = 1) -> tuple[Array, Array]:
    """Return `low` and `high` as float arrays of one shape, or raise."""
    with suppress(TypeError, ValueError):
        sides = [np.asarray(side, np.float64) for side in pair]
        low, high = np.broadcast_arrays(*sides)
        is_valid = (low > -_MAX_BOUND) & (low < high) & (high < _MAX_BOUND)
        if low.ndim <= max_ndim and is_valid.all():
            return low, high
    raise ValueError(
        f"{name} must be a finite pair (low, high) with low below high; got {pair!r}."
    )
