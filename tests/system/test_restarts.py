"""Killing the controller or an agent changes no verdict, and both catch up afterwards."""

import time

import pytest

from ripstop.lab.label_change import find_label_change
from ripstop.lab.tour import flows_to_try, shop_folder
from ripstop.manifests import load
from ripstop.policy.flow import Flow
from ripstop.policy.network import UDP
from tests.support.lab import disagreements, model
from tests.support.steady import steady_probes

BACKENDS = ["nftables", pytest.param("iptables", marks=pytest.mark.heavy)]


@pytest.fixture(params=BACKENDS)
def shop(request, open_lab):
    """The running shop. Throughout the test, one open flow and one closed one must stay so."""
    with open_lab(load(shop_folder()).documents, f"--backend={request.param}") as lab:
        db, web, dns = (
            lab.network.locate(lab.cluster.end(name))
            for name in ("shop/db", "shop/web", "192.0.2.53")
        )
        probes = {"open": (db, dns, 53), "closed": (web, db, 5432)}
        with steady_probes(probes) as stream:
            yield lab
        tallies = stream.tallies()
        assert tallies["open"].arrived == tallies["open"].sent > 0
        assert tallies["closed"].arrived == 0


def wrong(lab, documents=None):
    cluster = model((documents or lab.documents).values())
    flows = [
        *flows_to_try(cluster),
        Flow(cluster.end("shop/db"), cluster.end("192.0.2.1"), UDP, 53),
    ]
    return disagreements(cluster, flows, lab.probe(flows))


def a_change(lab):
    return find_label_change(lab.documents, flows_to_try(lab.cluster))


def test_the_controller_is_killed(shop):
    shop.controller.kill()
    assert wrong(shop) == []
    shop.controller.start()
    shop.await_controller()
    assert wrong(shop) == []
    shop.apply([a_change(shop).without_label])
    assert wrong(shop) == []


def test_the_agents_are_killed_and_miss_a_change(shop):
    before = dict(shop.documents)
    for agent in shop.agents.values():
        agent.kill()
    revision = shop.submit([a_change(shop).without_label])
    assert wrong(shop, before) == []
    assert wrong(shop) != []
    for agent in shop.agents.values():
        agent.start()
    shop.await_revision(revision)
    assert wrong(shop) == []


@pytest.mark.heavy
def test_agents_restart_while_the_controller_is_away(shop):
    shop.controller.stop()
    for agent in shop.agents.values():
        agent.stop()
        agent.start()
    # Nothing should happen, so there is nothing to wait for.
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        assert wrong(shop) == []
    shop.controller.start()
    shop.await_controller()
    shop.apply([a_change(shop).without_label])
    assert wrong(shop) == []
