"""What real sites would agree on for masks, made up for simulated ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._config.policy import SitePolicy
from .._config.study import Study
from .._preprocessing.table import MISSING, Categories, Table, match_names
from .._secagg.identity import made_up_key, made_up_roster
from .._utils.labels import check_labels


def made_up_study(
    study: Study,
    sites: Iterable[str],
    tables: Iterable[tuple[Any, Any]] = (),
    estimator: Any = None,
) -> Study:
    """Give the sites keys. Take from typed `tables` the lists that `study` lacks."""
    classes: set[Any] = set()
    categories, numeric = defaultdict(set), set()
    for X, y in tables:
        if estimator is None or is_classifier(estimator):
            classes.update(check_labels(y, len(y)).classes.tolist())
        for name, column in X.columns.items() if isinstance(X, Table) else ():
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
    if len({isinstance(it, str) for it in classes}) > 1:
        classes = set(map(str, classes))
    lists: dict[str, Any] = {k: sorted(it) for k, it in categories.items() if it}
    return replace(
        study,
        classes=study.classes or sorted(classes),
        categories=lists | study.categories,
        sites=dict(made_up_roster(sites)),
        test_sites=[],
        validators=[],
    )


def made_up_policy(policy: SitePolicy, study: Study, site: str) -> SitePolicy:
    """Return a simulated site's policy, with a made-up key for a made-up study."""
    masks: dict[str, Any] = {
        "study": study.without_budget(),  # The run's options have dealt with that.
        "identity_key": made_up_key(site),
    }
    return replace(policy, **masks)
