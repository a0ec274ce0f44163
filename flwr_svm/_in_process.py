"""Carrying a run's messages between objects in one process."""

from collections.abc import Iterable

from ._coordinator import Coordinator
from ._message import RefusalError, pack, wire_size
from ._reply import Reply
from ._site import Site
from ._typing import Array


def run_in_process(coordinator: Coordinator, sites: Iterable[Site]) -> None:
    """Train to the end. The caller owns every site, so a site's error is raised."""
    nodes = {site.name: site for site in sites}

    def reply(name: str, arrays: list[Array]) -> Reply:
        return Reply(name, arrays, wire_size(arrays))

    while not coordinator.done:
        replies = {}
        for name, request in coordinator.requests(nodes).items():
            try:
                replies[name] = reply(name, nodes[name].reply(request)[0])
            except RefusalError as error:
                raise ValueError(
                    f"Site {name!r} cannot take part: {str(error).rstrip('.')}."
                ) from None
        coordinator.receive(replies)
        for name, reason in coordinator.missing.items():
            raise ValueError(f"Site {name!r} cannot take part: {reason}.")
        if requests := coordinator.evaluation_requests(nodes):
            coordinator.receive_evaluations(
                {
                    name: reply(name, pack(nodes[name].evaluate(request).to_message()))
                    for name, request in requests.items()
                }
            )
