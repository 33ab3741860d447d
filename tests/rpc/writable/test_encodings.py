"""The bytes of values, and their fingerprints."""

from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.rpc import writable as w
from ripstop.rpc.serialization.fingerprints import method_fingerprint
from ripstop.rpc.writable.annotations import java_type
from tests.support.peer_protocols import Color, Point

ints = st.integers(-(2**31), 2**31 - 1)
longs = st.integers(-(2**63), 2**63 - 1)
points = st.builds(Point, longs, st.text())
VALUES = [
    (w.Long, longs),
    (float, st.floats(allow_nan=False)),
    (str | None, st.none() | st.text()),
    (bytes, st.binary()),
    (list[bool], st.lists(st.booleans())),
    (list[list[int] | None], st.lists(st.none() | st.lists(ints))),
    (list[bytes], st.lists(st.binary())),
    (list[Point | w.Text | w.LongWritable], st.lists(points | st.text() | longs)),
]


def encode(annotation, value, compact=False):
    out = w.DataOutput()
    java_type(annotation).write(out, value, compact=compact)
    return bytes(out)


@given(st.data(), st.sampled_from(VALUES), st.booleans())
def test_values_round_trip_and_no_prefix_passes(data, case, compact):
    annotation, values = case
    value = data.draw(values)
    encoded = encode(annotation, value, compact)
    stream = w.DataInput(encoded)
    assert java_type(annotation).read(stream) == value
    assert stream.remaining == 0
    prefix = encoded[: data.draw(st.integers(0, len(encoded) - 1))]
    with pytest.raises(ValueError):
        java_type(annotation).read(w.DataInput(prefix))


@pytest.mark.parametrize(
    ("number", "encoded"),
    [(0, "00"), (127, "7f"), (-112, "90"), (128, "8f80"), (-113, "8770"), (65536, "8d010000")],
)
def test_variable_length_numbers(number, encoded):
    out = w.DataOutput()
    out.write_vlong(number)
    assert bytes(out).hex() == encoded
    assert w.DataInput(bytes(out)).read_vlong() == number


def test_a_string_is_its_utf16_units():
    assert encode(str, "a\0😀") == b"\0\x10java.lang.String\0\x08a\0\xed\xa0\xbd\xed\xb8\x80"


def test_arrays_are_compact_only_in_arguments():
    assert encode(list[int], [1]) == b"\0\2[I\0\0\0\1\0\3int\0\0\0\1"
    assert encode(list[int], [1], compact=True).endswith(b"$Internal\0\3int\0\0\0\1\0\0\0\1")
    for compact in True, False:
        assert encode(bytes, b"\1\xff", compact) == encode(list[w.Byte], [1, -1], compact)


def test_a_huge_count_is_refused_before_anything_is_allocated():
    with pytest.raises(ValueError, match="2147483647 items cannot be in the 0 bytes"):
        java_type(list[int]).read(w.DataInput(b"\0\2[I\x7f\xff\xff\xff"))


@pytest.mark.parametrize(
    ("annotation", "value", "error", "text"),
    [
        (int, 2**31, ValueError, "does not fit"),
        (w.Float, 1e300, ValueError, "does not fit"),
        (w.Char, "😀", ValueError, "does not fit"),
        (int, "1", TypeError, "int needs int, not str"),
        (str, None, TypeError, "needs str, not NoneType"),
        (list[str], "abc", TypeError, "needs list or tuple"),
        (str, "x" * 21846, ValueError, "over the limit of 21845: declare it as Text"),
    ],
    ids=range(7),
)
def test_values_that_do_not_fit_are_refused_not_cut(annotation, value, error, text):
    with pytest.raises(error, match=text):
        encode(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (dict[str, str], "cannot carry"),
        (int | None, "int cannot be None"),
        (int | str, "only Writables"),
        (Color, "name the Java class"),
        (w.Writable, "needs a java_class"),
    ],
)
def test_annotations_that_cannot_travel(annotation, text):
    with pytest.raises(TypeError, match=text):
        java_type(annotation)


def test_class_names():
    assert java_type(list[list[w.Long]]).name == "[[J"
    assert java_type(list[w.Text]).name == "[Lorg.apache.hadoop.io.Text;"
    assert java_type(Annotated[Point | None, w.JavaClass("a.Shape")]).name == "a.Shape"


def test_method_fingerprint():
    assert method_fingerprint("add", ["int", "int"], "int") == -1090341840
