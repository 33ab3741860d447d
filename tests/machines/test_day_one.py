"""`docs/cluster.md`, step by step, probed from outside throughout."""

import json
import subprocess

import pytest

from tests.support.controller import eventually
from tests.support.guests import images
from tests.support.guests.guest import GATEWAY
from tests.support.guests.operator import (
    CLOSED,
    POLICY_FILE,
    SETTINGS_FILE,
    SSH,
    controller_outside,
    expect_open,
    failed_units,
    host_policy,
    never_open,
    protect,
    status_of,
)
from tests.support.guests.probes import ANSWERED, DROPPED
from tests.support.peers import ROOT, missing

WEB = """\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: web}
spec:
  selector: app == 'web'
  ingress:
    - {action: Allow, protocol: TCP, destination: {ports: [8000]}}
"""
RUN_WEB = """
printf '[network]\\nnetwork_backend = "%s"\\n' $BACKEND >/etc/containers/containers.conf
ripstop install podman
install -D /bin/busybox image/busybox
tar -cC image . | podman import - busybox
podman run -d --network ripstop --name web --label app=web -p 7000:8000 -p 7001:8001 busybox \\
    /busybox sh -c '/busybox httpd -p 8001; /busybox httpd -f -p 8000'
"""
UNITS = "systemctl is-{} ripstop-up ripstop-agent || true"


def is_protected(status):
    return [(host["state"], host["protected"]) for host in status["hosts"]] == [("healthy", True)]


@pytest.mark.short(12)
def test_one_host_through_a_reboot(guest):
    # Debian's nftables.service flushes the ruleset as it starts and as it stops.
    guest.run("systemctl enable --now nftables")
    # At boot, `up` starts before the host has this address.
    guest.run(f"""sed -i '/^\\[up]/a listen = "{guest.address}:7643"' {SETTINGS_FILE}""")
    protect(guest)
    with never_open(guest):
        expect_open(guest, 80, 443)
        before = status_of(guest)
        assert guest.reboot() == "running"
        expect_open(guest, 80, 443)
        guest.wait_for(7643, ANSWERED)
        eventually(lambda: is_protected(status_of(guest)), 120)
    assert status_of(guest)["revision"] == before["revision"]


def test_a_power_cut_undoes_no_change_that_was_in_force(guest):
    protect(guest)
    guest.run("sync")
    guest.write(POLICY_FILE, host_policy(80))
    guest.run(f"sync {POLICY_FILE}")
    guest.wait_for(443, DROPPED)
    with never_open(guest, 443):
        assert guest.power_cut() == "running"
        expect_open(guest, 80)
    assert "the agent protects this host" in guest.run("ripstop doctor").stdout

    guest.run("systemctl stop ripstop-up; ripstop cleanup; ripstop restore-rules")
    expect_open(guest, 80, 443, CLOSED)
    assert guest.run(UNITS.format("enabled")).stdout.split() == ["disabled", "disabled"]


def test_joining_keeps_the_protection_and_the_containers(guest):
    def hosts():
        return json.loads(admin("status --json"))

    guest.write("/etc/ripstop/policies/web.yaml", WEB)
    protect(guest)
    guest.run(f"BACKEND={'cni' if guest.debian == 12 else 'netavark'}{RUN_WEB}", timeout=400)
    guest.wait_for(7000, ANSWERED)
    with controller_outside() as admin, never_open(guest):
        admin("apply -f -", stdin=f"{host_policy(80)}---\n{WEB}")
        line = admin("invite").splitlines()[-1]
        assert line.endswith(f"ripstop join {GATEWAY}:7643")
        with guest.watch(7000, interval=0.5, patience=20) as web, guest.watch(7001) as private:
            assert "ripstop-agent.service runs" in guest.run(f"{line} --label role=web").stdout
            eventually(lambda: is_protected(hosts()), 120)
            eventually(lambda: "keeps the policy" in hosts()["hosts"][0]["note"], 120)
            expect_open(guest, 80, 443)
            admin("enforce web-1 --wait --confirm-within 300s")
            admin("confirm")
            expect_open(guest, 80)
        assert (web.lost, private.passed) == ([], [])
        assert "web" in admin("get workloadendpoints")
        assert guest.run(UNITS.format("enabled")).stdout.split() == ["disabled", "enabled"]
        assert guest.run(UNITS.format("active")).stdout.split() == ["inactive", "active"]


def test_a_cluster_whose_controller_is_policed_too(guest):
    guest.listen(SSH, 80, 443, CLOSED)
    guest.write("host.yaml", host_policy(80))
    guest.run("systemctl enable --now ripstop-controller")
    guest.run(guest.run("ripstop invite").stdout.splitlines()[-1] + " --label role=web")
    guest.run("ripstop apply -f host.yaml")
    assert status_of(guest)["hosts"][0]["protected"] is False
    guest.run("ripstop enforce web-1 --wait")
    with never_open(guest):
        assert guest.power_cut() == "running"
        expect_open(guest, 80)
        eventually(lambda: is_protected(status_of(guest)), 120)


def test_an_upgrade_and_a_rollback_open_nothing(machines):
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", images.RELEASED]).returncode:
        missing(f"the commit {images.RELEASED}")
    guest = machines.start(installed=images.checkout_of(images.RELEASED))
    names = ("src", "packaging", "examples", "pyproject.toml", "requirements.lock")
    guest.put("/root/new", *(ROOT / name for name in (*names, "README.md", "LICENSE")))
    guest.put("/root", images.wheels(guest.debian))
    protect(guest)
    guest.wait_for(CLOSED, DROPPED)
    with never_open(guest):
        pip = "PIP_NO_INDEX=1 PIP_FIND_LINKS=/root/wheels PIP_COMPILE=false"
        guest.run(f"{pip} new/packaging/install.sh", timeout=900)
        eventually(lambda: is_protected(status_of(guest)), 120)
        guest.write(POLICY_FILE, host_policy(80))
        guest.wait_for(443, DROPPED)
        with never_open(guest, 443):
            guest.run("new/packaging/install.sh --rollback")
            assert "protected" not in status_of(guest)["hosts"][0], "0.1.0 does not say"
            guest.reboot()
            expect_open(guest, 80)
    assert failed_units(guest) == []
