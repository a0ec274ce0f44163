"""A study across machines: what `flwr-svm keygen`, `serve` and `join` are made of.

The coordinator runs a `Hub`: Flower's SuperLink on loopback, behind a `Listener` that
admits only the roster. Each site runs Flower's SuperNode, and answers its messages in
its own process. Neither side executes the bundle that Flower sends with a run.
"""

from collections.abc import Callable
from typing import TypeAlias

Log: TypeAlias = Callable[[str], None]
