"""A message as records, for Flower's Message API."""

from collections.abc import Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from flwr.common import NDArray, bytes_to_ndarray

ARRAYS, SMALL_ARRAYS = "arrays", "small-arrays"
SMALL_BYTES = 2**16


def to_record(arrays: Sequence[NDArray]) -> ArrayRecord:
    """Number the arrays, so that their order survives, and show their names too."""
    names = ["header", *str(arrays[0]).split(" ")[1:]]
    return ArrayRecord(
        {
            f"{index:06}:{name}": Array(array)
            for index, (name, array) in enumerate(zip(names, arrays, strict=True))
        }
    )


def from_record(record: ArrayRecord) -> list[NDArray]:
    return [record[key].numpy() for key in sorted(record)]


def to_content(arrays: Sequence[NDArray], config: ConfigRecord) -> RecordDict:
    """Lay arrays out for the journey between the server and a site.

    A SuperLink stores and serves each `Array` by itself, which costs far more than a
    small one's bytes. So those share one record. Rows always travel as an `Array`.
    """
    large, small = ArrayRecord(), ConfigRecord()
    for key, array in to_record(arrays).items():
        if len(array.data) > SMALL_BYTES or ":rows" in key:
            large[key] = array
        else:
            small[key] = array.data
    return RecordDict({ARRAYS: large, SMALL_ARRAYS: small, "config": config})


def blobs_of(content: RecordDict) -> list[bytes]:
    """Return the arrays of `to_content`, in order and still in NumPy's format."""
    small = content.config_records.get(SMALL_ARRAYS, ConfigRecord())
    large = content.array_records.get(ARRAYS, ArrayRecord())
    blobs = {key: it for key, it in small.items() if isinstance(it, bytes)}
    blobs |= {key: array.data for key, array in large.items()}
    return [blobs[key] for key in sorted(blobs)]


def from_content(content: RecordDict) -> list[NDArray]:
    return decoded(blobs_of(content))


def decoded(blobs: Sequence[bytes]) -> list[NDArray]:
    """Leave out what is garbled: the reader then refuses a message as not whole."""
    try:
        arrays = [bytes_to_ndarray(blob) for blob in blobs]
    except Exception:
        return []
    return [array for array in arrays if isinstance(array, np.ndarray)]
