"""The kernel refuses a whole ruleset whose chains call each other more than 15 deep."""

import random

import pytest

from ripstop.rules.optimiser import index, tiers
from tests.support.random_rules import RandomState
from tests.support.wire import run


@pytest.mark.parametrize("backend", ["nftables"])
def test_searches_that_nest_too_deeply_give_way_to_walks(netns, start, monkeypatch, caplog):
    def nested(self, name, candidates, depth=0):
        target = chain(self, name, candidates, depth)
        for number in range(16):
            call = index.Chain(self._stage, (index.rule(index.Jump(target)),))
            target = self._put(f"{name}-{number}", call)
        return target

    chain = index.Index.chain
    monkeypatch.setattr(index.Index, "chain", nested)
    monkeypatch.setattr(index, "MAX_LINEAR", 1)
    monkeypatch.setattr(tiers, "MIN_RULES", 4)
    firewall = start(RandomState(random.Random(0), policies=10).desired)
    assert firewall.commit() == {}
    firewall.settle()
    assert "nest too deeply" in caplog.text and "-walk-" not in run("nft list chains")
