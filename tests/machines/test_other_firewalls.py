"""Beside the real ufw and firewalld: the blockage is found, and cured for good."""

import json
import socket

import pytest

from tests.support.controller import eventually
from tests.support.guests.guest import GATEWAY, OFFICE
from tests.support.guests.operator import CLOSED, POLICY_FILE, SETTINGS_FILE, status_of
from tests.support.guests.probes import ANSWERED

WORKLOAD, OUTSIDE_PORT = "10.146.0.80", 9000
POLICY = """\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: web}
spec:
  selector: app == 'web'
  ingress:
    - {action: Allow, protocol: TCP, destination: {ports: [7]}}
  egress:
    - action: Allow
"""
UNIT = f"""\
[Unit]
After=ripstop-up.service
[Service]
ExecStart=ripstop run --name web --label app=web --ip {WORKLOAD} -p 443:7 -p 8443:8 -- \\
    busybox sh -c 'busybox nc -ll -p 8 -e /bin/busybox cat & \\
    touch /run/web-runs; exec busybox nc -ll -p 7 -e /bin/busybox cat'
Restart=on-failure
[Install]
WantedBy=multi-user.target
"""
INSIDE = "nsenter -n -t $(pgrep -nx busybox)"
LOOK_UP = "busybox nslookup -type=a -timeout=30 -retry=10 web.default.ripstop.internal 169.254.1.1"
# The agent makes this device only for a peer on another subnet, and removes any other at its start.
TUNNEL = f"""
ip link add ripstop.vx type vxlan id 4082 local {{}} dstport 4789
bridge fdb add 66:00:00:00:00:01 dev ripstop.vx dst {OFFICE}
"""
STARTS = {
    "ufw": "ufw --force enable; systemctl enable ufw",
    "firewalld": "systemctl enable --now firewalld",
}
SAVED = "grep -rls -e cali -e 7643 -e 4789 /etc/ufw/user.rules /etc/ufw/user6.rules /etc/firewalld"


def connects(guest, address, port, patience):
    command = f"{INSIDE} socat -u /dev/null tcp:{address}:{port},connect-timeout={patience}"
    return not guest.run(command, check=False).returncode


def wait_for_workload(guest):
    guest.run("until test -e /run/web-runs && pgrep -x busybox; do sleep 1; done")


def expect_cured(guest):
    assert connects(guest, GATEWAY, OUTSIDE_PORT, 30)
    assert WORKLOAD in guest.run(f"{INSIDE} {LOOK_UP}").stdout
    assert [guest.probe(port, patience=30) for port in (443, 7643)] == [ANSWERED] * 2
    assert guest.probe(4789, udp=True, patience=30) == ANSWERED
    # Policy closes the first. Only the other firewall closes the host's port, also to the workload.
    assert ANSWERED not in [guest.probe(port, patience=1) for port in (8443, CLOSED)]
    assert not connects(guest, guest.address, CLOSED, 1)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("firewall", STARTS)
def test_the_blockage_is_shown_cured_for_good_and_put_back(guest, firewall):
    guest.listen(CLOSED, 4789)
    guest.write(POLICY_FILE, POLICY)
    guest.write("/etc/systemd/system/web.service", UNIT)
    guest.run(f"""sed -i '/^\\[up]/a listen = "0.0.0.0:7643"' {SETTINGS_FILE}""")
    guest.run(STARTS[firewall])
    guest.run("systemctl enable --now ripstop-up web")
    wait_for_workload(guest)
    guest.run(TUNNEL.format(guest.address))

    with socket.create_server((GATEWAY, OUTSIDE_PORT)):
        assert not connects(guest, GATEWAY, OUTSIDE_PORT, 1)
        assert ANSWERED not in (guest.probe(7643, patience=1), guest.probe(4789, udp=True))
        log = f"journalctl -u ripstop-up | grep '{firewall} drops workloads'"
        eventually(lambda: not guest.run(f"sleep 1; {log}", check=False).returncode, 120)
        [host] = status_of(guest)["hosts"]
        assert host["state"] == "unhealthy" and "doctor --fix" in host["note"]

        findings = json.loads(guest.run("ripstop doctor --fix --json", timeout=400).stdout)
        assert [f["level"] for f in findings if f["check"] == "other firewalls"] == ["ok"]
        if firewall == "ufw":
            guest.run("ufw reload")
            assert guest.reboot() == "running"
            wait_for_workload(guest)
        else:
            # It starts from its files alone, as at a boot, which takes minutes with it.
            guest.run("systemctl restart firewalld; firewall-cmd --state")
        expect_cured(guest)

    guest.run("systemctl stop web ripstop-up firewalld; ripstop cleanup", timeout=400)
    assert guest.run(SAVED, check=False).stdout == ""
    assert "cali" not in guest.run("nft list ruleset").stdout
