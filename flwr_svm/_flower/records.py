"""A message as records, for Flower's Message API."""

from collections.abc import Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from flwr.common import NDArray, bytes_to_ndarray

ARRAYS = "arrays"
SMALL_ARRAYS = "small-arrays"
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
    """Undo `to_record`."""
    return [record[key].numpy() for key in sorted(record)]


def to_content(arrays: Sequence[NDArray], config: ConfigRecord) -> RecordDict:
    """Lay a request or a reply out as the content of a Flower message.

    A SuperLink stores and serves each `Array` by itself, which costs far more than a
    small one's bytes. So those share one record. Rows always travel as an `Array`.

    Parameters
    ----------
    arrays : sequence of ndarray
        A message, as `pack` returns it.
    config : ConfigRecord
        Sent as the record "config".

    Returns
    -------
    content : RecordDict
    """
    large = ArrayRecord()
    small = ConfigRecord()
    for key, array in to_record(arrays).items():
        if len(array.data) > SMALL_BYTES or ":rows" in key:
            large[key] = array
        else:
            small[key] = array.data
    return RecordDict({ARRAYS: large, SMALL_ARRAYS: small, "config": config})


def to_bare_content(arrays: Sequence[NDArray]) -> RecordDict:
    """Do as `to_content` with no config, and save the calls that empty records cost."""
    content = to_content(arrays, ConfigRecord())
    return RecordDict({name: record for name, record in content.items() if record})


def blobs_of(content: RecordDict) -> list[bytes]:
    """Return the arrays of `to_content`, in order and still in NumPy's format."""
    small = content.config_records.get(SMALL_ARRAYS, ConfigRecord())
    large = content.array_records.get(ARRAYS, ArrayRecord())
    blobs = {key: blob for key, blob in small.items() if isinstance(blob, bytes)}
    blobs |= {key: array.data for key, array in large.items()}
    return [blobs[key] for key in sorted(blobs)]


def from_content(content: RecordDict) -> list[NDArray]:
    """Return the arrays of `to_content`, in order."""
    return decoded(blobs_of(content))


def decoded(blobs: Sequence[bytes]) -> list[NDArray]:
    """Read arrays from bytes. If any is garbled, `unpack` will refuse the result."""
    try:
        arrays = [bytes_to_ndarray(blob) for blob in blobs]
    except Exception:
        return []
    return [array for array in arrays if isinstance(array, np.ndarray)]
