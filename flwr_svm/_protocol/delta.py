"""Delta encoding: a request's large arrays, compressed, as far as a site lacks them.

Such an array travels as bytes, under its name and an "@": its own digest, that of the
array on which it builds, and a zlib stream of two arrays in NumPy's format. These are
the new rows and, for each row, its step from the one before among the old rows and the
new. An array that has not changed needs no stream.

Replies are never encoded so, and what leaves a site can be read on the wire.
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

MIN_BYTES = 2**10
MAX_BYTES = 2**32  # of all the deltas of a request, once they are applied
_MARK = "@"
_DIGEST_BYTES = 32
_NO_BASE = bytes(_DIGEST_BYTES)
# By digest. The sites of one process hold one copy of the model between them.
_decoded: WeakValueDictionary[bytes, Array] = WeakValueDictionary()


class Kept(NamedTuple):
    """An array that a site keeps between requests."""

    digest: bytes
    array: Array


class MissingBaseError(Exception):
    """A delta builds on an array that the site no longer has."""


class DeltaEncoder:
    """Encodes one batch of requests, and builds once each delta that sites share."""

    def __init__(self) -> None:
        self._by_id: dict[int, Kept] = {}
        self._deltas: dict[tuple[bytes, bytes], Array] = {}

    def encode(
        self, request: Message, kept: Mapping[str, Kept]
    ) -> tuple[Message, dict[str, Kept]]:
        """Return the request for a site that has `kept`, and what it will then have."""
        message = {}
        keeps = {}
        for name, array in request.items():
            if array.nbytes < MIN_BYTES:
                message[name] = array
                continue
            if id(array) not in self._by_id:
                self._by_id[id(array)] = Kept(_digest(array), array)
            new = self._by_id[id(array)]
            old = _base_for(name, new, kept)
            key = new.digest, old.digest if old else b""
            if key not in self._deltas:
                self._deltas[key] = np.frombuffer(_delta(new, old), np.uint8)
            message[name + _MARK] = self._deltas[key]
            keeps[name] = new
        return message, keeps


def apply_deltas(message: Message, kept: Message) -> tuple[Message, Message]:
    """Return the whole request, and what the site should keep for the next one."""
    request: Message = {}
    keeps: Message = {}
    bases = {
        kept[key].tobytes(): kept[key.removesuffix(_MARK)]
        for key in kept
        if key.endswith(_MARK)
    }
    room = MAX_BYTES
    for key, array in message.items():
        name = key.removesuffix(_MARK)
        if name != key:
            delta = take(message, key, UNSIGNED, None).tobytes()
            array = _restore(name, delta, bases, room)
            _check_room(array.nbytes, room)
            room -= array.nbytes
            keeps[name] = array
            keeps[key] = np.frombuffer(delta[:_DIGEST_BYTES], np.uint8)
        request[name] = array
    return request, keeps


def _base_for(name: str, new: Kept, kept: Mapping[str, Kept]) -> Kept | None:
    """Choose among a site's arrays. Another query may hold one in another section."""
    word = name.rpartition(".")[2]
    namesakes = [kept[key] for key in kept if key.rpartition(".")[2] == word]
    for old in namesakes:
        if old.digest == new.digest:
            return old
    return kept.get(name) or next(iter(namesakes), None)


def _digest(array: Array) -> bytes:
    form = f"{array.dtype.str}{array.shape}".encode()
    return hashlib.sha256(form + array.tobytes()).digest()


def _delta(new: Kept, old: Kept | None) -> bytes:
    if old and old.digest == new.digest:
        return new.digest * 2
    rows = new.array
    indices = np.empty(0, np.int32)
    base = _NO_BASE
    if old and rows.ndim == 2 and _are_alike(rows, old.array):
        known = {row.tobytes(): index for index, row in enumerate(old.array)}
        found = np.array([known.get(row.tobytes(), -1) for row in rows], np.int32)
        is_new = found < 0
        if not is_new.all():
            found[is_new] = len(old.array) + np.arange(is_new.sum())
            rows = rows[is_new]
            indices = found
            base = old.digest
    stream = io.BytesIO()
    for part in (rows, np.diff(indices, prepend=np.int32(0))):
        np.save(stream, part, allow_pickle=False)
    return new.digest + base + zlib.compress(stream.getbuffer(), 1)


def _restore(name: str, delta: bytes, bases: Mapping[bytes, Array], room: int) -> Array:
    """Return the array that a delta stands for, once it has matched its digest."""
    digest = delta[:_DIGEST_BYTES]
    base_digest = delta[_DIGEST_BYTES : 2 * _DIGEST_BYTES]
    base = bases.get(base_digest)
    if base is None and base_digest != _NO_BASE:
        raise MissingBaseError
    if base is not None and digest == base_digest:
        return base
    array = _decoded.get(digest)
    if array is None:
        array = _inflate(delta[2 * _DIGEST_BYTES :], base, room)
        if _digest(array) != digest:
            raise MalformedError(f"the array {name!r} is damaged")
        array.flags.writeable = False
        _decoded[digest] = array
    return array


def _are_alike(one: Array, other: Array) -> bool:
    return (one.dtype, one.shape[1:]) == (other.dtype, other.shape[1:])


def _inflate(content: bytes, base: Array | None, room: int) -> Array:
    try:
        inflated = zlib.decompressobj().decompress(content, room + 1)
        _check_room(len(inflated), room)
        stream = io.BytesIO(inflated)
        rows = np.lib.format.read_array(stream)
        steps = np.lib.format.read_array(stream)
        if base is None:
            return rows
        if not (_are_alike(rows, base) and base.ndim == 2 and steps.dtype == np.int32):
            raise ValueError
        _check_room(steps.size * base[0].nbytes, room)
        return np.asarray(np.concatenate([base, rows])[steps.cumsum(dtype=np.int32)])
    except RefusalError:
        raise
    except (zlib.error, ValueError, IndexError, TypeError, MemoryError):
        raise MalformedError("a compressed array is damaged") from None


def _check_room(n_bytes: int, room: int) -> None:
    if n_bytes > room:
        raise RefusalError(
            f"the request's arrays unpack to over {MAX_BYTES:,} bytes, which is the "
            "limit; the run must send a smaller model"
        )
