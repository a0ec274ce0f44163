"""Type names shared by the whole package."""

from collections.abc import Callable
from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
StrPath: TypeAlias = str | PathLike[str]
# Called as hook(X, y) on rows that are about to leave a site; returns the X to send.
DPHook: TypeAlias = Callable[[Array, Array], Any]
