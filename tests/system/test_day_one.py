"""`up`, and a cluster made by `invite` and `join`: real processes, real TLS, real packets."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.manifests import to_yaml
from ripstop.protocols.trust.files import CredentialsFile
from tests.support.controller import eventually
from tests.support.host import Host, Peer
from tests.support.peers import missing
from tests.support.secure import run_command


def only_inbound(*ports, types=("Ingress",)):
    rule = {"action": "Allow", "protocol": "TCP", "destination": {"ports": list(ports)}}
    return to_yaml(
        [
            {
                "apiVersion": "projectcalico.org/v3",
                "kind": "GlobalNetworkPolicy",
                "metadata": {"name": "hosts"},
                "spec": {"selector": "role == 'web'", "types": list(types), "ingress": [rule]},
            }
        ]
    )


def connects(source, destination, port, seconds):
    with destination.namespace.entered():
        server = socket.create_server((destination.v4, port))
    with server, source.namespace.entered(), socket.socket() as client:
        client.settimeout(seconds)
        return client.connect_ex((destination.v4, port)) == 0


def is_open(*flow):
    return connects(*flow, 20)


def is_closed(*flow):
    return not connects(*flow, 0.1)


class Site(ExitStack):
    """Two hosts on one wire: `near` and `far`. A `visitor` with no agent has a wire to `near`."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        host = self.enter_context(Host())
        self.near, self.far = host.itself, host.outside
        inner = Peer(host.itself.namespace, "198.51.100.1", "2001:db8:1::1")
        self.visitor = host.add_uplink("eth1", inner, "198.51.100.2", "2001:db8:1::2")
        host.itself.run(f"ip route add default via {self.far.v4}")
        self.local = f"unix:{self.folder}/near/controller.sock"
        self.daemons = []

    def start(self, peer, line):
        data = self.folder / ("near" if peer is self.near else "far")
        command = [*RIPSTOP, *shlex.split(line), f"--data={data}"]
        log = self.folder / f"{len(self.daemons)}.log"
        daemon = Daemon(line, command, peer.namespace, log)
        daemon.start()
        self.callback(daemon.kill)
        self.daemons.append(daemon)
        return daemon

    def until(self, condition):
        return eventually(lambda: not any(each.check() for each in self.daemons) and condition())

    def admin(self, line, **options):
        return run_command(line, RIPSTOP_CONTROLLER=self.local, **options)

    def notes(self):
        return [host["note"] for host in json.loads(self.admin("status --json"))["hosts"]]


@pytest.fixture
def site(netns):
    with Site() as site:
        yield site


def test_up_protects_the_host_and_follows_the_files(site, monkeypatch):
    near, far, policies = site.near, site.far, site.folder / "policies"
    policies.mkdir()
    file = policies / "web.yaml"
    file.write_text(only_inbound(80))
    up = site.start(near, f"up -f {policies} --name box --label role=web --listen {site.local}")
    site.until(lambda: is_closed(far, near, 81))
    assert is_open(far, near, 80)
    assert is_open(far, near, 22), "the failsafe"
    assert is_open(near, far, 443), "no policy governs egress"
    assert is_open(near, near, 81), "the host itself"
    site.admin("explain host:box host:box tcp/81")

    file.write_text(only_inbound(81).replace("Allow", "Alow"))
    site.until(lambda: "web.yaml:" in "".join(site.notes()))
    assert "Alow" in up.log()
    assert is_open(far, near, 80)

    # After a reboot too, broken files must not leave the host open.
    up.kill()
    near.run("nft flush ruleset")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(site.folder / "notify"))
        systemd.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", systemd.getsockname())
        up.start()
        assert systemd.recv(100) == b"READY=1"
    assert is_closed(far, near, 81), "the network may come up now"
    assert is_open(far, near, 80)

    file.write_text(only_inbound(81))
    site.until(lambda: is_closed(far, near, 80))
    assert is_open(far, near, 81)

    file.write_text(only_inbound(81).replace("'web'", "'db'"))
    site.until(lambda: "would no longer be policed" in "".join(site.notes()))
    assert is_closed(far, near, 80)


def test_up_logs_the_flows_of_its_host(site):
    (file := site.folder / "web.yaml").write_text(only_inbound(80))
    options = f"--name box --label role=web --listen {site.local} --flow-log denied"
    site.start(site.near, f"up -f {file} {options} --flow-log-size 1M")
    site.until(lambda: is_closed(site.far, site.near, 81) and (site.folder / "near/flows").exists())
    [flow] = site.until(lambda: json.loads(site.admin("flows any host:box 81 --json"))["flows"])
    assert (flow["verdict"], flow["policy"]) == ("deny", "GlobalNetworkPolicy hosts")
    assert flow["destination"]["labels"]["role"] == "web"


