"""Carrying a run's messages between objects in one process."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from .._protocol.message import RefusalError, wire_size
from .._protocol.reply import Reply
from .._server.coordinator import Coordinator
from .._site.gate import Site
from .._utils.typing import Array


def run_in_process(coordinator: Coordinator, sites: Iterable[Site]) -> None:
    """Train to the end. The caller owns every site, so a site's error is raised."""
    nodes = {site.name: site for site in sites}

    def deliver(
        requests: Mapping[str, list[Array]],
        answer: Callable[[Site, list[Array]], tuple[list[Array], object]],
    ) -> Iterator[Reply]:
        for name, request in requests.items():
            try:
                arrays, _ = answer(nodes[name], request)
            except RefusalError as error:
                raise ValueError(
                    f"Site {name!r} cannot take part: {str(error).rstrip('.')}."
                ) from None
            yield Reply(name, name, arrays, wire_size(arrays))

    while not coordinator.done:
        coordinator.receive(deliver(coordinator.requests(nodes), Site.reply))
        for name, reason in coordinator.roster.missing.items():
            raise ValueError(f"Site {name!r} cannot take part: {reason}.")
        if requests := coordinator.evaluation_requests(nodes):
            coordinator.receive_evaluations(deliver(requests, Site.evaluate))
