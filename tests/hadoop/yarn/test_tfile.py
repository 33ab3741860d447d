"""A damaged file of aggregated logs. Whole ones are read in the tests on a real cluster."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripstop.hadoop.yarn.logs.tfile import read_logs

KEY = b"\0\x1acontainer_1_0001_01_000001"
# The value is in two chunks, of which the first has its length negated.
BLOCK = bytes([len(KEY)]) + KEY + b"\xf8\0\x06stdout" + b"\x06\0\x013hi\n"
INDEX = b"\x04none\x01" + bytes([0, len(BLOCK), len(BLOCK)])
META = b"\x01\x11data:BCFile.index\x04none" + bytes([len(BLOCK), len(INDEX), len(INDEX)])
TRAILER = len(BLOCK + INDEX).to_bytes(8) + bytes.fromhex("00010000d111d36891b5d7b639df414092bae150")
FILE = BLOCK + INDEX + META + TRAILER


def read(data):
    def read_range(offset, length):
        assert 0 <= offset <= offset + length <= len(data)
        return data[offset : offset + length]

    return list(read_logs(read_range, len(data), "stdout"))


def test_a_whole_file_and_a_cut_one():
    assert read(FILE) == [("container_1_0001_01_000001", b"hi\n")]
    with pytest.raises(ValueError, match="not a TFile"):
        read(FILE[:-1])


@settings(derandomize=True, max_examples=300)
@given(st.integers(0, len(FILE) - 1), st.binary(min_size=1, max_size=3))
def test_damage_never_reads_outside_the_file_or_raises_another_error(place, damage):
    with suppress(ValueError):
        assert len(read(FILE[:place] + damage + FILE[place + len(damage) :])) <= 1
