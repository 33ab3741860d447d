"""Real Docker and Compose on Ripstop's network."""

import json
import socketserver
import subprocess
import threading
from contextlib import ExitStack

import pytest

from ripstop.agent.local.client import AgentClient
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, Daemon
from tests.support.controller import eventually
from tests.support.guests import probes
from tests.support.guests.guest import GATEWAY, OFFICE, STRANGER
from tests.support.guests.operator import POLICY_FILE, controller_outside
from tests.support.guests.probes import ANSWERED, DROPPED

POLICIES = f"""\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {{name: web}}
spec:
  selector: app == 'web'
  ingress:
    - {{action: Allow, protocol: TCP, source: {{nets: [{OFFICE}/32]}}, destination: {{ports: [7]}}}}
---
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {{name: db}}
spec:
  selector: app == 'db'
  ingress:
    - {{action: Allow, source: {{selector: app == 'web'}}}}
"""
IPV6 = """\
---
{apiVersion: projectcalico.org/v3, kind: IPPool, metadata: {name: four},
 spec: {cidr: 10.146.0.0/16, natOutgoing: true}}
---
{apiVersion: projectcalico.org/v3, kind: IPPool, metadata: {name: six}, spec: {cidr: "fd00:7::/64"}}
"""
ECHO = "/bin/busybox nc -ll -p {} -e /bin/busybox cat"
COMPOSE = f"""\
version: "3.8"
services:
  web:
    image: busybox
    command: {ECHO.format(7)}
    labels: {{app: web}}
    ports: ["8080:7", "8081:8"]
    restart: always
    stop_grace_period: 0s
  db:
    image: busybox
    command: {ECHO.format(7)}
    labels: {{app: db}}
    restart: always
    stop_grace_period: 0s
networks:
  default: {{name: ripstop, external: true}}
"""
IMAGES = """
tar -c /bin/busybox | docker import - busybox
tar -c /bin/busybox | docker import --change 'LABEL app=web' - liar
"""
RUN = "docker run --stop-timeout 0"


def ask(guest, flags, *names, patience=20):
    """The names whose echo a new container gets, each at its first attempt."""
    script = f"for n in {' '.join(names)}; do echo $n | /bin/busybox nc -w {patience} $n 7; done"
    network = "" if "--network" in flags else "--network ripstop"
    done = guest.run(f"{RUN} --rm {network} {flags} /bin/busybox sh -c '{script}; :'")
    return done.stdout.split()


def address_of(guest, container):
    shown = "{{.NetworkSettings.Networks.ripstop.IPAddress}}"
    return guest.run(f"docker inspect -f '{shown}' {container}").stdout.strip()


def expect_published(guest, port=8080):
    guest.wait_for(port, ANSWERED, source=OFFICE)
    assert guest.probe(port, source=STRANGER, patience=1) == DROPPED


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.readline())


class OtherHost(ExitStack):
    """An agent beside the test, on the guests' network."""

    def start(self, admin, folder):
        namespace = self.enter_context(NetNamespace.create())
        link = f"ip link add other up master lan type veth peer name eth0 netns {namespace.path}"
        subprocess.run(link.split(), check=True)
        with namespace.entered():
            script = "ip link set lo up; ip link set eth0 up; ip address add 192.0.2.2/24 dev eth0"
            subprocess.run(["sh", "-ec", script], check=True)
        folder.mkdir()
        admin(f"credentials issue other --role node -o {folder}/node.pem")
        command = [*RIPSTOP, "agent", f"--data={folder}", f"--controller={GATEWAY}:7643"]
        agent = Daemon("agent", command, namespace, folder / "log")
        agent.start()
        self.callback(agent.stop)
        eventually(lambda: agent.check() or (folder / "agent.sock").exists())
        self._client = AgentClient(folder / "agent.sock")

    def workload(self, name, app):
        namespace = self.enter_context(NetNamespace.create())
        spec = {"id": name, "runtime": "run", "namespace": "default", "name": name}
        spec |= {"labels": {"app": app}, "annotations": {"ripstop/names": name}}
        self._client.attach(namespace.fd, spec)
        return namespace

    def serve(self, namespace):
        with namespace.entered():
            server = self.enter_context(socketserver.TCPServer(("", 7), Echo))
        threading.Thread(target=server.serve_forever).start()
        self.callback(server.shutdown)


