"""The kernel's WireGuard between guests, watched from the wire between them."""

import json
import socket
import subprocess
import time

import pytest

from tests.support.controller import eventually
from tests.support.guests.capture import Capture, family_of
from tests.support.guests.guest import GATEWAY
from tests.support.guests.operator import controller_outside, failed_units
from tests.support.guests.probes import ANSWERED

SECRET = b"top-secret-payload"
ECHO, COLLECTOR = 7000, 7001
POOLS = """\
apiVersion: projectcalico.org/v3
kind: IPPool
metadata: {name: four}
spec: {cidr: 10.64.0.0/16, vxlanMode: Always, natOutgoing: true}
---
apiVersion: projectcalico.org/v3
kind: IPPool
metadata: {name: six}
spec: {cidr: "fd00:64::/64"}
"""
ONLY_THE_CLUSTER = f"""\
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {{name: only-the-cluster}}
spec:
  selector: all()
  ingress:
    - action: Allow
      protocol: TCP
      source: {{selector: all()}}
      destination: {{ports: [{ECHO}]}}
    - action: Allow
      protocol: UDP
      source: {{selector: all()}}
      destination: {{ports: [{COLLECTOR}]}}
  egress: [{{action: Allow}}]
"""
# Echoes TCP, and notes the datagrams that it gets. For each ADDRESS[@PORT][#NOTE] in NAME.call it
# keeps one connection, over which it sends more than an MTU at a time, and counts the answers.
TALKER = f"""\
import json, os, socket, sys, threading, time
name, counts = "/run/" + sys.argv[1], {{"udp": []}}
def start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
def echo(peer):
    while data := peer.recv(65536):
        peer.sendall(data)
def serve(server):
    while True:
        start(echo, server.accept()[0])
def collect(server):
    while True:
        counts["udp"].append(server.recv(100).decode())
def call(address):
    try:
        host, _, port = address.partition("#")[0].partition("@")
        peer, message = socket.create_connection((host, int(port or {ECHO}))), {SECRET!r} * 200
        while True:
            peer.sendall(message)
            assert peer.recv(len(message), socket.MSG_WAITALL) == message
            counts[address] += 1
            time.sleep(1)
    except (OSError, AssertionError) as error:
        counts[address] = repr(error)
start(serve, socket.create_server(("::", {ECHO}), family=socket.AF_INET6, dualstack_ipv6=True))
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.bind(("::", {COLLECTOR}))
start(collect, datagrams)
while True:
    for address in open(name + ".call").read().split() if os.path.exists(name + ".call") else ():
        if address not in counts:
            counts[address] = 0
            start(call, address)
    with open(name + ".new", "w") as file:
        json.dump(counts, file)
    os.replace(name + ".new", name + ".json")
    time.sleep(0.5)
"""
SERVICE, VIRTUAL_SERVICE, NODE_PORT, PUBLISHED = "203.0.113.1", "203.0.113.2", 30080, 7443
# What kube-proxy and Docker do: a Service by DNAT and one by IPVS, a node port, and a bridge with a
# container. All are masqueraded, with random ports so that a lost entry cannot come back the same.
MASQUERADING = f"""\
modprobe -a ip_vs ip_vs_rr dummy
sysctl -w net.ipv4.vs.conntrack=1
ip netns add box
ip -batch - <<<'link add kube-ipvs0 type dummy
address add {VIRTUAL_SERVICE}/32 dev kube-ipvs0
link add docker0 up type bridge
address add 172.17.0.1/16 dev docker0
link add veth1234567 up master docker0 type veth peer name eth0 netns box'
ip -n box -batch - <<<'link set eth0 up
address add 172.17.0.2/16 dev eth0
route add default via 172.17.0.1'
python3 - <<EOF
import socket, struct
def end(address): return socket.inet_aton(address), ({ECHO}).to_bytes(2)
ADD_SERVICE, ADD_SERVER = 1154, 1159
service = struct.pack("=H2x4s2s2xI16sIII", 6, *end("{VIRTUAL_SERVICE}"), 0, b"rr", 0, 0, 2**32 - 1)
server = struct.pack("=4s2s2xIiII", *end("$backend"), 0, 1, 0, 0)
ipvs = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
ipvs.setsockopt(socket.SOL_IP, ADD_SERVICE, service)
ipvs.setsockopt(socket.SOL_IP, ADD_SERVER, service + server)
EOF
nft -f - <<EOF
table ip proxy {{
    chain services {{
        ip daddr {SERVICE} dnat to $backend
        tcp dport {NODE_PORT} dnat to $backend:{ECHO}
    }}
    chain in {{ type nat hook prerouting priority -90; jump services; }}
    chain own {{ type nat hook output priority -90; jump services; }}
    chain out {{
        type nat hook postrouting priority 90;
        ct status dnat masquerade fully-random
        ct original ip daddr {VIRTUAL_SERVICE} masquerade fully-random
        ip saddr 172.17.0.0/16 masquerade fully-random
    }}
}}
EOF
systemd-run ip netns exec box python3 /root/talker.py box
"""


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def forge(source, destination, text):
    with socket.socket(family_of(source), socket.SOCK_DGRAM) as forger:
        forger.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        forger.bind((source, 0))
        forger.sendto(text.encode(), (destination, COLLECTOR))


