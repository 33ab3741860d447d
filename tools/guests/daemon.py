"""Runs in each guest, and takes the tests' requests over a serial port, which no firewall cuts."""

import binascii
import fcntl
import json
import os
import selectors
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

PORTS = Path("/etc/guest-ports")
RNDRESEEDCRNG = 0x5207


def encoded(data):
    return binascii.b2a_base64(data, newline=False).decode()


def memory_file(data=b""):
    file = os.fdopen(os.memfd_create("run"), "w+b")
    file.write(data)
    file.seek(0)
    return file


def run(command, stdin, timeout):
    """Output goes to files, since a child left in the background would hold a pipe open."""
    with memory_file(binascii.a2b_base64(stdin)) as i, memory_file() as o, memory_file() as e:
        child = subprocess.Popen(
            ["bash", "-ec", command], stdin=i, stdout=o, stderr=e, start_new_session=True
        )
        timer = threading.Timer(timeout, os.killpg, (child.pid, signal.SIGKILL))
        timer.start()
        status = child.wait()
        timer.cancel()
        o.seek(0)
        e.seek(0)
        return {"status": status, "stdout": encoded(o.read()), "stderr": encoded(e.read())}


def write(path, data, mode):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(binascii.a2b_base64(data))


def wake(now, seed):
    """Guests from one snapshot would otherwise share a past time, and make the same keys."""
    time.clock_settime(time.CLOCK_REALTIME, now)
    with Path("/dev/urandom").open("wb", buffering=0) as pool:
        pool.write(seed.encode())
        fcntl.ioctl(pool, RNDRESEEDCRNG)


def listen(ports):
    with PORTS.open("a") as file:
        print(*ports, file=file, flush=True)
        os.fsync(file.fileno())
    serve(ports)


def serve(ports):
    selector = selectors.DefaultSelector()

    def accept(server):
        selector.register(server.accept()[0], selectors.EVENT_READ, echo_stream)

    def echo_stream(connection):
        try:
            if data := connection.recv(65536):
                connection.sendall(data)
                return
        except OSError:
            pass
        selector.unregister(connection)
        connection.close()

    def echo_datagram(server):
        server.sendto(*server.recvfrom(65536))

    def loop():
        while True:
            for key, _ in selector.select():
                try:  # noqa: SIM105
                    key.data(key.fileobj)
                except OSError:
                    pass

    for port in ports:
        stream = socket.create_server(
            ("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096
        )
        selector.register(stream, selectors.EVENT_READ, accept)
        datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        datagrams.bind(("", port))
        selector.register(datagrams, selectors.EVENT_READ, echo_datagram)
    threading.Thread(target=loop).start()


def main():
    handlers = {handler.__name__: handler for handler in (run, write, wake, listen)}
    (device,) = Path("/dev").glob("vport*p1")
    port = os.open(device, os.O_RDWR)
    writer, sending = os.fdopen(port, "wb"), threading.Lock()

    def send(reply):
        with sending:
            # The first newline ends a line that a power cut broke off.
            writer.write(f"\n{json.dumps(reply)}\n".encode())
            writer.flush()

    def answer(request):
        try:
            send({"id": request["id"], "result": handlers[request["call"]](**request["arguments"])})
        except Exception as error:
            send({"id": request["id"], "error": repr(error)})

    if PORTS.exists():
        serve(map(int, PORTS.read_text().split()))
    send({"id": "booted", "result": None})
    for line in os.fdopen(port, "rb", closefd=False):
        threading.Thread(target=answer, args=(json.loads(line),)).start()


main()
