import pytest

from ripstop.plumbing.text import decode_text

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
TEXT = "owner: café \u2013 5 €\n"


@pytest.mark.parametrize("encoding", [*MARKED, "cp1252"])
def test_every_character_survives(encoding):
    assert decode_text(TEXT.encode(encoding)) == TEXT


@pytest.mark.parametrize("encoding", MARKED)
def test_a_byte_order_mark_is_dropped(encoding):
    assert decode_text(f"\ufeff{TEXT}".encode(encoding)) == TEXT
    assert decode_text("\ufeff".encode(encoding)) == ""


def test_an_empty_file_is_empty_text():
    assert decode_text(b"") == ""