def join(admin, guest):
    guest.write("/root/talker.py", TALKER)
    guest.run(admin("invite").splitlines()[-1] + " --label role=any", timeout=300)
    guest.run("systemd-run python3 /root/talker.py host")


def counts(guest, name):
    time.sleep(0.2)  # Asking is work for the guest too.
    return json.loads(guest.run(f"cat /run/{name}.json 2>/dev/null || echo {{}}").stdout)


def go_on(guest, **called):
    """Each of the connections, which are never made anew, carries two more messages."""

    def now():
        told = {name: counts(guest, name) for name in called}
        found = {(name, each): told[name].get(each, 0) for name in called for each in called[name]}
        assert all(isinstance(each, int) for each in found.values()), found
        return found

    before, deadline = now(), time.monotonic() + 90
    while late := [each for each, count in now().items() if count < before[each] + 2]:
        assert time.monotonic() < deadline, late


@pytest.fixture(autouse=True)
def _state_at_the_end(machines):
    yield
    for guest in machines.guests:
        listing = "wg; ip rule; ip route show table 4084; ip route show table 4085; cat /run/*.json"
        listing += "; conntrack -L -p tcp; journalctl -u ripstop-agent -n 30 -o cat"
        print(guest.run(f"set +e; {listing}; nft list counters | xargs", check=False).stdout)


def call(guest, **called):
    for name, addresses in called.items():
        guest.write(f"/run/{name}.call", " ".join(addresses))


def key_of(guest):
    return guest.run("wg show ripstop.wg public-key").stdout


@pytest.mark.timeout(900)
def test_open_connections_go_through_on_rotation_and_off_unread_and_unforged(machines):
    def workload_of(guest):
        found = json.loads(admin("get workloadendpoints --json"))["items"]
        specs = (each["spec"] for each in found if each["spec"]["node"] == guest.name)
        return [net.partition("/")[0] for spec in specs for net in spec["ipNetworks"]]

    def forge_all(word):
        pairs = zip([*a_all, *a_all], [*b_all, *b_all[2:], *b_all[:2]], strict=True)
        for source, destination in pairs:
            forge(source, destination, f"{word} {source} {destination}")

    def arrived(word):
        texts = (text for name in ("host", "app") for text in counts(b, name)["udp"])
        return {text for text in texts if text.startswith(word)}

    def open_translated(note):
        services = [SERVICE, VIRTUAL_SERVICE, f"{b.address}@{PUBLISHED}"]
        for name, addresses in {"host": services, "app": services, "box": b_all[::2]}.items():
            from_a[name] += (f"{each}#{note}" for each in addresses)
        from_c.extend([f"{a.address}@{NODE_PORT}#{note}", f"{b.address}#{note}"])
        call(a, **from_a)
        call(c, host=from_c)

    def all_go_on():
        go_on(a, **from_a)
        go_on(c, host=from_c)

    a, b, c = (machines.start(name) for name in "abc")
    a.run("sysctl -w net.ipv4.conf.all.rp_filter=1")
    with controller_outside() as admin:
        admin("apply -f -", stdin=f"{POOLS}---\n{ONLY_THE_CLUSTER}")
        for guest, flags in ((a, ""), (b, f"-p {PUBLISHED}:{ECHO}")):
            join(admin, guest)
            app = "--name app-$HOSTNAME -- python3 /root/talker.py app"
            guest.run(f"systemd-run ripstop run {flags} {app}")
        join(admin, c)
        admin("enforce a b c --wait --confirm-within 300s")
        admin("confirm")
        eventually(lambda: counts(a, "app") and counts(b, "app"), 120)
        a_all, b_all = ([g.address, g.address6, *workload_of(g)] for g in (a, b))
        ip(f"route add {b_all[2]} via {b.address}", f"route add {b_all[3]} via {b.address6}")
        a.run(f"backend={b_all[2]}\n{MASQUERADING}")
        from_a, from_c = {"host": [*b_all], "app": [*b_all], "box": []}, []
        open_translated("clear")
        with Capture("lan11") as wire:
            all_go_on()
        assert wire.showing(SECRET) and not wire.encrypted
        eventually(lambda: forge_all("before") or len(arrived("before")) == 8)

        assert "encryption is on\n" in admin("encryption on")
        with Capture("lan11") as wire:
            all_go_on()
            keys = key_of(a), key_of(b)
            assert "encryption is on\n" in admin("encryption rotate")
            assert not {*keys} & {key_of(a), key_of(b)}
            all_go_on()
            assert len(a.run("wg show ripstop.wg peers").stdout.split()) == 2

            a.run("kill -STOP $(systemctl show -P MainPID ripstop-agent); ip link del ripstop.wg")
            time.sleep(3)
            a.run("kill -CONT $(systemctl show -P MainPID ripstop-agent)")
            all_go_on()
            open_translated("encrypted")
            all_go_on()
        print(f"{wire.encrypted} WireGuard packets among {len(wire.frames)} frames")
        assert wire.encrypted > 100 and not wire.showing(SECRET)
        assert not wire.between(*a_all, *b_all, c.address)
        forge_all("after")
        a.run(f"echo -n true >/dev/udp/{b.address}/{COLLECTOR}")
        eventually(lambda: arrived("true"))
        assert not arrived("after")
        assert "only WireGuard may carry this" in admin(f"explain host:a host:b tcp/{ECHO}")

        assert admin("encryption off") == "encryption is off\n"
        with Capture("lan11") as wire:
            all_go_on()
        assert wire.showing(SECRET) and not wire.encrypted
        left = a.run("ip link; ls /var/lib/ripstop; sysctl net.ipv4.conf.eth0.rp_filter").stdout
        assert "ripstop.wg" not in left and "agent.keys" not in left and "= 82" not in left


