"""Sending a request's large arrays compressed, and only as far as a site lacks them.

Such an array travels as a parcel of bytes, under its name and an "@": its own digest,
that of the array on which it builds, and a zlib stream of two arrays in NumPy's format.
These are the new rows and, for each row, its step from the one before among the old
rows and the new. An array that has not changed needs no stream.

Replies are never packed, so that what leaves a site can be read on the wire.
"""

import hashlib
import io
import zlib
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from .._utils.typing import Array
from .message import UNSIGNED, MalformedError, Message, RefusalError, take

MIN_BYTES = 2**11
MAX_BYTES = 2**32  # of all the parcels of a request, once they are opened
_MARK, _NO_BASE = "@", bytes(32)
# By digest. The sites of one process hold one copy of the model between them.
_opened: WeakValueDictionary[bytes, Array] = WeakValueDictionary()


class Kept(NamedTuple):
    digest: bytes
    array: Array


class LostError(Exception):
    """A parcel builds on an array that the site no longer has."""


class Packer:
    """Packs one batch of requests, and builds once each parcel that sites share."""

    def __init__(self) -> None:
        self._by_id: dict[int, Kept] = {}
        self._parcels: dict[tuple[bytes, bytes], Array] = {}

    def packed(
        self, request: Message, kept: Mapping[str, Kept]
    ) -> tuple[Message, dict[str, Kept]]:
        """Return the request for a site that has `kept`, and what it will then have."""
        message, keeps = {}, {}
        for name, array in request.items():
            if array.nbytes < MIN_BYTES:
                message[name] = array
                continue
            if id(array) not in self._by_id:
                self._by_id[id(array)] = Kept(_digest(array), array)
            new, old = self._by_id[id(array)], kept.get(name)
            if (key := (new.digest, old.digest if old else b"")) not in self._parcels:
                self._parcels[key] = np.frombuffer(_parcel(new, old), np.uint8)
            message[name + _MARK], keeps[name] = self._parcels[key], new
        return message, keeps


def unpacked(message: Message, kept: Message) -> tuple[Message, Message]:
    """Return the whole request, and the `kept` for the next one."""
    request: Message = {}
    keeps: Message = {}
    room = MAX_BYTES
    for key, array in message.items():
        if (name := key.removesuffix(_MARK)) != key:
            parcel = take(message, key, UNSIGNED, None).tobytes()
            digest, base = parcel[:32], parcel[32:64]
            has_base = key in kept and kept[key].tobytes() == base
            if base != _NO_BASE and not has_base:
                raise LostError
            if digest == base and has_base:
                array = kept[name]
            elif (known := _opened.get(digest)) is not None:
                array = known
            else:
                array = _open(parcel[64:], kept[name] if has_base else None, room)
                if _digest(array) != digest:
                    raise MalformedError(f"the array {name!r} is damaged")
                array.flags.writeable = False
                _opened[digest] = array
            _check_room(array.nbytes, room)
            room -= array.nbytes
            keeps |= {name: array, key: np.frombuffer(digest, np.uint8)}
        request[name] = array
    return request, keeps


def _digest(array: Array) -> bytes:
    form = f"{array.dtype.str}{array.shape}".encode()
    return hashlib.sha256(form + array.tobytes()).digest()


def _parcel(new: Kept, old: Kept | None) -> bytes:
    if old and old.digest == new.digest:
        return new.digest * 2
    rows, places, base = new.array, np.empty(0, np.int32), _NO_BASE
    if old and rows.ndim == 2 and _are_alike(rows, old.array):
        known = {row.tobytes(): place for place, row in enumerate(old.array)}
        found = np.array([known.get(row.tobytes(), -1) for row in rows], np.int32)
        if not (is_new := found < 0).all():
            found[is_new] = len(old.array) + np.arange(is_new.sum())
            rows, places, base = rows[is_new], found, old.digest
    stream = io.BytesIO()
    for part in (rows, np.diff(places, prepend=np.int32(0))):
        np.save(stream, part, allow_pickle=False)
    return new.digest + base + zlib.compress(stream.getbuffer(), 1)


def _are_alike(one: Array, other: Array) -> bool:
    return (one.dtype, one.shape[1:]) == (other.dtype, other.shape[1:])


def _open(content: bytes, base: Array | None, room: int) -> Array:
    try:
        inflated = zlib.decompressobj().decompress(content, room + 1)
        _check_room(len(inflated), room)
        stream = io.BytesIO(inflated)
        rows, steps = (np.lib.format.read_array(stream) for _ in range(2))
        if base is None:
            return rows
        if not (_are_alike(rows, base) and base.ndim == 2 and steps.dtype == np.int32):
            raise ValueError
        _check_room(steps.size * base[0].nbytes, room)
        return np.asarray(np.concatenate([base, rows])[steps.cumsum(dtype=np.int32)])
    except RefusalError:
        raise
    except (zlib.error, ValueError, IndexError, TypeError, MemoryError):
        raise MalformedError("a parcel is damaged") from None


def _check_room(n_bytes: int, room: int) -> None:
    if n_bytes > room:
        raise RefusalError(
            f"the request's arrays unpack to over {MAX_BYTES:,} bytes, which is the "
            "limit; the run must send a smaller model"
        )
