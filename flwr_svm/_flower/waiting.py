"""Waiting for nodes, never without a limit."""

import time
from collections.abc import Callable, Collection

from .._utils.validation import check_seconds
from . import logger

POLL_SECONDS = 0.2

ListNodes = Callable[[], Collection[str]]


class NodeWaiter:
    """Waits for enough nodes before a run, and for a lost one between its rounds.

    Parameters
    ----------
    min_nodes : int
        The number of nodes that the run needs to start.
    wait_timeout : float
        The seconds to wait for those, before a `TimeoutError`.
    rejoin_timeout : float
        The seconds to wait, once, for a node that has gone offline.
    """

    def __init__(
        self, min_nodes: int, wait_timeout: float, rejoin_timeout: float
    ) -> None:
        self._min_nodes = min_nodes
        self._wait_timeout = check_seconds(wait_timeout, "wait_timeout")
        self._rejoin_timeout = check_seconds(rejoin_timeout, "rejoin_timeout")
        self._seen: set[str] = set()
        self._given_up: set[str] = set()

    def gather(self, list_nodes: ListNodes, expected: Collection[str]) -> set[str]:
        """Return the nodes for a round, after any wait for absent ones.

        Parameters
        ----------
        list_nodes : callable
            Returns the ids of the nodes that are connected now.
        expected : collection of str
            The nodes of the sites that have joined the run.

        Returns
        -------
        nodes : set of str
        """
        if not self._seen:
            self._wait_for_start(list_nodes)
        deadline = time.monotonic() + self._rejoin_timeout
        is_announced = False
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

    def _wait_for_start(self, list_nodes: ListNodes) -> None:
        """Wait until enough nodes are connected, or raise `TimeoutError`."""
        deadline = time.monotonic() + self._wait_timeout
        announced = None
        while True:
            count = len(list_nodes())
            if count >= self._min_nodes:
                return
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{count} site(s) connected in {self._wait_timeout:g} s, but the "
                    f"run needs {self._min_nodes}. Start the others, or raise "
                    "wait_timeout (wait-timeout in run config)."
                )
            if count != announced:
                announced = count
                logger.info(
                    "waiting for sites: %d of %d connected", count, self._min_nodes
                )
            time.sleep(POLL_SECONDS)
