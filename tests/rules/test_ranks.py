"""Policies keep their order and their room, and seldom move."""

import random
from itertools import pairwise

import pytest

from ripstop.rules.optimiser import ranks


def placed(lengths, earlier):
    starts = ranks.place(lengths, earlier)
    assert list(starts) == list(lengths)
    edges = pairwise([*starts.values(), ranks.END])
    for (start, following), length in zip(edges, lengths.values(), strict=True):
        assert 0 <= start <= following - ranks.ROOM - length
    return starts


@pytest.mark.parametrize("seed", range(5))
def test_any_edits_fit_where_there_is_barely_room(seed, monkeypatch):
    monkeypatch.setattr(ranks, "END", 30 * (ranks.ROOM + 9))
    rng, lengths, starts = random.Random(seed), {}, {}
    for _ in range(300):
        name = f"p{rng.randrange(30)}"
        pairs = [pair for pair in lengths.items() if pair[0] != name]
        if rng.random() < 0.9:
            pairs.insert(rng.randint(0, len(pairs)), (name, rng.choice([1, 9, 9])))
        lengths = dict(pairs)
        starts = placed(lengths, starts)
        assert ranks.place(lengths, starts) == starts


@pytest.mark.parametrize("where", [0, 50, 51, 10_000])
def test_additions_at_one_place_move_few_others(where):
    names = [f"p{n}" for n in range(100)]
    starts, moves = placed(dict.fromkeys(names, 3), {}), 0
    for number in range(300):
        names.insert(where + number * (where == 51), f"new{number}")
        earlier, starts = starts, placed(dict.fromkeys(names, 3), starts)
        moves += len(earlier.items() - starts.items())
    assert moves < 300 * 8


def test_a_policy_that_goes_to_the_front_moves_no_other():
    earlier = placed(dict.fromkeys("abcde", 3), {})
    starts = placed(dict.fromkeys("eabcd", 3), earlier)
    assert [name for name in starts if starts[name] != earlier[name]] == ["e"]
