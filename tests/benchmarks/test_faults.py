"""The drill, small. `./dev bench faults` runs it whole."""

import json
import subprocess
import sys

import pytest

from tests.support.etcd import etcd_program
from tests.support.peers import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

SAFETY = ("lost_writes", "wrong_verdicts", "lost_probes", "duplicate_addresses")


def drill(*options):
    etcd_program()
    command = [sys.executable, "-m", "benchmarks.faults", "--json", "--hosts=3", "--faults=1"]
    done = subprocess.run([*command, *options], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    return done.returncode, json.loads(done.stdout.splitlines()[-1])


def test_every_kind_of_fault_does_no_harm(netns):
    status, figures = drill("--brief")
    assert (status, [figures[key] for key in SAFETY]) == (0, [0, 0, 0, 0])
    assert figures["faults"] >= 23
    assert all(figures[key] for key in ("probes", "writes", "attaches", "failovers"))


def test_broken_safety_rules_are_caught(netns):
    sabotage = ("flush-rules", "blackhole", "rewind-store")
    status, figures = drill("--only=kill agent", *(f"--sabotage={each}" for each in sabotage))
    assert status == 1
    assert figures["wrong_verdicts"]
    assert figures["lost_probes"]
    assert figures["lost_writes"]