def test_up_does_not_start_on_broken_files(site):
    file = site.folder / "web.yaml"
    file.write_text(only_inbound(80).replace("Allow", "Alow"))
    line = f"up -f {file} --listen {site.local}"
    refused = site.start(site.near, line)
    assert refused.process.wait(60) == 2
    assert "web.yaml:" in refused.log()
    assert not site.near.run("nft list ruleset")


def test_a_cluster_keeps_its_link_under_a_policy_that_allows_only_ssh(site):
    near, far = site.near, site.far
    controller = site.start(near, "controller --listen 0.0.0.0:7643 --certificate-lifetime 2m")
    site.until(lambda: "at revision" in controller.log())
    line = site.admin("invite").splitlines()[-1]
    assert line.endswith(f"| ripstop join {near.v4}:7643")
    site.admin("apply -f -", stdin=only_inbound(22, types=("Ingress", "Egress")))

    for name, peer in ("near", near), ("far", far):
        joining = line.replace("| ripstop", f"| RIPSTOP_CONFIG=/dev/null {shlex.join(RIPSTOP)}")
        peer.run(f"{joining} --name {name} --label role=web --data {site.folder / name}")
    agents = [site.start(near, f"agent --controller {site.local} --name near")]
    agents.append(site.start(far, "agent"))
    site.admin("apply -f - --wait", stdin=only_inbound(22, types=("Ingress", "Egress")))
    assert is_open(far, near, 80), "staged"
    assert far.v6 in site.admin("enforce near far --wait")
    assert is_closed(far, near, 80)
    assert is_closed(near, far, 80)

    path = site.folder / "far/node.pem"
    first = CredentialsFile.read(path)
    text = path.read_text()
    path.write_text(text.replace(first.pem.notes["renew-after"], "2001-01-01T00:00:00Z"))
    for daemon in (*agents, controller):
        daemon.kill()
    for daemon in (*agents, controller):
        daemon.start()
    site.until(lambda: controller.log().count("at revision") == 2)
    site.admin("apply -f - --wait", stdin=only_inbound(22, 23, types=("Ingress", "Egress")))
    assert is_open(site.visitor, near, 22)
    site.until(lambda: CredentialsFile.read(path).pem.key != first.pem.key)
    with far.namespace.entered():
        socket.create_connection((near.v4, 7643), 20).close()
    assert is_closed(site.visitor, near, 80)

    site.admin("credentials revoke node far")
    assert agents[1].process.wait(60) == 2
    assert "revoked" in agents[1].log()
    assert is_closed(far, near, 23), "its egress rules stay in force"
    far.run("nft flush ruleset")
    agents[1].start()
    site.until(lambda: is_closed(far, near, 23))
    logs = "".join(daemon.log() for daemon in site.daemons)
    assert line.split("-")[2] not in logs
    assert "PRIVATE KEY" not in logs


@pytest.mark.heavy
def test_running_daemons_outlive_their_first_certificates(site):
    controller = site.start(site.near, "controller --listen 0.0.0.0 --certificate-lifetime 1m")
    site.until(lambda: "at revision" in controller.log())
    token = json.loads(site.admin("invite --json"))["token"]
    run_command(f"join {site.near.v4} --name far --data {site.folder}/far", stdin=token)
    first = CredentialsFile.read(site.folder / "far/node.pem")
    agent = site.start(site.far, "agent")
    eventually(lambda: datetime.now(UTC) > first.expires + timedelta(seconds=2), 120)
    site.admin("apply -f - --wait", stdin=only_inbound(80))
    site.admin(f"credentials issue late --role reader -o {site.folder}/late.pem")
    run_command(f"status --credentials {site.folder}/late.pem")
    controller.stop()
    controller.start()
    site.until(lambda: controller.log().count("at revision") == 2)
    site.admin("apply -f - --wait", stdin=only_inbound(81))
    assert agent.log().count("renewed the certificate") >= 2


def test_another_user_gets_nothing_from_the_socket(site):
    if os.geteuid() or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        missing("a second user id; run as root")
    controller = site.start(site.near, f"controller --listen {site.local}")
    site.until(lambda: "at revision" in controller.log())
    script = (
        "import os, sys; from ripstop.protocols.admin import AdminClient;"
        "client = AdminClient([sys.argv[1]]); import encodings.idna; os.setuid(65534);"
        "client.status()"
    )

    def refusal():
        command = [sys.executable, "-c", script, site.local]
        return subprocess.run(command, capture_output=True, text=True).stderr

    for folder in (site.folder, site.folder / "near"):
        folder.chmod(0o755)
    assert "Permission denied" in refusal()
    Path(site.local.removeprefix("unix:")).chmod(0o666)
    assert "only root and the controller's own user" in refusal()