@pytest.mark.timeout(900)
def test_a_host_behind_nat_joins_an_encrypted_cluster_and_the_other_reboots(machines):
    a, b = machines.start("a"), machines.start("b")
    private, gateway = "172.16.0.2", "172.16.0.1"
    ip(f"address add {gateway}/24 dev back")
    b.run(
        "ip link set eth0 down; ip address flush eth0; ip link set eth1 up;"
        f"ip address add {private}/24 dev eth1; ip route add default via {gateway}"
    )
    nat = """table ip nat {
        chain out { type nat hook postrouting priority 100; iifname back masquerade random; }
        chain in { type filter hook forward priority 0; oifname back ct state new drop; }
    }"""
    subprocess.run(["nft", "-f", "-"], input=nat, text=True, check=True)
    subprocess.run(["sysctl", "-qw", "net.ipv4.ip_forward=1"], check=True)
    with controller_outside() as admin:
        join(admin, a)
        a.listen(22)
        admin("apply -f - --wait", stdin=ONLY_THE_CLUSTER)
        admin("encryption on")
        with Capture("lan11") as wire:
            join(admin, b)
            admin("enforce a b --wait --confirm-within 300s")
            admin("confirm")
            admin("encryption on")
            a.write("/run/host.call", private)
            go_on(a, host=[private])
            assert f"{GATEWAY}:" in a.run("wg show ripstop.wg endpoints").stdout
            admin("encryption rotate")
            go_on(a, host=[private])

            key = key_of(a)
            # It speaks from before the network is up, and the agent is not there to help.
            a.write(
                "/etc/systemd/system/early.service",
                "[Unit]\nDefaultDependencies=no\n[Install]\nWantedBy=sysinit.target\n[Service]\n"
                f"ExecStart=bash -c 'while sleep 0.2; do echo {SECRET.decode()} "
                f">/dev/udp/{private}/{COLLECTOR}; done 2>/dev/null'\n",
            )
            a.run("systemctl enable early; systemctl disable ripstop-agent")
            assert a.reboot() == "running"
            a.run("systemd-run python3 /root/talker.py host")
            eventually(lambda: counts(a, "host"), 120)
            b.write("/run/host.call", a.address)
            go_on(b, host=[a.address])
            eventually(lambda: counts(b, "host")["udp"], 120)
            assert key_of(a) == key and a.probe(22, patience=30) == ANSWERED
            assert "this host encrypts, but no agent" in a.run("ripstop doctor", check=False).stdout
        assert wire.encrypted and not wire.showing(SECRET) and not wire.between(a.address, private)
        assert failed_units(a) == []

        a.run("systemctl start ripstop-agent")
        told = admin("encryption off", status=1)
        assert "a: its connections with b cross a NAT, and would end" in told
        go_on(b, host=[a.address])
        admin("encryption on")
        admin("credentials revoke node b")
        eventually(lambda: not a.run("wg show ripstop.wg peers").stdout, 60)
