"""Carrying a run's messages between objects in one process."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from .._protocol.message import RefusalError, wire_size
from .._protocol.reply import Reply
from .._server.coordinator import Coordinator
from .._site.gate import Site
from .._site.outgoing import Outgoing
from .._utils.typing import Array
from .._utils.validation import DataError


def run_in_process(coordinator: Coordinator, sites: Iterable[Site]) -> None:
    """Train to the end. The caller owns every site, so a site's error is raised."""
    nodes = {site.name: site for site in sites}

    def deliver(
        requests: Mapping[str, list[Array]],
        answer: Callable[[Site, list[Array]], Outgoing],
    ) -> Iterator[Reply]:
        for name, request in requests.items():
            reply = answer(nodes[name], request)
            if isinstance(reply.error, RefusalError | DataError):
                cause = str(reply.error).rstrip(".")
                raise ValueError(f"Site {name!r} cannot take part: {cause}.")
            if reply.error:
                raise reply.error
            arrays = reply.arrays
            yield Reply(name, name, arrays, wire_size(arrays))

    while not coordinator.done:
        coordinator.receive(deliver(coordinator.requests(nodes), Site.reply))
        for name, reason in coordinator.roster.missing.items():
            raise ValueError(f"Site {name!r} cannot take part: {reason}.")
        if requests := coordinator.evaluation_requests(nodes):
            coordinator.receive_evaluations(deliver(requests, Site.evaluate))
