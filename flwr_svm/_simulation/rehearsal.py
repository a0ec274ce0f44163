"""Choosing masks for simulated sites, whose tables one person owns.

Masks hide the sites from the server, which then cannot compare them. So a simulation
first goes through set-up without masks, and keeps what the comparison finds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._config.options import AUTO, Options
from .._config.policy import WITHHOLDS_NOTHING, SitePolicy
from .._config.study import Study
from .._server.checkpoint import was_masked
from .._server.driver import Driver
from .._server.mask_choice import Consortium, MaskChoice, choose_masks, may_be_masked
from .._server.plan import checked_options
from .._utils.typing import StrPath
from .transport import Part, build_sites, run_round

# Every pair of sites has a mask, and one process computes them all.
MAX_SITES_BY_DEFAULT = 100
_NO_SET_UP = (
    "masks cannot take these tables as they are; secure_aggregation=True gives the "
    "cause"
)


def with_masks_chosen(
    options: Options,
    parts: Iterable[Part],
    eval_set: Any,
    policy: SitePolicy,
    checkpoint: StrPath | None = None,
) -> Options:
    """Return the options for simulated sites; under masks, with a made-up study.

    Parameters
    ----------
    options : Options
        The user's.
    parts : iterable of Part
        One for each site. They are read only if the options allow masks.
    eval_set : tuple (X_test, y_test), EvalSets or None
        Test rows on the server.
    policy : SitePolicy
        That of every site.
    checkpoint : path, default=None
        The run's.

    Returns
    -------
    options : Options
    """
    checked = checked_options(options)
    if not may_be_masked(checked):
        return options
    try:
        return _rehearsed(checked, list(parts), eval_set, policy, checkpoint)
    except ValueError:
        if options.secure_aggregation != AUTO:
            raise
        # If masks are not the cause, the run itself will name it.
        return replace(options, secure_aggregation=MaskChoice.unmasked(_NO_SET_UP))


def _rehearsed(
    options: Options,
    parts: Sequence[Part],
    eval_set: Any,
    policy: SitePolicy,
    checkpoint: StrPath | None,
) -> Options:
    from .made_up import made_up_study  # Most runs need no cryptography.

    choice = _choice(options, parts, policy, checkpoint)
    if not choice.is_masked:
        return replace(options, secure_aggregation=choice)
    study = Study.of(options.study)
    names = [part.name for part in parts]
    if options.method == "private":  # It may take no fact from the data.
        study = made_up_study(study, names)
        return replace(options, study=study, secure_aggregation=choice)

    unmasked = replace(options, secure_aggregation=False)
    plain = _set_up(unmasked, parts, eval_set, WITHHOLDS_NOTHING)
    tables = (_weighted(part.X, part.y, part.sample_weight) for part in parts)
    study = made_up_study(study, names, tables, options.estimator)
    choice = MaskChoice(True, tuple(plain.differences))
    masked = replace(options, study=study, secure_aggregation=choice)
    lenient = replace(WITHHOLDS_NOTHING, max_colluding=policy.max_colluding)
    if _set_up(masked, parts, None, lenient).coding != plain.coding:
        raise ValueError(
            "Under masks no site names its classes or categories, and these sites "
            "spell theirs in ways that no one list covers. List them, with their "
            "spellings under [values], in a study file."
        )
    return masked


def _choice(
    options: Options,
    parts: Sequence[Part],
    policy: SitePolicy,
    checkpoint: StrPath | None,
) -> MaskChoice:
    n_with_rows = sum(len(part.y) > 0 for part in parts)
    consortium = Consortium(n_with_rows, max_colluding=policy.max_colluding)
    earlier = was_masked(checkpoint)
    choice = choose_masks(options, consortium, earlier)
    if not choice.is_masked or options.secure_aggregation != AUTO or earlier:
        return choice
    if policy.study is not None:
        return MaskChoice.unmasked(
            "the sites' policy has a study file, which made-up keys would replace"
        )
    if len(parts) > MAX_SITES_BY_DEFAULT:
        return MaskChoice.unmasked(
            f"masks among over {MAX_SITES_BY_DEFAULT} simulated sites are slow, and "
            "take secure_aggregation=True"
        )
    return choice


def _set_up(
    options: Options, parts: Sequence[Part], eval_set: Any, policy: SitePolicy
) -> Driver:
    """Return a run that has gone through set-up, and no further."""
    options = replace(options, tune=False, probability=False, validation=None)
    driver = Driver(options, eval_set)
    sites = build_sites(driver, parts, policy)
    nodes = {site.name: site for site in sites}
    while not driver.is_under_way:
        run_round(driver, nodes)
    return driver


def _weighted(X: Any, y: Any, weights: Any) -> tuple[Any, Any]:
    """Return the rows that have a weight above zero."""
    if weights is None:
        return X, y
    kept = weights.nonzero()[0]
    return X[kept], y[kept]