@pytest.mark.timeout(600)
def test_a_compose_file_across_hosts_and_restarts(guest, tmp_path):
    with controller_outside() as admin, OtherHost() as other:
        admin("apply -f -", stdin=POLICIES)
        other.start(admin, tmp_path / "other")
        far_web, far_other = other.workload("far-web", "web"), other.workload("far-other", "other")
        other.serve(other.workload("far-db", "db"))
        guest.run(admin("invite").splitlines()[-1])
        guest.run(f"systemctl enable --now docker; {IMAGES} ripstop install docker")
        guest.write("/srv/shop/docker-compose.yml", COMPOSE)
        guest.run("cd /srv/shop; docker-compose up -d")

        def expect_reach():
            expect_published(guest)
            assert guest.probe(8081, source=OFFICE, patience=1) == DROPPED
            db = address_of(guest, "$(docker ps -qf label=app=db)")
            with far_web.entered():
                eventually(lambda: probes.probe(db, 7) == ANSWERED)
            with far_other.entered():
                assert probes.probe(db, 7, patience=1) == DROPPED

        expect_reach()
        assert ask(guest, "-l app=web busybox", "db", "far-db") == ["db", "far-db"]
        assert ask(guest, "liar", "db", "far-db", patience=2) == []

        with guest.watch(8080, source=STRANGER, interval=0.1) as stranger:
            with guest.watch(8080, source=OFFICE, interval=0.5, patience=30) as office:
                guest.run("systemctl restart ripstop-agent")
            assert not office.lost
            guest.run("systemctl restart docker")
            expect_reach()
            assert guest.reboot() == "running"
            expect_reach()
            assert "Docker drops" not in guest.run("journalctl -b -u ripstop-agent").stdout
        # While the port is not published, the host refuses it: no policy covers the host.
        assert ANSWERED not in stranger.counts
        assert ask(guest, "-l app=web busybox", "db") == ["db"]


@pytest.mark.timeout(600)
def test_docker_by_hand_on_one_host(guest):
    guest.write(POLICY_FILE, POLICIES + IPV6)
    # Debian 13's keeps its images in containerd here, as a new Docker does by default.
    settings = {"live-restore": True, "features": {"containerd-snapshotter": guest.debian != 12}}
    guest.write("/etc/docker/daemon.json", json.dumps(settings))
    guest.run(f"systemctl start ripstop-up docker; {IMAGES} ripstop install docker")

    web = "-d --network ripstop --name web -l app=web -p 8080:7 --restart always busybox"
    guest.run(f"{RUN} {web} {ECHO.format(7)}")
    guest.run(f"{RUN} -d --name db -l app=db busybox {ECHO.format(7)}")
    guest.run("docker network connect --alias store ripstop db")
    expect_published(guest)
    shown = "{{.NetworkSettings.Networks.ripstop.GlobalIPv6Address}}"
    six = guest.run(f"docker inspect -f '{shown}' db").stdout.strip()
    assert ask(guest, "--network container:web busybox", "store", six) == ["store", six]
    assert ask(guest, "liar", address_of(guest, "db"), patience=2) == []

    findings = json.loads(guest.run("ripstop doctor --json", check=False).stdout)
    gaps = [each["text"] for each in findings if "is not protected" in each["text"]]
    assert gaps == ["db is not protected: its eth0 is on another network"]

    with guest.watch(8080, source=OFFICE, interval=0.5, patience=30) as office:
        guest.run("systemctl restart docker")
    assert not office.lost
    guest.run("docker network disconnect ripstop db")

    # Docker tries once to start it again, which fails, and gives up.
    guest.run("systemctl stop ripstop-up; kill -9 $(docker inspect -f {{.State.Pid}} web)")
    guest.run("until grep -qs agent.sock /var/lib/docker/containers/*/config*; do sleep 1; done")
    guest.run("systemctl start ripstop-up")
    expect_published(guest)

    guest.run("docker rm -f web db; ripstop install docker --remove")
    assert "ripstop" not in guest.run("docker network ls; ls /etc/docker/plugins").stdout
    assert "cali" not in guest.run("ip link").stdout
