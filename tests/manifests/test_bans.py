import random
from ipaddress import ip_address, ip_network, summarize_address_range

import pytest

from ripstop.manifests import Document, address_list, loads, to_yaml
from ripstop.manifests.address_list import AddressListError, read_addresses
from tests.support.manifests import doc, problems

FEED = """\
; Last-Modified: yesterday
# a comment

198.51.100.0/24 ; SBL123
  203.0.113.9\t# twice
203.0.113.9/32
192.0.2.1 - 192.0.2.3
2001:DB8:0:0::1/32
::ffff:192.0.2.200
10.1.2.3/8
"""
NETWORKS = "10.0.0.0/8 192.0.2.1 192.0.2.2/31 192.0.2.200 198.51.100.0/24 203.0.113.9 2001:db8::/32"


@pytest.mark.parametrize("text", [FEED, FEED.replace("\n", "\r\n"), FEED.rstrip()])
def test_a_feed_is_read_as_it_is_published(text):
    assert list(read_addresses(text)) == NETWORKS.split()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("<html>", "is not an address"),
        ("192.0.2", "is not an address"),
        ("192.0.2.256", "is not an address"),
        ("192.0.2.010", "leading zero"),
        ("192.0.2.0/33", "/1 to /32"),
        ("192.0.2.0/", "/1 to /32"),
        ("0.0.0.0/0", "every address"),
        ("0.0.0.0-255.255.255.255", "every address"),
        ("192.0.2.9-192.0.2.1", "the lower one first"),
        ("192.0.2.9-::1", "one family"),
        ("192.0.2.0 24", "several columns"),
        ("192.0.2.1\0", "is not an address"),
    ],
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(AddressListError, match=message) as raised:
        read_addresses(f"192.0.2.1\n{line}\n")
    assert [each.line for each in raised.value.lines] == [2]


def test_an_empty_list_and_too_long_a_one_are_refused(monkeypatch):
    with pytest.raises(AddressListError, match="no addresses"):
        read_addresses("# nothing today\n")
    monkeypatch.setattr(address_list, "MAX_NETWORKS", 3)
    with pytest.raises(AddressListError, match="over 3"):
        read_addresses("10.0.0.1-10.0.0.200")


@pytest.mark.parametrize("start", ["0.0.0.0", "10.0.0.0", "::", "2001:db8::"])
def test_random_ranges_hold_exactly_their_addresses(start):
    rng, base = random.Random(0), ip_address(start)
    for _ in range(50):
        first, last = sorted(base + rng.randrange(600) for _ in range(2))
        networks = read_addresses(f"{first}-{last}")
        assert list(map(ip_network, networks)) == list(summarize_address_range(first, last))
        for address in (base + rng.randrange(600) for _ in range(10)):
            assert bool(networks.widest_at(address)) == (first <= address <= last)


def test_a_list_is_the_same_in_any_spelling_and_is_printed_a_line_each():
    forms = "[192.0.2.9/32, 10.0.0.0/8]", '"10.0.0.0/8 # x\\n192.0.2.9"'
    one, other = (loads(doc("BlockList", "l", f"addresses: {f}")).documents[0] for f in forms)
    assert one == other == Document.from_json(one.to_json())
    assert "addresses: |\n    10.0.0.0/8\n    192.0.2.9\n" in to_yaml([one.body])


def test_a_ban_that_has_ended_is_left_out():
    bans = (
        doc("Ban", f"b{year}", f"{{address: 192.0.2.9, until: '{year}-01-01T00:00:00Z'}}")
        for year in (2001, 2999)
    )
    assert [each.key.name for each in loads("---\n".join(bans)).documents] == ["b2999"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{}", "is missing"),
        ("{address: nowhere}", "is not an address"),
        ("{address: 192.0.2.9, until: 1h}", "not a time"),
        ("{address: 192.0.2.9, until: '2999-01-01T00:00:00'}", "with a zone"),
    ],
)
def test_a_bad_ban_is_refused(spec, message):
    assert message in str(problems(doc("Ban", "b", spec)))
