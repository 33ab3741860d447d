"""TCP and UDP probes, sent from the test's own network namespace."""

import errno
import select
import socket
import struct
import threading
import time
from collections import Counter

ANSWERED = "answered"
REFUSED = "refused"  # by a reset or "port unreachable": so it passed a firewall that drops
UNREACHABLE = "unreachable"  # nobody has the address, or another ICMP error came back
DROPPED = "dropped"


def _send(address, port, source, udp):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    sender = socket.socket(family, socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sender.setblocking(False)
    if source:
        sender.bind((source, 0))
    error = sender.connect_ex((address, port))
    if error not in (0, errno.EINPROGRESS):
        sender.close()
        raise OSError(error, f"cannot probe {address}: {errno.errorcode[error]}")
    if udp:
        sender.send(b"probe")
    return sender


def _outcome(sender):
    error = sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    answered = error in (0, errno.ECONNRESET, errno.EPIPE)
    return ANSWERED if answered else REFUSED if error == errno.ECONNREFUSED else UNREACHABLE


def probe(address, port, *, source=None, udp=False, patience=3):
    with _send(address, port, source, udp) as sender:
        poll = select.poll()
        poll.register(sender, select.POLLIN if udp else select.POLLOUT)
        return _outcome(sender) if poll.poll(patience * 1000) else DROPPED


class Watch:
    """Starts a new TCP connection every `interval` seconds, for as long as its block lasts."""

    def __init__(self, address, port, *, source=None, interval=0.02, patience=3):
        self.probes = []  # of (seconds from the start until it was sent, outcome)
        self._target = (address, port, source, False)
        self._interval, self._patience = interval, patience
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._finished = False

    @property
    def counts(self):
        return Counter(outcome for _, outcome in self.probes)

    @property
    def passed(self):
        """The probes that reached the guest's sockets, whether or not anything listened."""
        return sorted(probe for probe in self.probes if probe[1] in (ANSWERED, REFUSED))

    @property
    def lost(self):
        return sorted(probe for probe in self.probes if probe[1] != ANSWERED)

    def _run(self):
        started = due = time.monotonic()
        poll, pending = select.poll(), {}

        def finish(fd, outcome):
            sender, sent = pending.pop(fd)
            poll.unregister(fd)
            sender.close()
            self.probes.append((round(sent - started, 3), outcome))

        while pending or not self._stop.is_set():
            now = time.monotonic()
            if now >= due:
                due = now + self._interval
                if not self._stop.is_set():
                    sender = _send(*self._target)
                    pending[sender.fileno()] = sender, now
                    poll.register(sender, select.POLLOUT)
            for fd, _ in poll.poll((due - now) * 1000):
                finish(fd, _outcome(pending[fd][0]))
            for fd in [fd for fd, (_, sent) in pending.items() if now - sent > self._patience]:
                finish(fd, DROPPED)
        self._finished = True

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        assert self._finished and self.probes, "the watch did not probe to the end"
