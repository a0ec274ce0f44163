"""The public facts that the private method needs."""

from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True, eq=False)
class Privacy:
    """The budget of one run of `method="private"`, and what is public about the data.

    Take the facts from a code book or from common knowledge. Reading them off the
    data, even a minimum or the list of labels, breaks the guarantee.

    Parameters
    ----------
    epsilon, delta : float
        The run is (epsilon, delta)-differentially private for each row at each site.
    bounds : (low, high), or mapping of column name to (low, high)
        For arrays, each of `low` and `high` is one number or one for each feature.
        Values beyond them are clipped. Loose bounds cost little.
    classes : sequence of labels
        Every class. Rows with another label count for nothing.
    categories : mapping of column name to sequence, default=None
        For tables, each text column's categories. Other values count as none of
        them. A column in neither `bounds` nor `categories` is not used.

    Examples
    --------
    >>> for_arrays = Privacy(1.0, 1e-5, bounds=(0, [16, 200]), classes=[0, 1, 2])
    >>> for_tables = Privacy(
    ...     1.0, 1e-5, {"age": (0, 110)}, ["ill", "well"], {"ward": ["north", "south"]}
    ... )
    """

    epsilon: float
    delta: float
    bounds: Any = None
    classes: Any = None
    categories: Mapping[str, Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)
        for name, value in (
            ("classes", self.classes),
            ("bounds", self.categories or self.bounds),
        ):
            if value is None:
                raise ValueError(
                    f"{name} must be given, and never read from the data, as in "
                    f"{PYTHON_EXAMPLE}."
                )
        listed_classes(self.classes)
        if public_columns(self) is None:
            _interval(self.bounds, "bounds")


def listed_classes(listed: Any) -> Array:
    from .._preprocessing.cells import label_codes

    given = list(listed) if np.iterable(listed) else []
    classes = check_labels(given, len(given), "classes").classes
    codes = label_codes(classes, classes)  # "1" and "1.0" are one, and "NA" is none.
    is_distinct = len(classes) == len(given) and (codes == np.arange(len(codes))).all()
    if len(classes) < 2 or not is_distinct or isinstance(listed, str):
        raise ValueError(
            f"classes must list two or more different labels; got {listed!r}."
        )
    return classes


def public_columns(privacy: Privacy) -> Preprocessor | None:
    """Return preprocessing that maps named columns' bounds to ±1; None for arrays."""
    if not isinstance(privacy.bounds, Mapping) and not privacy.categories:
        return None
    return listed_columns(privacy.bounds or {}, privacy.categories or {})


def listed_columns(bounds: Any, categories: Any) -> Preprocessor:
    from .._preprocessing.cells import as_categories

    if not isinstance(bounds, Mapping) or not isinstance(categories, Mapping):
        raise ValueError(
            "With categories, both they and bounds must be given by column name."
        )
    features = []
    for name, pair in bounds.items():
        low, high = _interval(pair, f"bounds of {name!r}", max_ndim=0)
        features.append(
            Feature(tidy(name), float(low + high) / 2, float(high - low) / 2)
        )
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
    """Return each feature's bounds, after any preprocessing."""
    if columns := public_columns(privacy):
        n_numbers = sum(feature.categories is None for feature in columns.features)
        is_number = np.arange(columns.n_features_out) < n_numbers
        return np.where(is_number, -1.0, 0.0), np.ones(len(is_number))
    low, high = _interval(privacy.bounds, "bounds")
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
    pairs = zip(*public_bounds(privacy, len(names)), strict=True)
    return replace(privacy, bounds=dict(zip(names, pairs, strict=True)))


def _interval(pair: Any, name: str, max_ndim: int = 1) -> tuple[Array, Array]:
    try:
        low, high = np.broadcast_arrays(
            *(np.asarray(side, np.float64) for side in pair)
        )
        is_sound = (
            low.ndim <= max_ndim
            and ((low < high) & (np.maximum(-low, high) < 1e150)).all()
        )
    except (TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise ValueError(
            f"{name} must be a finite pair (low, high) with low below high; got "
            f"{pair!r}."
        )
    return low, high
