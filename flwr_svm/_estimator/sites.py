"""Splitting the rows that `fit` is given among simulated sites."""

from typing import Any

import numpy as np

from .._preprocessing.people import person_codes
from .._preprocessing.table import Table
from .._simulation.splits import iid_split_by_person, site_name
from .._simulation.transport import Part
from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import check_count

# What missing values turn into when they are converted to strings.
_MISSING_NAMES = {"nan", "None", "<NA>", "NaT", ""}


def assign_sites(
    sites: Any, n_rows: int, n_sites: Any, random_state: Any, ids: Array | None
) -> Labels:
    """Check the user's `sites`, or else draw a site for each person.

    Parameters
    ----------
    sites : array-like of shape (n_rows,) or None
        The name or number of each row's site.
    n_rows : int
        The number of rows.
    n_sites : int
        The number of sites to draw from, if `sites` is None.
    random_state : int, RandomState instance or None
        Controls the draw.
    ids : ndarray of shape (n_rows,) or None
        Each row's person.

    Returns
    -------
    row_sites : Labels
        Each row's site, as an index into the sites' names.
    """
    if sites is None:
        n_sites = check_count(n_sites, "n_sites")
        names = [site_name(index, n_sites) for index in range(n_sites)]
        codes = iid_split_by_person(ids, n_rows, n_sites, random_state)
        return Labels(codes, np.array(names))

    sites = np.asarray(sites)
    if sites.shape != (n_rows,):
        raise ValueError(
            f"sites has shape {sites.shape}, but must name the site of each "
            f"of the {n_rows} rows. For a random split, set n_sites instead."
        )
    if sites.dtype.kind == "f" and (sites[np.isfinite(sites)] % 1).any():
        raise ValueError(
            "sites holds fractions, but must name or number each row's site. "
            "The third argument of fit is sites: pass weights as "
            "sample_weight=..., or convert these names to strings."
        )
    row_sites = Labels.of(sites.astype(str))
    missing = _MISSING_NAMES.intersection(row_sites.classes.tolist())
    if missing:
        raise ValueError(
            f"sites holds the missing value {min(missing)!r}, but every row "
            "needs a site. Name it, or drop those rows."
        )
    return row_sites


def split_by_site(
    X: Table | Array,
    y: Any,
    weights: Array | None,
    ids: Array | None,
    row_sites: Labels,
) -> list[Part]:
    """Give each site its rows, in their original order.

    Parameters
    ----------
    X : Table or ndarray of shape (n_rows, n_features)
        The rows of all sites.
    y : Labels or ndarray of shape (n_rows,)
        Their targets.
    weights : ndarray of shape (n_rows,) or None
        Their sample weights.
    ids : ndarray of shape (n_rows,) or None
        Their people.
    row_sites : Labels
        The result of `assign_sites`.

    Returns
    -------
    parts : list of Part
        One for each site, even if it has no rows.
    """
    order = np.argsort(row_sites.codes, kind="stable")
    shares = np.split(order, np.cumsum(row_sites.counts)[:-1])
    return [
        Part(name, X[rows], y[rows], _take(weights, rows), _take(ids, rows))
        for name, rows in zip(row_sites.classes.tolist(), shares, strict=True)
    ]


def n_people_at_several_sites(ids: Array | None, row_sites: Labels) -> int:
    """Count the ids that occur at more than one site."""
    if ids is None:
        return 0
    pairs = np.unique([person_codes(ids), row_sites.codes], axis=1)
    return int(np.sum(np.bincount(pairs[0]) > 1))


def _take(values: Array | None, rows: Array) -> Array | None:
    return None if values is None else values[rows]
