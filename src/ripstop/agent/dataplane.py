"""The agent's loop as asyncio sees it. The kernel work is done in a thread of its own."""

import asyncio
import errno
import math
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import chain

from ripstop.agent.encryption.keys import Keys
from ripstop.agent.endpoints.status import EndpointID, Status, status_message
from ripstop.agent.engine import Engine, Health, Turn
from ripstop.agent.failsafes import failsafe_facts
from ripstop.agent.hits import counted_policies
from ripstop.agent.names.answers import RecentAnswers
from ripstop.agent.names.process import ResolverProcess
from ripstop.agent.overlay.manager import HostNetwork
from ripstop.host.settings import DataplaneSettings
from ripstop.host.ssh_sources import Failsafes
from ripstop.host.updates import decode
from ripstop.kernel import libc
from ripstop.kernel.lock import LockHeld
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.feed_pb2 import HostFacts
from ripstop.plumbing.backoff import Backoff

__all__ = ["Dataplane", "DataplaneError", "Health"]

_FIRST_RETRY, _MAX_RETRY = 0.05, 5.0
_BETWEEN_REPAIRS = 0.1
"""So that a program which undoes each repair cannot keep the loop spinning."""
_BEFORE_REST = 0.015
"""An attachment asks for a second turn just after its first, and resting waits for the kernel."""
_BETWEEN_TRIMS = 0.2
"""In seconds of CPU. A large change leaves much freed memory behind."""

Listener = Callable[[list[object]], object]


class DataplaneError(Exception):
    """The dataplane cannot start. The message says what to do."""


def _open_engine(settings: DataplaneSettings, answers: RecentAnswers, keys: Keys | None) -> Engine:
    try:
        return Engine(settings, answers, keys)
    except LockHeld as error:
        raise DataplaneError(f"{error.strerror}; stop it first") from error
    except OSError as error:
        denied = error.errno in (errno.EPERM, errno.EACCES) or os.geteuid() != 0
        cure = "run as root" if denied else "`ripstop doctor` says what is missing"
        raise DataplaneError(f"cannot use this host's firewall: {error}; {cure}") from error


class _Worker:
    """Runs turns: for new batches, for the kernel's news, to retry and to check."""

    def __init__(
        self,
        settings: DataplaneSettings,
        batches: deque[list[pb.ToDataplane]],
        answers: RecentAnswers,
        keys: Keys | None,
    ) -> None:
        self._keys = keys
        self._answers = answers
        self._settings = settings
        self._batches = batches
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._stopping = False

    def wake(self) -> None:
        os.eventfd_write(self._wakeup, 1)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def close(self) -> None:
        os.close(self._wakeup)

    def run(
        self,
        announce: Listener,
        deliver: Callable[[Turn, int, HostFacts | None, Failsafes | None], object],
    ) -> None:
        with closing(_open_engine(self._settings, self._answers, self._keys)) as engine:
            next_check = time.monotonic() + self._settings.check_interval
            last_check, backoff = 0.0, Backoff(_FIRST_RETRY, _MAX_RETRY, jitter=False)
            failsafes, trimmed_at = None, 0.0
            while not self._stopping:
                batches, check = len(self._batches), time.monotonic() >= next_check
                turn = engine.turn(self._take(batches, announce), check=check)
                facts = failsafe_facts(engine.kernel.rules) if turn.enforced else None
                if facts:
                    if report := engine.encryption.report():
                        facts.encryption.CopyFrom(report)
                    facts.hits.update(dict.fromkeys(counted_policies(engine.kernel.rules), 0))
                # Not at every turn, which would delay each change.
                if turn.enforced and (check or failsafes is None):
                    failsafes = Failsafes.of(engine.kernel.rules)
                deliver(turn, batches, facts, failsafes)
                if check:
                    last_check = time.monotonic()
                    next_check = last_check + self._settings.check_interval
                if turn.enforced and not self._batches:
                    is_due = engine.kernel.firewall.unsettled
                    if is_due and self._sleep(_BEFORE_REST, engine.resolver):
                        continue
                    engine.rest()
                    if check and time.thread_time() - trimmed_at > _BETWEEN_TRIMS:
                        libc.trim_heap()
                        trimmed_at = time.thread_time()
                if engine.kernel.firewall.needs_repair():
                    next_check = min(next_check, last_check + _BETWEEN_REPAIRS)
                timeout = min(next_check - time.monotonic(), engine.bans.seconds_to_next_end)
                timeout = min(timeout, engine.encryption.seconds_to_next_look)
                if turn.unfinished:
                    timeout = min(timeout, backoff.next_pause())
                else:
                    backoff.reset()
                # While nothing can be applied, the kernel's chatter is no reason to try again.
                stuck = turn.unfinished and not turn.enforced
                news = () if stuck else (engine.kernel.fileno(), engine.kernel.firewall.events_fd)
                self._sleep(timeout, engine.resolver, *news)

    def _take(self, count: int, announce: Listener) -> list[object]:
        messages = chain.from_iterable(self._batches.popleft() for _ in range(count))
        if updates := decode(messages, self._settings.interface_prefixes):
            announce(updates)
        return updates

    def _sleep(self, seconds: float, resolver: ResolverProcess, *news: int | None) -> bool:
        """True if it was woken. The resolver is served meanwhile, which takes no turn."""
        waiting = select.poll()
        for descriptor in (self._wakeup, resolver.fileno(), *news):
            if descriptor is not None:
                waiting.register(descriptor, select.POLLIN)
        end = time.monotonic() + seconds
        while True:
            ready = dict(waiting.poll(max(0, math.ceil((end - time.monotonic()) * 1000))))
            if ready.pop(resolver.fileno(), None):
                resolver.serve()
            if ready or time.monotonic() >= end:
                break
        if self._wakeup in ready:
            os.eventfd_read(self._wakeup)
        return bool(ready)


