"""No change of one-line rules opens to everybody a port that was open to some."""

import json

import pytest

from tests.cli.test_one_line import OFFICE, STRANGER, ripstop  # noqa: F401
from tests.support.manifests import gnp

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("last", "where"), [("allow ssh --delete", ""), ("deny ssh", " --to host:h")]
)
def test_ssh_stays_closed_without_its_last_allow(ripstop, last, where):
    ripstop("protect --yes")
    ripstop(f"allow ssh --from {OFFICE}{where}")
    said = ripstop(f"{last} --from {OFFICE}{where}")
    assert "so it is closed" in said and "failsafe is back" not in said
    assert not ripstop.allows(STRANGER, 22) and not ripstop.allows(OFFICE, 22)
    number = ripstop.rules().index(f"default deny 22/tcp{where}") + 1
    assert "failsafe is back" in ripstop(f"rules delete {number}")
    assert ripstop.allows(STRANGER, 22)


def test_a_limit_does_not_open_what_a_manifest_restricts(ripstop):
    office = f"source: {{nets: [{OFFICE}/32]}}, destination: {{ports: [22]}}"
    spec = f"selector: has(ripstop/host)\ningress: [{{action: Allow, protocol: TCP, {office}}}]"
    ripstop("apply -f -", stdin=gnp(spec))
    assert "would let everyone in" in ripstop("limit ssh", status=2)
    ripstop(f"limit ssh --from {OFFICE}")
    ripstop("limit 80/tcp")
    assert ripstop.allows(OFFICE, 22) and not ripstop.allows(STRANGER, 22)


def test_neither_prune_nor_delete_reopens_ssh_but_a_rollback_may(ripstop):
    ripstop("protect --yes")
    files = ripstop("get all -A -o yaml")
    ripstop(f"allow ssh --from {OFFICE}")
    [name] = (r["name"] for r in json.loads(ripstop("rules --json"))["rules"] if "22" in r["rule"])
    for line in ("apply -f - --prune", f"delete gnp {name}"):
        assert "would let everybody in" in ripstop(line, stdin=files, status=2)
    assert not ripstop.allows(STRANGER, 22)
    ripstop("rollback 2")
    assert ripstop.allows(STRANGER, 22)


def test_deleting_every_rule_at_once_keeps_ssh_closed(ripstop):
    ripstop(f"allow ssh --from {OFFICE}")
    ripstop("rules delete 1 2")
    assert ripstop.rules() == ["default deny 22/tcp"]
