"""Typed values survive the codec, and nothing else gets through it."""

import json
from dataclasses import asdict, dataclass, field, make_dataclass
from typing import Annotated

import numpy as np
import pytest

from flwr_svm._protocol.codec import (
    INLINE,
    JSON,
    ArrayOf,
    Floats,
    Ints,
    Naturals,
    decode,
    encode,
)
from flwr_svm._protocol.message import FLOATS, MalformedError, compose, take
from flwr_svm._utils.typing import Array


@dataclass
class Point:
    a: float
    b: float = 0.0


@dataclass
class Empty:
    pass


@dataclass
class OwnArrays:
    value: float

    def to_message(self):
        return compose(doubled=2 * self.value)

    @classmethod
    def from_message(cls, message):
        return cls(float(take(message, "doubled", FLOATS)) / 2)


@dataclass
class OwnJson:
    words: list

    def to_json(self):
        return json.dumps(self.words)

    @classmethod
    def from_json(cls, text):
        return cls(json.loads(text))


def holder_of(annotation):
    return make_dataclass("Holder", [("x", annotation)])


@pytest.mark.parametrize(
    ("annotation", "value", "names"),
    [
        (bool, True, "x"),
        (int, -3, "x"),
        (float, 0.1, "x"),
        (str, "Zürich", "x"),
        (str, "", "x"),
        (list[str], ["a", "bc"], "x"),
        (list[str], [], "x"),
        (list[int], [], "x"),
        (list[int], [4, 5], "x x.0 x.1"),
        (list[list[int]], [[], [7]], "x x.0 x.1 x.1.0"),
        (list[Point], [Point(1.0), Point(2.0, 3.0)], "x x.0.a x.1.a x.1.b"),
        (dict[str, float], {}, "x"),
        (dict[str, float], {"z": 1.0, "a.b c": 2.0}, "x x.0 x.1"),
        (Point, Point(1.0, 2.0), "x.a x.b"),
        (int | None, None, ""),
        (int | None, 0, "x"),
        (Empty | None, Empty(), "x"),
        (Point | Empty | None, None, ""),
        (Point | Empty | None, Empty(), "x"),
        (Point | Empty | None, Point(1.0), "x x.a"),
        (OwnArrays, OwnArrays(1.5), "x.doubled"),
        (OwnArrays | None, OwnArrays(1.5), "x.doubled"),
        (OwnJson, OwnJson(["a", 1]), "x"),
        (Annotated[list[Point], JSON], [Point(1.0, 2.0)], "x"),
        (Annotated[Point, INLINE], Point(1.0, 2.0), "a b"),
        (Annotated[OwnArrays, INLINE], OwnArrays(1.5), "doubled"),
        (Annotated[Point | None, INLINE], None, ""),
        (Annotated[holder_of(int) | None, INLINE], None, ""),
    ],
)
def test_round_trip(annotation, value, names):
    kind = holder_of(annotation)
    message = encode(kind(value))
    assert sorted(message) == names.split()
    assert not any(array.dtype.hasobject for array in message.values())
    decoded = decode(kind, message).x
    assert decoded == value
    assert type(decoded) is type(value)


def test_an_optional_inline_value_is_known_by_the_fields_name():
    inner = holder_of(int)
    kind = holder_of(Annotated[inner | None, INLINE])
    assert decode(kind, encode(kind(inner(3)))) == kind(inner(3))


@pytest.mark.parametrize(
    ("declared", "array"),
    [
        (Floats(2, None), np.arange(6.0).reshape(2, 3)),
        (Floats("n", "n"), np.eye(2)),
        (Floats(None, 3), np.empty((0, 3))),
        (Floats(), np.ones((1, 2, 3))),
        (Ints(None), np.array([-1, 2])),
        (Naturals(2), np.array([0, 2])),
        (ArrayOf(None), np.array(["ill", "well"])),
    ],
)
def test_round_trip_of_an_array(declared, array):
    kind = holder_of(Annotated[Array, declared])
    message = encode(kind(array))
    assert list(message) == ["x"]
    np.testing.assert_array_equal(decode(kind, message).x, array, strict=True)


def test_defaults_are_left_out_and_come_back():
    @dataclass
    class Settings:
        count: int = 3
        name: str = "a"
        points: list[Point] = field(default_factory=list)
        sizes: dict[str, int] = field(default_factory=dict)

    assert encode(Settings()) == {}
    assert decode(Settings, {}) == Settings()
    assert decode(Settings, encode(Settings(0, ""))) == Settings(0, "")


@dataclass
class Sample:
    rows: Annotated[Array, Floats("n_rows", 2)]
    counts: Annotated[Array, Naturals("n_rows")]
    width: float
    shape: Point | Empty
    steps: list[int]


SAMPLE = Sample(np.ones((3, 2)), np.arange(3), 0.5, Point(1.0), [1, 2])


def test_other_arrays_are_ignored():
    decoded = decode(Sample, encode(SAMPLE) | compose(extra=np.nan))
    np.testing.assert_equal(asdict(decoded), asdict(SAMPLE))


def test_a_named_size_binds_only_its_own_record():
    kind = holder_of(list[Sample])
    short = Sample(np.ones((1, 2)), np.arange(1), 0.5, Empty(), [])
    decoded = decode(kind, encode(kind([SAMPLE, short]))).x
    assert [len(sample.rows) for sample in decoded] == [3, 1]


@pytest.mark.parametrize("name", list(encode(SAMPLE)))
def test_a_missing_array_is_refused(name):
    message = encode(SAMPLE)
    del message[name]
    with pytest.raises(MalformedError, match=f"'{name}' is missing"):
        decode(Sample, message)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("rows", np.ones((3, 2), int), "'rows' has type int"),
        ("rows", np.ones((3, 2), np.float32), "'rows' has type float32"),
        ("counts", np.ones(3), "'counts' has type float64"),
        ("width", "wide", "'width' has type str"),
        ("shape", 1, "'shape' has type int"),
        ("steps.0", 1.5, "'steps.0' has type float64"),
        ("rows", np.ones((3, 4)), "'rows' has shape"),
        ("rows", np.ones(3), "'rows' has shape"),
        ("width", [0.5], "'width' has shape"),
        ("counts", np.arange(4), r"'counts' has shape \(4,\), but must have .*\(3,\)"),
        ("counts", [0, -1, 2], "'counts' must hold counts"),
        ("rows", np.full((3, 2), np.nan), "'rows' holds NaN"),
        ("width", np.nan, "'width' holds NaN"),
        ("shape.a", np.inf, "'shape.a' holds NaN or infinity"),
        ("shape", "Sample", "'shape' names no type"),
        ("shape", "os.system", "'shape' names no type"),
        ("steps", 10**9, "'steps' is longer than the message"),
        ("steps", 3, "'steps.2' is missing"),
        ("steps", -1, "'steps' must hold counts"),
    ],
)
def test_a_malformed_array_is_refused(name, array, cause):
    with pytest.raises(MalformedError, match=cause):
        decode(Sample, encode(SAMPLE) | {name: np.asarray(array)})


def test_a_long_list_of_records_without_arrays_is_refused():
    with pytest.raises(MalformedError, match="longer than the message"):
        decode(holder_of(list[Empty]), compose(x=10**9))


def test_an_annotation_outside_the_table_is_an_error():
    with pytest.raises(TypeError, match="cannot be encoded"):
        encode(holder_of(set[int])({1}))
