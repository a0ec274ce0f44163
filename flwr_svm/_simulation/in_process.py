"""Carrying a run's messages between objects in one process."""

from collections.abc import Iterable, Iterator, Mapping

from .._protocol.message import RefusalError, wire_size
from .._server.coordinator import Coordinator
from .._server.envelope import Envelope
from .._site.site import Site
from .._utils.typing import Array
from .._utils.validation import DataError


def run_in_process(coordinator: Coordinator, sites: Iterable[Site]) -> None:
    """Train to the end. The caller owns every site, so a site's error is raised."""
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

    while not coordinator.done:
        coordinator.receive(deliver(coordinator.requests(nodes)))
        for name, reason in coordinator.roster.missing.items():
            raise ValueError(f"Site {name!r} cannot take part: {reason}.")
        if requests := coordinator.evaluation_requests(nodes):
            coordinator.receive_evaluations(deliver(requests))
