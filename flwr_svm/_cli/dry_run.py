"""Whether a site would take part in each method, and what would then leave it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from .._algorithms import METHODS
from .._config.node import NodeConfig
from .._config.options import Options
from .._config.policy import (
    UNRESTRICTED,
    SitePolicy,
    check_method_allowed,
    check_spend,
)
from .._config.privacy import public_columns
from .._federation.query import Sends
from .._preprocessing.table import Table, select
from .._privacy.accounting import affordable_cost
from .._privacy.ledger import recorded_cost
from .._protocol.message import RefusalError
from .._report.report import Report
from .._server.driver import Driver
from .._simulation.transport import run_in_process
from .._site.gate import Gate
from .._site.site import Site
from .._site.tables import GivenData, SiteTables
from .._svm.params import Params
from .._tasks import task_of
from .._utils.typing import Array

_MAX_ROWS = 10_000  # for an estimate; with more rows, a smaller share leaves
_SET_UP = (
    "column names, class sizes, means, variances and the categories' counts; for "
    "probabilities or validation, histograms of scores"
)
_LEAVES = {
    "exact": f"raw rows near the margin, with their labels; {_SET_UP}",
    "pooling": f"its support vectors, which are raw rows; {_SET_UP}",
    "sums": f"summed losses and gradients, without noise; {_SET_UP}",
    "private": "its number of columns, and clipped sums with noise",
}


def verdicts(
    site: NodeConfig, run_config: Mapping[str, str], estimator: Any
) -> Iterator[tuple[str, list[str]]]:
    """Yield each method, with lines of which the first is the verdict."""
    policy = site.policy
    if site.data_path is None:
        leaves = (
            "What leaves: confusion counts and histograms of the final model's scores."
        )
        yield "any", ["takes part as an outside validator", leaves]
        return
    task = task_of(Params.from_estimator(estimator))
    for name in task.methods:
        refusal = _refusal(site, name)
        if refusal:
            yield name, ["refuses", f"Nothing leaves but the reason: {refusal}."]
            continue
        X, y, _ = site.rows({**run_config, "method": name})
        assert X is not None
        sends = METHODS[name].sends
        if sends is Sends.NOISY_SUMS:
            verdict, *details = _with_noise(site, X)
        else:
            tables = SiteTables(site.name, GivenData(X, y), site.study, policy, task)
            rows = tables.all_rows
            options = Options(estimator, method=name, study=site.study, preprocess=True)
            try_out = _with_rows if sends is Sends.ROWS else _with_sums
            verdict, *details = try_out(policy, rows.table, rows.y.values(), options)
        if policy.identity_key is not None:
            details.append("Only in a run with secure aggregation, and under masks.")
        yield name, [verdict, f"What leaves: {_LEAVES[name]}.", *details]


def _refusal(site: NodeConfig, method: str) -> RefusalError | None:
    """Ask the site's gate. One with a key lets sums out only in a run with masks."""
    sends = METHODS[method].sends
    policy = site.policy
    if sends is not Sends.ROWS:
        policy = replace(policy, identity_key=None)
    gate = Gate(site.name, policy, None, site.study)
    try:
        check_method_allowed(site.study, method)
        gate.permit(sends)
    except RefusalError as error:
        return error
    return None


def _with_rows(policy: SitePolicy, X: Table, y: Array, options: Options) -> list[str]:
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_MAX_ROWS])
    cap = policy.max_row_share
    try:
        report = _alone(X[rows], y[rows], options, UNRESTRICTED)
    except ValueError as error:
        verdict = "takes part" if cap == 1 else "takes part as far as its cap allows"
        return [verdict, f"Its rows alone give no estimate of their share: {error}"]
    share = report.rows_disclosed / len(rows)
    lines = [
        f"Share of its rows: about {share:.2f}, by a trial of {options.estimator!r} on "
        f"{len(rows):,} of them. Beside other sites' rows it is usually less."
    ]
    if share > cap:
        way_out = f"That is over max-row-share = {cap:g}. Raise it, or use sums."
        return ["takes part, but may stop at its cap", *lines, way_out]
    return ["takes part", *lines]


def _with_sums(policy: SitePolicy, X: Table, y: Array, options: Options) -> list[str]:
    classes, counts = np.unique(y, return_counts=True)
    small = classes[counts < policy.min_class_rows].tolist()
    lines = []
    if small and is_classifier(options.estimator):
        lines.append(f"It withholds the small classes {small}.")
    if policy.allow_sums or policy.max_row_share == 1:
        return ["takes part", *lines]
    lines.append("Its sums count against max-row-share, unless it sets allow-sums.")
    limits = SitePolicy(  # with none of its files
        allow_raw_rows=policy.allow_raw_rows,
        max_row_share=policy.max_row_share,
        min_class_rows=policy.min_class_rows,
    )
    try:
        _alone(X, y, options, limits)
    except ValueError as error:
        if "max_row_share" in str(error):
            return ["would stop at its cap", *lines]
        return ["takes part as far as its cap allows", *lines]
    return ["takes part", *lines]


def _with_noise(site: NodeConfig, X: Table) -> list[str]:
    lines = []
    if site.policy.allow_raw_rows or site.policy.allow_sums:
        lines.append("There is no guarantee while its policy also lets exact data out.")
    if site.study.epsilon is None:
        return ["takes part, within the ledger's balance", *lines]
    privacy = site.study.privacy()
    try:
        columns = public_columns(privacy)
        if columns:
            select(X, columns.names)
        cost = affordable_cost(privacy.epsilon, privacy.delta)
        check_spend(site.policy, recorded_cost(str(site.policy.ledger)) + cost)
    except ValueError as error:
        return ["refuses", f"The reason: {str(error).rstrip('.')}."]
    return [f"takes part, at the study's epsilon of {privacy.epsilon:g}", *lines]


def _alone(X: Table, y: Array, options: Options, policy: SitePolicy) -> Report:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        driver = Driver(options)
        run_in_process(driver, [Site(X, y, "alone", policy=policy)])
    return driver.report
