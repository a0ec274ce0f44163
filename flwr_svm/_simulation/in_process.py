"""The transport between a driver and sites that are objects in one process."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._config.options import Options
from .._config.policy import SitePolicy
from .._config.study import Study
from .._protocol.message import RefusalError, wire_size
from .._server.driver import Driver
from .._server.envelope import Envelope
from .._site.site import Site
from .._utils.typing import Array, DPHook
from .._utils.validation import DataError


def simulate(
    options: Options,
    parts: Sequence[tuple[str, Any, Any, Any]],
    eval_set: Any,
    policy: SitePolicy,
    dp_hook: DPHook | None = None,
    log: Callable[[str], None] | None = None,
) -> Driver:
    """Build a site for each part of the data, and train on them.

    Parameters
    ----------
    options : Options
    parts : sequence of tuple (name, X, y, sample_weight)
        One for each site. The weights may be None.
    eval_set : tuple (X_test, y_test), EvalSets or None
        Test rows on the server.
    policy : SitePolicy
        That of every site. For masks, each gets a made-up key as well.
    dp_hook : callable, default=None
        That of every site; see `SVMClient`.
    log : callable, default=None
        Called with each line of progress.

    Returns
    -------
    driver : Driver
        The finished run, with its model and its report.
    """
    policies = dict.fromkeys((name for name, *_ in parts), policy)
    if options.secure_aggregation is True:
        from .made_up import made_up_policy, made_up_study

        tables = () if options.privacy else (_weighted(*data) for _, *data in parts)
        study = made_up_study(
            Study.of(options.study), policies, tables, options.estimator
        )
        options = replace(options, study=study)
        policies = {name: made_up_policy(policy, study, name) for name in policies}
    driver = Driver(options, eval_set, log=log)
    sites = (
        Site(X, y, name, policies[name], dp_hook=dp_hook, sample_weight=weights)
        for name, X, y, weights in parts
    )
    run_in_process(driver, sites)
    return driver


def _weighted(X: Any, y: Any, weights: Array | None) -> tuple[Any, Any]:
    """Return the rows that have a weight above zero."""
    if weights is None:
        return X, y
    kept = np.flatnonzero(weights)
    return X[kept], y[kept]


def run_in_process(driver: Driver, sites: Iterable[Site]) -> None:
    """Run a driver to the end.

    Parameters
    ----------
    driver : Driver
    sites : iterable of Site

    Raises
    ------
    ValueError
        If a site cannot take part. The caller owns every site, so the text gives the
        whole cause, and any other error at a site is raised as it is.
    """
    nodes = {site.name: site for site in sites}

    def deliver(requests: Mapping[str, list[Array]]) -> Iterator[Envelope]:
        for name, request in requests.items():
            reply = nodes[name].reply(request)
            if isinstance(reply.error, RefusalError | DataError):
                cause = str(reply.error).rstrip(".")
                raise ValueError(f"Site {name!r} cannot take part: {cause}.")
            if reply.error:
                raise reply.error
            arrays = reply.arrays
            yield Envelope(name, name, arrays, wire_size(arrays))

    while not driver.done:
        driver.receive(deliver(driver.requests(nodes)))
        for name, reason in driver.roster.missing.items():
            raise ValueError(f"Site {name!r} cannot take part: {reason}.")
        requests = driver.evaluation_requests(nodes)
        if requests:
            driver.receive_evaluations(deliver(requests))
