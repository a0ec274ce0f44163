"""A message as an `ArrayRecord`, for Flower's Message API."""

from collections.abc import Sequence

from flwr.app import Array, ArrayRecord
from flwr.common import NDArray


def to_record(arrays: Sequence[NDArray]) -> ArrayRecord:
    """Number the arrays, so that their order survives, and show their names too."""
    names = ["header", *str(arrays[0]).split(" ")[1:]]
    return ArrayRecord(
        {
            f"{index:06}:{name}": Array(array)
            for index, (name, array) in enumerate(zip(names, arrays, strict=True))
        }
    )


def in_order(record: ArrayRecord) -> list[Array]:
    return [record[key] for key in sorted(record)]


def from_record(record: ArrayRecord) -> list[NDArray]:
    return [array.numpy() for array in in_order(record)]
