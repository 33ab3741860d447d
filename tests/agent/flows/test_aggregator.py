"""Sightings are summed up, in bounded memory and at a bounded rate, and none goes missing."""

import random
from collections import Counter

from ripstop.agent.flows import aggregator
from ripstop.agent.flows.aggregator import Aggregator


def test_a_new_flow_is_due_at_once_and_then_held():
    sums = Aggregator()
    sums.counts("web", 1).count += 1
    assert [(key, counts.count) for key, counts in sums.take(0)] == [("web", 1)]
    for time_ms in (2, 3):
        sums.counts("web", time_ms).count += 1
    assert sums.take(aggregator.HOLD_SECONDS - 1) == []
    [(_, counts)] = sums.take(aggregator.HOLD_SECONDS)
    assert (counts.first, counts.last, counts.count) == (2, 3, 2)
    assert not sums


def test_in_a_flood_every_sighting_is_written_or_refused():
    chance, sums = random.Random(1), Aggregator()
    accepted, written, records, refused = Counter(), Counter(), 0, 0
    for second in range(30):
        for key in (chance.randrange(100_000) for _ in range(1000)):
            if counts := sums.counts(key, second):
                counts.count += 1
                accepted[key] += 1
            else:
                refused += 1
        taken = sums.take(second)
        records += len(taken)
        written.update({key: counts.count for key, counts in taken})
    waiting = sums.take_all()
    written.update({key: counts.count for key, counts in waiting})
    assert refused and written == accepted
    assert len(waiting) <= aggregator.MAX_WAITING
    assert records == aggregator.MAX_BURST + 29 * aggregator.MAX_RECORDS_PER_SECOND
