"""Type names shared by the whole package."""

from collections.abc import Callable
from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
StrPath: TypeAlias = str | PathLike[str]
DPHook: TypeAlias = Callable[[Array, Array], Any]