class Dataplane:
    """Makes this host enforce the messages that it is given. Use it from one event loop."""

    def __init__(
        self,
        settings: DataplaneSettings,
        on_status: Callable[[pb.FromDataplane], object] = lambda _: None,
        on_host_network: Callable[[HostNetwork], object] = lambda _: None,
        keys: Keys | None = None,
    ) -> None:
        self._keys = keys
        self.health = Health()
        self.answers = RecentAnswers()
        self.listeners: list[Listener] = []
        """Each hears the decoded updates, in the event loop, as the dataplane takes them up."""
        self.host_network = HostNetwork()
        self.facts: HostFacts | None = None
        """Those that follow from the rules in force, once there are any."""
        self.failsafes: Failsafes | None = None
        """As of the last check."""
        self._on_host_network = on_host_network
        self._settings = settings
        self._on_status = on_status
        self._statuses: dict[EndpointID, Status] = {}
        self._batches: deque[list[pb.ToDataplane]] = deque()
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._batches_taken = 0
        self._worker: _Worker | None = None
        self._ended = False

    def submit(self, messages: Iterable[pb.ToDataplane]) -> asyncio.Future[None]:
        """Queue a batch, to be applied as one change.

        The future is done once the batch is enforced and its statuses have been delivered. That
        is never before `in_sync` has come. It is cancelled if `run` ends first.
        """
        enforced: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._ended:
            enforced.cancel()
            return enforced
        self._batches.append(list(messages))
        self._waiters.append(enforced)
        if self._worker:
            self._worker.wake()
        return enforced

    def statuses(self) -> list[pb.FromDataplane]:
        """The present status of every endpoint."""
        return [status_message(*item) for item in self._statuses.items()]

    async def run(self) -> None:
        """Until cancelled, in the caller's network namespace. The rules stay in force after it."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        worker = self._worker = _Worker(self._settings, self._batches, self.answers, self._keys)

        def work() -> None:
            try:
                worker.run(
                    lambda updates: loop.call_soon_threadsafe(self._announce, updates),
                    lambda *result: loop.call_soon_threadsafe(self._deliver, *result),
                )
            except BaseException as error:
                loop.call_soon_threadsafe(ended.set_exception, error)
            else:
                loop.call_soon_threadsafe(ended.set_result, None)

        ended.add_done_callback(lambda _: self._end(worker))
        threading.Thread(target=work, name="dataplane").start()
        try:
            await asyncio.shield(ended)
        finally:
            if not ended.done():
                worker.stop()
                await asyncio.wait([ended])

    def _end(self, worker: _Worker) -> None:
        self._ended = True
        worker.close()
        while self._waiters:
            self._waiters.popleft().cancel()

    def _announce(self, updates: list[object]) -> None:
        for listener in self.listeners:
            listener(updates)

    def _deliver(
        self, turn: Turn, batches: int, facts: HostFacts | None, failsafes: Failsafes | None
    ) -> None:
        self.failsafes = failsafes
        self.facts = facts or self.facts
        self.health = turn.health
        if turn.host_network != self.host_network:
            self.host_network = turn.host_network
            self._on_host_network(turn.host_network)
        for endpoint, status in turn.statuses.items():
            if status is None:
                del self._statuses[endpoint]
            else:
                self._statuses[endpoint] = status
        self._batches_taken += batches
        while turn.enforced and self._batches_taken:
            self._batches_taken -= 1
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)  # Whoever awaits it wakes after the statuses below.
        for endpoint, status in turn.statuses.items():
            self._on_status(status_message(endpoint, status))
