"""Typed values as named arrays, for the wire and the checkpoint alike.

A dataclass's annotations say how it is written, and what is accepted when it is read.
Nothing but the declared types is ever built, whatever a message holds.

===============================  ==================================================
Annotation                       Arrays, for a field ``x``
===============================  ==================================================
bool, int, float, str            ``x``, a scalar; left out if it has the default
``Annotated[Array, Floats(..)]`` ``x``. Fields that name one size must agree on it.
``list[T]``, ``dict[str, T]``    ``x`` is the length or the keys; then ``x.0`` ...
a dataclass                      ``x.field`` for each field
``A | B | None``                 ``x`` names the class; None has no array
a class with ``to_message``      its own arrays, as ``x.name``
a class with ``to_json``         ``x``, as text
``Annotated[T, JSON]``           ``x``, as text, for plain records
``Annotated[T, INLINE]``         the value's own arrays, with no prefix
===============================  ==================================================
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import MISSING, dataclass, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from .._utils.typing import Array
from .message import (
    BOOLEANS,
    FLOATS,
    INTEGERS,
    LABELS,
    TEXT,
    MalformedError,
    Message,
    take,
    take_counts,
    take_text,
)

T = TypeVar("T")
Size = int | str | None  # a fixed size, a named one, or any

INLINE = "inline"
JSON = "json"
_SCALARS = {bool: BOOLEANS, int: INTEGERS, float: FLOATS, str: TEXT}
_CODECS: dict[Any, "_Codec"] = {}


class ArrayOf:
    """The type and shape of an array. With no `shape` given, any will do."""

    kinds = LABELS

    def __init__(self, *shape: Size) -> None:
        self.shape = shape

    def take(self, message: Message, key: str, shape: list[int | None]) -> Array:
        return take(message, key, self.kinds, *shape)


class Floats(ArrayOf):
    """An array of finite numbers in double precision."""

    kinds = FLOATS


class Ints(ArrayOf):
    """An array of integers."""

    kinds = INTEGERS


class Naturals(ArrayOf):
    """An array of counts or indices."""

    def take(self, message: Message, key: str, shape: list[int | None]) -> Array:
        return take_counts(message, key, *shape)


def encode(value: Any, memo: dict[int, Any] | None = None) -> Message:
    """Write a dataclass as named arrays.

    Parameters
    ----------
    value : dataclass
    memo : dict, default=None
        Pass the same one for a batch of values, so that a query or a model which
        they share is converted once.

    Returns
    -------
    message : dict of str to ndarray
    """
    memo = {} if memo is None else memo
    if id(value) not in memo:
        writer = _Writer({}, memo)
        _codec_for(type(value)).write(value, "", writer)
        memo[id(value)] = value, writer.message
    return dict(memo[id(value)][1])


def decode(kind: type[T], message: Message) -> T:
    """Read a dataclass that `encode` wrote. Other arrays are ignored.

    Parameters
    ----------
    kind : type
        The dataclass.
    message : dict of str to ndarray

    Returns
    -------
    value : kind

    Raises
    ------
    MalformedError
        If an array is missing, or has another type or shape than is declared.
    """
    value: T = _codec_for(kind).read("", _Reader(message), {})
    return value


@dataclass
class _Writer:
    message: Message
    memo: dict[int, Any]

    def put(self, key: str, array: Any) -> None:
        assert key not in self.message, f"two fields are written as {key!r}"
        self.message[key] = np.asarray(array)


class _Reader:
    def __init__(self, message: Message) -> None:
        self.message = message
        self._keys = sorted(message)

    def section(self, key: str) -> Message:
        """Return the arrays under a prefix, without a search through all others."""
        if not key:
            return self.message
        start = bisect_left(self._keys, f"{key}.")
        end = bisect_left(self._keys, f"{key}/")  # the character after the point
        return {
            name[len(key) + 1 :]: self.message[name] for name in self._keys[start:end]
        }

    def has(self, key: str) -> bool:
        """Tell whether there is an array of this name, or any under it."""
        if key in self.message:
            return True
        index = bisect_left(self._keys, f"{key}.")
        return index < len(self._keys) and self._keys[index].startswith(f"{key}.")


def _join(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix else str(name)


class _Codec(ABC):
    """Writes and reads one type. `sizes` holds the named sizes of a dataclass."""

    @abstractmethod
    def write(self, value: Any, key: str, writer: _Writer) -> None: ...

    @abstractmethod
    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any: ...


@dataclass
class _Scalar(_Codec):
    kind: type

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        writer.put(key, self.kind(value))

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        return take(reader.message, key, _SCALARS[self.kind]).item()


@dataclass
class _Array(_Codec):
    declared: ArrayOf

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        writer.put(key, value)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        declared = self.declared.shape or (None,) * np.ndim(reader.message.get(key, 0))
        shape = [
            sizes.get(size) if isinstance(size, str) else size for size in declared
        ]
        array = self.declared.take(reader.message, key, shape)
        for size, length in zip(declared, array.shape, strict=True):
            if isinstance(size, str):
                sizes[size] = length
        return array


class _Strings(_Codec):
    def write(self, value: Any, key: str, writer: _Writer) -> None:
        writer.put(key, np.array(list(value), str))

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        return take(reader.message, key, TEXT, None).tolist()


@dataclass
class _List(_Codec):
    item: _Codec

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        writer.put(key, len(value))
        for index, item in enumerate(value):
            self.item.write(item, _join(key, index), writer)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        length = int(take_counts(reader.message, key))
        if length > len(reader.message):
            raise MalformedError(f"the list {key!r} is longer than the message")
        return [self.item.read(_join(key, n), reader, {}) for n in range(length)]


@dataclass
class _Dict(_Codec):
    item: _Codec

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        _Strings().write(value, key, writer)
        for index, item in enumerate(value.values()):
            self.item.write(item, _join(key, index), writer)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        names = _Strings().read(key, reader, sizes)
        return {
            name: self.item.read(_join(key, index), reader, {})
            for index, name in enumerate(names)
        }


@dataclass
class _Optional(_Codec):
    inner: _Codec

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        if value is not None:
            self.inner.write(value, key, writer)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        return self.inner.read(key, reader, sizes) if reader.has(key) else None


@dataclass
class _Choice(_Codec):
    kinds: list[type]

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        kind = next(kind for kind in self.kinds if isinstance(value, kind))
        writer.put(key, kind.__name__)
        _codec_for(kind).write(value, key, writer)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        name = take_text(reader.message, key)
        for kind in self.kinds:
            if kind.__name__ == name:
                return _codec_for(kind).read(key, reader, {})
        raise MalformedError(f"the array {key!r} names no type that it may have")


@dataclass
class _OwnArrays(_Codec):
    """A class whose arrays are a file format too, such as a model."""

    kind: Any

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        if id(value) not in writer.memo:  # Holding the value keeps its id in use.
            writer.memo[id(value)] = value, value.to_message()
        for name, array in writer.memo[id(value)][1].items():
            writer.put(_join(key, name), array)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        return self.kind.from_message(reader.section(key))


@dataclass
class _OwnJson(_Codec):
    kind: Any

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        writer.put(key, value.to_json())

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        return self.kind.from_json(take_text(reader.message, key))


class _Json(_Codec):
    def __init__(self, annotation: Any) -> None:
        from pydantic import TypeAdapter  # Only checkpoints need it.

        self._adapter = TypeAdapter(annotation)

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        writer.put(key, self._adapter.dump_json(value).decode())

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        return self._adapter.validate_json(take_text(reader.message, key))


@dataclass
class _Inline(_Codec):
    """Drops the field's name from the key. An optional value must use that name too."""

    inner: _Codec
    is_optional: bool

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        if value is not None:
            self.inner.write(value, key.rpartition(".")[0], writer)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        if self.is_optional and not reader.has(key):
            return None
        return self.inner.read(key.rpartition(".")[0], reader, {})


