import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.hadoop import ContainerId, NodeId
from ripstop.integrations.yarn import YarnSetupError
from ripstop.integrations.yarn.labels import container_labels, label_value
from tests.support.peers import ROOT
from tests.support.secure import run_command

names = st.text() | st.text("ab-_.@ é", max_size=80)


@pytest.mark.parametrize("name", ["alice", "svc_etl", "root.a.b", "SPARK", "x", "a" * 63])
def test_a_valid_name_is_its_own_label(name):
    assert label_value(name) == name


@given(names)
def test_every_name_gives_a_valid_label(name):
    assert re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", label_value(name), re.ASCII)


@given(names)
def test_no_name_can_pass_for_another(name):
    alike = {name, f"{name} ", f"{name}-", f"{name}\n", name.upper(), label_value(name)}
    assert len(set(map(label_value, alike))) == len(alike)


def test_the_guide_shows_a_true_encoding():
    assert label_value("Apache Flink") in (ROOT / "docs/yarn.md").read_text()


def test_a_container_of_another_host_gets_no_labels(netns):
    elsewhere = SimpleNamespace(node_id=NodeId("192.0.2.9", 8041))
    yarn = SimpleNamespace(container=lambda _: elsewhere)
    with pytest.raises(YarnSetupError, match=r"192\.0\.2\.9:8041, which is no address of this"):
        container_labels(yarn, ContainerId.parse("container_1_0001_01_000001"))


def test_the_example_is_clean_and_does_what_it_says():
    example = ROOT / "examples/yarn"
    assert "no warnings" in run_command(f"check {example}")
    assert "13 passed, 0 failed" in run_command(f"test -f {example} {example}/expected.tsv")
