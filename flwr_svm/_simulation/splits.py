"""Ways to split one table's rows between sites, and names for those sites."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._preprocessing.people import person_codes
from .._utils.typing import Array

_N_SEEDS = 2**31


def iid_split(n_rows: int, n_sites: int, random_state: Any) -> Array:
    """Assign rows at random to sites of equal size.

    Parameters
    ----------
    n_rows : int
    n_sites : int
    random_state : int, RandomState or None

    Returns
    -------
    sites : ndarray of shape (n_rows,)
        The index of each row's site.
    """
    return np.asarray(check_random_state(random_state).permutation(n_rows) % n_sites)


def dirichlet_split(y: Array, n_sites: int, alpha: float, random_state: Any) -> Array:
    """Share each class out between the sites in Dirichlet proportions.

    Parameters
    ----------
    y : ndarray of shape (n_samples,)
        Class labels.
    n_sites : int
    alpha : float
        The concentration. A small one skews more, and can leave a site empty.
    random_state : int, RandomState or None

    Returns
    -------
    sites : ndarray of shape (n_samples,)
        The index of each row's site.
    """
    if not 0 < alpha < np.inf:
        raise ValueError(f"The Dirichlet alpha must be positive; got {alpha!r}.")
    rng = check_random_state(random_state)
    sites = np.empty(len(y), np.int64)
    for label in np.unique(y):
        shares = np.random.default_rng(rng.randint(_N_SEEDS)).dirichlet(
            [alpha] * n_sites
        )
        sites[y == label] = rng.choice(n_sites, np.sum(y == label), p=shares)
    return sites


def one_class_split(y: Array, n_sites: int, random_state: Any) -> Array:
    """Give each site rows of one class only.

    Parameters
    ----------
    y : ndarray of shape (n_samples,)
        Class labels.
    n_sites : int
        At least the number of classes.
    random_state : int, RandomState or None

    Returns
    -------
    sites : ndarray of shape (n_samples,)
        The index of each row's site.
    """
    classes = np.unique(y)
    if n_sites < len(classes):
        raise ValueError(
            f"One class a site needs at least {len(classes)} sites; got {n_sites}."
        )
    sites = np.empty(len(y), np.int64)
    for code, label in enumerate(classes):
        owners = np.arange(code, n_sites, len(classes))
        n_rows = int(np.sum(y == label))
        sites[y == label] = owners[iid_split(n_rows, len(owners), random_state)]
    return sites


def by_person(ids: Array | None, n_rows: int, split: Callable[[Array], Array]) -> Array:
    """Split people instead of rows, so that a person's rows share a site.

    Parameters
    ----------
    ids : ndarray of shape (n_rows,) or None
        Each row's person. With None, every row is one.
    n_rows : int
    split : callable
        Given the position of each person's first row, it returns their sites.

    Returns
    -------
    sites : ndarray of shape (n_rows,)
        The index of each row's site.
    """
    if ids is None:
        return split(np.arange(n_rows))
    codes = person_codes(ids)
    _, first_rows = np.unique(codes, return_index=True)
    return np.asarray(split(first_rows)[codes])


def iid_split_by_person(
    ids: Array | None, n_rows: int, n_sites: int, random_state: Any
) -> Array:
    """Do as `iid_split`, with people in place of rows; see `by_person`."""
    return by_person(
        ids, n_rows, lambda rows: iid_split(len(rows), n_sites, random_state)
    )


def site_name(index: int, n_sites: int) -> str:
    """Name a simulated site, so that names sort in the order of their numbers."""
    return f"site-{index:0{len(str(n_sites - 1))}d}"


def file_site_names(paths: Sequence[Path]) -> list[str]:
    """Name each site after its file, with the folder where names are not enough."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError(
            "A file is named twice, so its rows would count twice. Name it once."
        )
    names = [path.name for path in paths]
    return names if len(set(names)) == len(names) else list(map(str, paths))
