"""The names that a record gives for its destination."""

from ripstop.agent.flows.aggregator import Counts
from ripstop.agent.flows.lookups import OPEN, LookupsCache
from ripstop.agent.names import answers
from ripstop.host.addresses import pack
from ripstop.kernel.traffic import Flow

CLIENT, SERVER = pack("10.0.0.1"), pack("203.0.113.9")


def test_a_new_connection_has_the_names_that_had_not_expired():
    recent = answers.RecentAnswers()
    recent.add(["old.example"], [SERVER], 1000)
    recent.add(["new.example"], [SERVER], 3000)
    key = Flow(source=CLIENT, destination=SERVER, protocol=6, port=443), OPEN["egress"]
    lookups = LookupsCache("a", recent)
    assert lookups.record(key, Counts(2000, 2000, count=1), 2000).domains == ("new.example",)
    assert len(lookups.record(key, Counts(2000, 2000, connections=1), 2000).domains) == 2


def test_answers_take_bounded_room(monkeypatch):
    monkeypatch.setattr(answers, "MAX_ADDRESSES", 1)
    recent = answers.RecentAnswers()
    recent.add(["first.example"], [CLIENT], 0)
    for number in range(100):
        recent.add([f"n{number}.example"], [SERVER], number)
    assert not recent.names_of(CLIENT, 0)
    assert len(recent.names_of(SERVER, 0)) == answers.MAX_NAMES
    assert recent.names_of(SERVER, 99) == ("n99.example",)
