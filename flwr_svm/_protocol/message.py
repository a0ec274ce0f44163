"""Named arrays: the one form in which anything is sent or stored."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from .._utils.labels import Labels, Values
from .._utils.matrices import SparseRows, as_sparse, dense_if_narrow, is_wide
from .._utils.typing import Array
from .._utils.validation import MAX_DENSE_CELLS, MAX_SPARSE_SIZE
from .._version import __version__

Message: TypeAlias = dict[str, Array]

PROTOCOL = f"flwr-svm/{__version__}"

# The NumPy dtype kinds that each sort of array may have.
FLOATS = "f"
INTEGERS = "i"
UNSIGNED = "u"
BOOLEANS = "b"
TEXT = "U"
LABELS = "biufU"

_KIND_NAMES = {
    FLOATS: "float64",
    INTEGERS: "integers",
    UNSIGNED: "unsigned integers",
    BOOLEANS: "booleans",
    TEXT: "text",
    LABELS: "labels",
}

_NPY_HEADER_BYTES = 128


class MalformedError(ValueError):
    """Arrays that break the protocol. The text never repeats their values."""


class RefusalError(ValueError):
    """A site will not answer. The text holds no data, so it may leave the site."""


def compose(**values: object) -> Message:
    """Make a message of arrays, numbers and strings."""
    return {name: np.asarray(value) for name, value in values.items()}


def nest(prefix: str, message: Message) -> Message:
    """Rename a message's arrays, so that it can be a section of a larger one."""
    return {f"{prefix}.{name}": array for name, array in message.items()}


def section(message: Message, prefix: str) -> Message:
    """Undo `nest`. The result is empty if there is no such section."""
    return {
        name.removeprefix(f"{prefix}."): array
        for name, array in message.items()
        if name.startswith(f"{prefix}.")
    }


def pack(message: Message) -> list[Array]:
    """Lay a message out as Flower's list of arrays, the first naming the rest."""
    return [np.array(" ".join([PROTOCOL, *message])), *message.values()]


def unpack(arrays: Sequence[Array]) -> Message:
    """Undo `pack`."""
    has_header = len(arrays) > 0 and arrays[0].dtype.kind == TEXT and not arrays[0].ndim
    header = arrays[0].item() if has_header else ""
    protocol, *names = header.split(" ")
    if protocol != PROTOCOL and re.fullmatch(r"flwr-svm/[\w.+]{1,40}", protocol):
        raise MalformedError(
            f"it is from {protocol}, but this is {PROTOCOL}; install the same version "
            "on the server and at every site"
        )
    if protocol != PROTOCOL or len(names) != len(arrays) - 1:
        raise MalformedError("the arrays are not a whole flwr-svm message")
    return dict(zip(names, arrays[1:], strict=True))


def wire_size(arrays: Sequence[Array]) -> int:
    """Count the bytes that the arrays take in NumPy's format, which Flower sends."""
    return sum(_NPY_HEADER_BYTES + array.nbytes for array in arrays)


def digest(*fields: str | bytes) -> bytes:
    """Hash fields with their lengths, so that different lists never hash alike."""
    result = hashlib.sha256()
    for field in fields:
        content = field.encode() if isinstance(field, str) else field
        result.update(len(content).to_bytes(8))
        result.update(content)
    return result.digest()


def message_fields(message: Message) -> Iterable[str | bytes]:
    """Yield each array's name, type, shape and bytes, for `digest`."""
    for name, array in sorted(message.items()):
        yield from (name, array.dtype.str, str(array.shape), array.tobytes())


def n_floats(message: Message) -> int:
    """Count the numbers in a message, whole ones aside."""
    return sum(array.size for array in message.values() if array.dtype.kind == FLOATS)


def take(
    message: Mapping[str, Array], name: str, kinds: str, *shape: int | None
) -> Array:
    """Return one array of a message, after checking its type, shape and finiteness.

    `None` in `shape` stands for any length; no shape at all means a scalar.
    """
    if name not in message:
        raise MalformedError(f"the array {name!r} is missing")
    array = message[name]
    if array.dtype.kind not in kinds or (kinds == FLOATS and array.itemsize != 8):
        raise MalformedError(
            f"the array {name!r} has type {array.dtype.name}, but must hold "
            + _KIND_NAMES[kinds]
        )
    if array.ndim != len(shape) or any(
        length not in (None, actual)
        for length, actual in zip(shape, array.shape, strict=True)
    ):
        raise MalformedError(
            f"the array {name!r} has shape {array.shape}, but must have shape "
            + str(shape).replace("None", "any")
        )
    if array.dtype.kind == FLOATS and not np.isfinite(array).all():
        raise MalformedError(f"the array {name!r} holds NaN or infinity")
    return array


def take_counts(
    message: Mapping[str, Array], name: str, *shape: int | None, least: int = 0
) -> Array:
    """Return an array of counts, small enough that sums of them cannot overflow."""
    counts = take(message, name, INTEGERS, *shape).astype(np.int64)
    if counts.size and not least <= counts.min() <= counts.max() <= 2**40:
        raise MalformedError(f"the array {name!r} must hold counts of {least} or more")
    return counts


def take_text(message: Mapping[str, Array], name: str) -> str:
    """Return one string of a message."""
    return str(take(message, name, TEXT).item())


def write_labels(labels: Labels) -> Message:
    """Spell out each row's label for an auditor to read, unless labels are long."""
    if isinstance(labels, Values):
        return compose(targets=labels.numbers)
    if labels.are_long:
        return compose(label_codes=labels.codes, label_names=labels.classes)
    return compose(labels=labels.values())


def take_labels(message: Mapping[str, Array], n_rows: int) -> Labels:
    """Undo `write_labels`. Every class of the result has a row."""
    if "targets" in message:
        return Values.of(take(message, "targets", FLOATS, n_rows))
    if "label_codes" not in message:
        return Labels.of(take(message, "labels", LABELS, n_rows))
    names = Labels.of(take(message, "label_names", LABELS, None))
    codes = take_counts(message, "label_codes", n_rows)
    if (codes >= len(names)).any():
        raise MalformedError("the array 'label_codes' holds an unknown class")
    return names[codes].present()


def write_matrix(name: str, X: Any) -> Message:
    """Write rows as they are held: dense, or as the parts of a CSR array."""
    if not issparse(X):
        return {name: X}
    return nest(
        name, compose(data=X.data, indices=X.indices, indptr=X.indptr, width=X.shape[1])
    )


def take_matrix(message: Mapping[str, Array], name: str) -> Array:
    """Undo `write_matrix`. Narrow rows come out dense."""
    if f"{name}.indptr" not in message:
        return take(message, name, FLOATS, None, None)
    data = take(message, f"{name}.data", FLOATS, None)
    indices = take_counts(message, f"{name}.indices", len(data))
    ends = take_counts(message, f"{name}.indptr", None)
    shape = len(ends) - 1, int(take_counts(message, f"{name}.width"))
    try:
        X = SparseRows((data, indices, ends), shape)
        X.check_format()
    except ValueError:
        raise MalformedError(f"the arrays of {name!r} are no sparse matrix") from None
    n_dense_cells = 0 if is_wide(X) else shape[0] * shape[1]
    if shape[1] > MAX_SPARSE_SIZE or n_dense_cells > MAX_DENSE_CELLS:
        raise MalformedError(f"the matrix {name!r} is too large")
    return dense_if_narrow(as_sparse(X))