class _Record(_Codec):
    def __init__(self, kind: Any) -> None:
        hints = get_type_hints(kind, include_extras=True)
        self._kind = kind
        self._fields = [
            (field, _codec_for(hints[field.name])) for field in fields(kind)
        ]

    def write(self, value: Any, key: str, writer: _Writer) -> None:
        for field, codec in self._fields:
            part = getattr(value, field.name)
            is_default = isinstance(codec, _Scalar) and part == field.default
            if field.default_factory in (list, dict):
                is_default = not part
            if not is_default:
                codec.write(part, _join(key, field.name), writer)

    def read(self, key: str, reader: _Reader, sizes: dict[str, int]) -> Any:
        values = {}
        own_sizes: dict[str, int] = {}
        for field, codec in self._fields:
            name = _join(key, field.name)
            is_required = field.default is MISSING and field.default_factory is MISSING
            if is_required or isinstance(codec, _Inline) or reader.has(name):
                values[field.name] = codec.read(name, reader, own_sizes)
        return self._kind(**values)


def _codec_for(annotation: Any) -> _Codec:
    if annotation not in _CODECS:
        _CODECS[annotation] = _new_codec(annotation)
    return _CODECS[annotation]


def _new_codec(annotation: Any) -> _Codec:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return _annotated_codec(*arguments)
    if origin in (Union, UnionType):
        return _union_codec(arguments)
    if origin is list:
        return _Strings() if arguments == (str,) else _List(_codec_for(arguments[0]))
    if origin is dict:
        return _Dict(_codec_for(arguments[1]))
    if annotation in _SCALARS:
        return _Scalar(annotation)
    if hasattr(annotation, "to_message"):
        return _OwnArrays(annotation)
    if hasattr(annotation, "to_json"):
        return _OwnJson(annotation)
    if is_dataclass(annotation):
        return _Record(annotation)
    raise TypeError(f"{annotation!r} cannot be encoded; see {__name__} for what can.")


def _annotated_codec(annotation: Any, marker: Any) -> _Codec:
    if isinstance(marker, ArrayOf):
        return _Array(marker)
    if marker == JSON:
        return _Json(annotation)
    kinds = get_args(annotation) or (annotation,)
    return _Inline(_codec_for(kinds[0]), is_optional=NoneType in kinds)


def _union_codec(members: tuple[Any, ...]) -> _Codec:
    kinds = [member for member in members if member is not NoneType]
    codec = _codec_for(kinds[0])
    if len(kinds) > 1 or isinstance(codec, _Record):  # A record may have no array.
        codec = _Choice(kinds)
    return _Optional(codec) if NoneType in members else codec
