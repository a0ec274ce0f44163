"""The transport between a driver and sites that are objects in one process."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .._config.policy import SitePolicy
from .._protocol.message import RefusalError, wire_size
from .._server.driver import Driver
from .._server.envelope import Envelope
from .._site.site import Site
from .._utils.typing import Array, DPHook
from .._utils.validation import DataError


class Part(NamedTuple):
    """One simulated site's name and data, as `SVMClient` takes them."""

    name: str
    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None


def build_sites(
    driver: Driver,
    parts: Iterable[Part],
    policy: SitePolicy,
    dp_hook: DPHook | None = None,
) -> Iterator[Site]:
    """Yield a site for each part of the data; for a masked run, with a made-up key."""
    for name, X, y, weights, groups in parts:
        own_policy = policy
        if driver.is_masked:
            from .made_up import made_up_policy  # Most runs need no cryptography.

            own_policy = made_up_policy(policy, driver.study, name)
        yield Site(
            X,
            y,
            name,
            own_policy,
            dp_hook=dp_hook,
            sample_weight=weights,
            groups=groups,
        )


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
    while not driver.done:
        run_round(driver, nodes)
        requests = driver.evaluation_requests(nodes)
        if requests:
            driver.receive_evaluations(_deliver(requests, nodes))


def run_round(driver: Driver, nodes: Mapping[str, Site]) -> None:
    """Run one round among sites by name. It raises as `run_in_process` does."""
    driver.receive(_deliver(driver.requests(nodes), nodes))
    for name, reason in driver.roster.missing.items():
        raise ValueError(f"Site {name!r} cannot take part: {reason}.")


def _deliver(
    requests: Mapping[str, list[Array]], nodes: Mapping[str, Site]
) -> Iterator[Envelope]:
    for name, request in requests.items():
        reply = nodes[name].reply(request)
        if isinstance(reply.error, RefusalError | DataError):
            cause = str(reply.error).rstrip(".")
            raise ValueError(f"Site {name!r} cannot take part: {cause}.")
        if reply.error:
            raise reply.error
        arrays = reply.arrays
        yield Envelope(name, name, arrays, wire_size(arrays))
