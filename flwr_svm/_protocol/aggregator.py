"""The one place where the sites' sums are checked and added up."""

from typing import Any

from .layout import Layout
from .message import Message


class Aggregator:
    """Holds the sites' answers to one request, until their total is wanted."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.parts: dict[str, dict[str, Any]] = {}  # by site

    def add(self, site: str, reply: Message) -> None:
        """Take in a site's sums, or raise `MalformedError` and take none."""
        self.parts[site] = {k: it.read(reply, k) for k, it in self._layout.items()}

    def total(self) -> dict[str, Any]:
        """Add in the order of the sites' names, so that rounding is always the same."""
        parts = [self.parts[site] for site in sorted(self.parts)]
        return {
            name: it.add([part[name] for part in parts])
            for name, it in self._layout.items()
            if parts
        }
