"""What real sites would agree on for masks, made up for simulated ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._config.policy import SitePolicy
from .._config.study import Study
from .._preprocessing.class_spellings import common_classes
from .._preprocessing.table import MISSING, Categories, Table, match_names
from .._secagg.identity import made_up_key, made_up_roster
from .._utils.labels import check_labels
from .._utils.typing import Array


def made_up_study(
    study: Study,
    sites: Iterable[str],
    tables: Iterable[tuple[Any, Any]] = (),
    estimator: Any = None,
) -> Study:
    """Return a study that has all that masks need.

    Parameters
    ----------
    study : Study
        The user's, which may be empty. Its classes and categories are kept.
    sites : iterable of str
        The sites' names. Each gets a made-up key.
    tables : iterable of tuple (X, y), default=()
        The sites' data, which give the classes and categories that `study` lacks.
    estimator : estimator, default=None
        Only a classifier has classes. None stands for one.

    Returns
    -------
    study : Study
    """
    class_lists = []
    categories = defaultdict(set)
    numeric = set()
    for X, y in tables:
        if estimator is None or is_classifier(estimator):
            class_lists.append(check_labels(y, len(y)).classes)
        if not isinstance(X, Table):
            continue
        for name, column in X.columns.items():
            if isinstance(column, Categories):
                categories[name].update(column.counts().keys() - {MISSING})
            elif not np.isnan(column).all():
                numeric.add(name)
    for name in match_names(categories, study.categories):
        del categories[name]
    for name in numeric.intersection(categories):
        if not categories[name] <= {"True", "False"}:
            raise ValueError(
                f"The column {name!r} holds text at one site but numbers at another, "
                "and a column has one type. Correct it or, if the numbers are "
                "codes, list each one's meaning under [values] in the study file."
            )
    lists: dict[str, Any] = {
        name: sorted(values) for name, values in categories.items() if values
    }
    return replace(
        study,
        classes=study.classes or _all_classes(class_lists),
        categories=lists | study.categories,
        sites=dict(made_up_roster(sites)),
        test_sites=[],
        validators=[],
    )


def _all_classes(lists: list[Array]) -> list[Any]:
    """Return the sites' classes as one list, reconciled as a server would."""
    common = common_classes(lists)
    if common is not None:
        lists = [common]
    classes = {label for own in lists for label in own.tolist()}
    if any(isinstance(label, str) for label in classes):
        return sorted(set(map(str, classes)))
    return sorted(classes)


def made_up_policy(policy: SitePolicy, study: Study, site: str) -> SitePolicy:
    """Return a simulated site's policy under masks.

    Parameters
    ----------
    policy : SitePolicy
        What may leave the site.
    study : Study
        From `made_up_study`.
    site : str
        The site's name, from which its key is made.

    Returns
    -------
    policy : SitePolicy
    """
    masks: dict[str, Any] = {
        "study": study.without_budget(),  # The run's options have dealt with that.
        "identity_key": made_up_key(site),
    }
    return replace(policy, **masks)
