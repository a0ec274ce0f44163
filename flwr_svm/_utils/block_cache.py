"""Keeping what a site computes from its rows, for the next round."""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator

from .typing import Array

# For all the sites of one process together. Further blocks are computed each time.
MAX_BYTES = 5 * 2**29  # 2.5 GiB

_kept_bytes: dict[int, int] = {}  # by each block's id, for as long as it lives


class BlockCache:
    """Blocks of values, by a key that stands for the function of the rows.

    A result never depends on what is kept. Blocks are kept only from a key's second
    use, so that a site that is rebuilt for every message spends nothing on them.
    """

    def __init__(self) -> None:
        self._rows: Array | None = None
        self._blocks: dict[bytes, list[Array]] = {}

    def keep_only(self, keys: Collection[bytes]) -> None:
        """Free the blocks of all other keys."""
        self._blocks = {key: self._blocks[key] for key in keys if key in self._blocks}

    def map(
        self,
        key: bytes,
        function: Callable[[Array], Array],
        X: Array,
        blocks: Iterable[slice],
    ) -> Iterator[tuple[slice, Array]]:
        """Yield each block, with the function's values for its rows.

        Parameters
        ----------
        key : bytes
            Equal keys must mean the same function and the same blocks.
        function : callable
        X : {ndarray, SparseRows} of shape (n_rows, n_features)
        blocks : iterable of slice

        Yields
        ------
        block : slice
        values : ndarray
            Not to be changed.
        """
        if X is not self._rows:
            self._rows = X
            self._blocks = {}
        may_keep = key in self._blocks
        kept = self._blocks.setdefault(key, [])
        for index, block in enumerate(blocks):
            if index < len(kept):
                yield block, kept[index]
                continue
            values = function(X[block])
            may_keep = may_keep and _reserve(values)
            if may_keep:
                kept.append(values)
            yield block, values


def _reserve(values: Array) -> bool:
    """Count an array against the cap until it is freed, if there is room."""
    if sum(_kept_bytes.copy().values()) + values.nbytes > MAX_BYTES:
        return False
    _kept_bytes[id(values)] = values.nbytes
    weakref.finalize(values, _kept_bytes.pop, id(values))
    return True
