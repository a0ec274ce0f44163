"""Waiting for nodes, never without a limit."""

import time
from collections.abc import Callable, Collection

from .._utils.validation import check_seconds
from . import logger

POLL_SECONDS = 0.2


class NodeWaiter:
    """Waits for enough nodes before a run, and for a lost one between its rounds."""

    def __init__(self, least: int, wait_timeout: float, rejoin_timeout: float) -> None:
        self._least = least
        self._wait_timeout = check_seconds(wait_timeout, "wait_timeout")
        self._rejoin_timeout = check_seconds(rejoin_timeout, "rejoin_timeout")
        self._seen: set[str] = set()
        self._given_up: set[str] = set()

    def gather(
        self, list_nodes: Callable[[], Collection[str]], expected: Collection[str]
    ) -> set[str]:
        """Return the nodes for a round, in which those of `expected` are wanted."""
        if not self._seen:
            self._wait_for_start(list_nodes)
        deadline, is_announced = time.monotonic() + self._rejoin_timeout, False
        while True:
            nodes = set(list_nodes())
            absent = set(expected) - nodes
            # A site may come back on a new node.
            n_lacking = len(absent - self._given_up) - len(nodes - self._seen)
            if n_lacking <= 0:
                self._given_up &= absent
                break
            if time.monotonic() >= deadline:
                self._given_up = absent
                break
            if not is_announced:
                is_announced = True
                logger.info(
                    "waiting up to %g s for %d site(s) to come back",
                    self._rejoin_timeout,
                    n_lacking,
                )
            time.sleep(POLL_SECONDS)
        self._seen |= nodes
        return nodes

    def _wait_for_start(self, list_nodes: Callable[[], Collection[str]]) -> None:
        deadline, announced = time.monotonic() + self._wait_timeout, None
        while (count := len(list_nodes())) < self._least:
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{count} site(s) connected in {self._wait_timeout:g} s, but the "
                    f"run needs {self._least}. Start the others, or raise wait_timeout "
                    "(wait-timeout in run config)."
                )
            if count != announced:
                announced = count
                logger.info("waiting for sites: %d of %d connected", count, self._least)
            time.sleep(POLL_SECONDS)
