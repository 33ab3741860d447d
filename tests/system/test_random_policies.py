"""Seeded random policies get the same verdicts from the evaluator and from the kernel.

Each dataplane has one lab, which goes through all the clusters by way of changes. RIPSTOP_PROBES
sets the number of probes for each dataplane, and RIPSTOP_SEED the first seed.
"""

import random
from collections import Counter
from contextlib import ExitStack

import pytest

from ripstop.policy.verdict import verdict
from tests.support.lab import (
    difference,
    documents_of,
    is_optimised,
    model,
    random_flows,
    size,
    wrongly_judged,
)
from tests.support.random_cluster import OUTSIDE_ADDRESSES
from tests.support.random_labs import PROBES_A_CLUSTER, is_crowded, random_clusters

DATAPLANES = {
    "nftables": ["--backend=nftables"],
    "iptables": ["--backend=iptables"],
    "nftables, not optimised": ["--backend=nftables", "--no-optimiser"],
}


def block_list(seed):
    """Some outsiders, and networks that hold the cluster's own addresses."""
    chance = random.Random(f"bans {seed}")
    outsiders = [each for known in OUTSIDE_ADDRESSES.values() for each in chance.sample(known, 2)]
    spec = {"addresses": [*outsiders, "10.0.0.0/8", "fd00::/8"]}
    head = {"apiVersion": "ripstop/v1", "kind": "BlockList", "metadata": {"name": "feed"}}
    return documents_of([head | {"spec": spec}])


def compare(open_lab, dataplanes, first_seed, probes, a_cluster=PROBES_A_CLUSTER, bans=False):
    labs, previous, counts = {}, [], Counter()
    with ExitStack() as stack:
        for seed, drawn in random_clusters(first_seed, probes // a_cluster):
            documents = [*drawn, *block_list(seed)] if bans else drawn
            cluster = model(documents)
            flows = random_flows(cluster, seed, a_cluster)
            verdicts = [verdict(cluster, flow) for flow in flows]
            counts.update("allowed" if one.allowed else "denied" for one in verdicts)
            assert not bans or any(check.ban for one in verdicts for check in one.checks)
            for name in dataplanes:
                if name in labs:
                    labs[name].apply(*difference(previous, documents))
                else:
                    labs[name] = stack.enter_context(open_lab(documents, *DATAPLANES[name]))
                wrong = wrongly_judged(cluster, verdicts, labs[name].probe(flows))
                assert not wrong, f"{name}, seed {seed}:\n" + "\n".join(wrong[:10])
                if is_crowded(seed) and any(map(is_optimised, labs[name].network.hosts.values())):
                    counts[f"clusters optimised on {name}"] += 1
            previous = documents
            print(f"seed {seed} agrees", flush=True)
    print(dict(counts))
    assert min(counts.pop("allowed"), counts.pop("denied")) > probes / 10
    return counts


def test_a_few_clusters(open_lab):
    compare(open_lab, ["nftables", "iptables"], first_seed=0, probes=800, a_cluster=400, bans=True)


@pytest.mark.heavy
@pytest.mark.timeout(0)
def test_many_clusters(open_lab):
    counts = compare(open_lab, DATAPLANES, size("RIPSTOP_SEED", 100), size("RIPSTOP_PROBES", 6000))
    assert list(counts) == ["clusters optimised on nftables"]
