"""Sends probes without a pause from another process, while the policy changes under them.

The probes are UDP and never answered, so each meets the policy as a new flow.
"""

import multiprocessing
import os
import select
import socket
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from ripstop.lab.probe_batch import open_socket
from ripstop.lab.sandbox import die_with_parent

_ROUNDS_BETWEEN_READS = 16


@dataclass
class Aggregator:
    sent: int
    arrived: int


class Stream:
    def __init__(self, names):
        self._names = names
        self.rounds = multiprocessing.RawValue("q")
        self.arrivals = multiprocessing.RawArray("q", len(names))
        self.stopping = multiprocessing.RawValue("b")

    def tallies(self):
        """Exact once the stream has ended."""
        counts = zip(self._names, self.arrivals, strict=True)
        return {name: Aggregator(self.rounds.value, arrived) for name, arrived in counts}


@contextmanager
def steady_probes(probes, cpu=None):
    """`probes` maps names to (source, destination, port); no two share the last two."""
    stream = Stream(list(probes))
    with ExitStack() as stack:
        senders, receivers = [], []
        for source, destination, port in probes.values():
            receivers.append(stack.enter_context(open_socket(destination, socket.SOCK_DGRAM, port)))
            senders.append(stack.enter_context(open_socket(source, socket.SOCK_DGRAM)))
            senders[-1].connect((str(destination.address), port))
        arguments = (stream, senders, receivers, cpu)
        process = multiprocessing.get_context("fork").Process(target=_send, args=arguments)
        process.start()
        try:
            yield stream
        finally:
            stream.stopping.value = True
            process.join()
        assert process.exitcode == 0


def _send(stream, senders, receivers, cpu):
    die_with_parent()
    if cpu is not None:
        os.sched_setaffinity(0, {cpu})
    while not stream.stopping.value:
        for sender in senders * _ROUNDS_BETWEEN_READS:
            try:
                sender.send(b"")
            except OSError:  # Dropped on this very host, or told of a missing route: not arrived.
                continue
        stream.rounds.value += _ROUNDS_BETWEEN_READS
        _read(stream, receivers)
    while select.select(receivers, [], [], 0.2)[0]:
        _read(stream, receivers)


def _read(stream, receivers):
    for index, receiver in enumerate(receivers):
        with suppress(BlockingIOError):
            while True:
                receiver.recv(1, socket.MSG_DONTWAIT)
                stream.arrivals[index] += 1
