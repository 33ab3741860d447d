"""Runs in a guest, and sends from its pods' network namespaces. One process makes many probes.

Standard input is the JSON of a function's name and its arguments.
"""

import ctypes
import errno
import json
import os
import select
import socket
import sys
import time
from pathlib import Path


def socket_in(pod, kind):
    """A pod's process has POD=namespace/name in its environment. With no pod, the node's own."""
    if pod not in NAMESPACES:
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"POD={pod}\0".encode() in (process / "environ").read_bytes():
                    NAMESPACES[pod] = os.open(process / "ns/net", os.O_RDONLY)
            except OSError:
                continue
    assert ctypes.CDLL(None).setns(NAMESPACES[pod], 0) == 0
    made = socket.socket(type=kind)
    made.setblocking(False)
    return made


def connect(flows, patience):
    """Each flow is a pod, an address and a TCP port. All start at once."""
    clients = [socket_in(pod, socket.SOCK_STREAM) for pod, *_ in flows]
    errors = {c: c.connect_ex(tuple(flow[1:])) for c, flow in zip(clients, flows, strict=True)}
    deadline = time.monotonic() + patience
    while (left := deadline - time.monotonic()) > 0 and errno.EINPROGRESS in errors.values():
        waiting = [client for client in clients if errors[client] == errno.EINPROGRESS]
        for client in select.select([], waiting, [], left)[1]:
            errors[client] = client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    words = {0: "answered", errno.ECONNREFUSED: "refused", errno.EINPROGRESS: "dropped"}
    return [words.get(errors[client], "unreachable") for client in clients]


def listen(ends, until):
    servers = [socket_in(pod, socket.SOCK_STREAM) for pod, _ in ends]
    for server, (_, port) in zip(servers, ends, strict=True):
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(("", port))
        server.listen(4096)
    while not Path(until).exists():
        time.sleep(1)
    Path(until).unlink()


def look_up(pod, server, name):
    """The address in the answer's last record."""
    labels = b"".join(bytes([len(part)]) + part.encode() for part in [*name.split("."), ""])
    with socket_in(pod, socket.SOCK_DGRAM) as client:
        for _ in range(12):
            client.sendto(
                bytes.fromhex("0001 0100 0001 0000 0000 0000") + labels + b"\0\1\0\1", (server, 53)
            )
            if select.select([client], [], [], 5)[0]:
                return socket.inet_ntoa(client.recv(512)[-4:])
    return None


def send(pods, address, port, ready, until):
    """Datagrams that name their pod, each from a new port. Returns how many each pod sent."""
    count = 0
    while not Path(until).exists():
        for pod in pods:
            with socket_in(pod, socket.SOCK_DGRAM) as client:
                client.sendto(pod.encode(), (address, port))
        count += 1
        if count == 1:
            Path(ready).touch()
        time.sleep(0.1)
    return count


def receive(pod, port, ready, until):
    counts = {}
    with socket_in(pod, socket.SOCK_DGRAM) as server:
        server.bind(("", port))
        Path(ready).touch()
        while (readable := select.select([server], [], [], 2)[0]) or not Path(until).exists():
            if readable:
                sender = server.recv(100).decode()
                counts[sender] = counts.get(sender, 0) + 1
    return counts


NAMESPACES = {"": os.open("/proc/self/ns/net", os.O_RDONLY)}
function, *arguments = json.load(sys.stdin)
print(json.dumps(globals()[function](*arguments)))
