"""The threads that run plain handlers.

Waking a thread costs more than a short call does, so the threads avoid it in two ways.

- Leader and followers: idle threads wait on the sockets that the Readers have lent them, and the
  one that reads a call runs it. The next leader is already waiting, in case that call blocks.
- One thread runs queued calls one after another, and their responses share a write. Before each
  handler it sees to it that another thread is awake. That one gets the interpreter lock as soon as
  the handler blocks, sends the held responses, and goes on with the queue.

So no call waits for a timer, and an idle thread sleeps until there is work.
"""

import asyncio
import threading
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic, perf_counter

from ripstop.rpc.server.call import Call, log
from ripstop.rpc.server.call_queue import CallQueue
from ripstop.rpc.server.handler import Handler
from ripstop.rpc.server.poller import Poller
from ripstop.rpc.server.responder import Responder
from ripstop.rpc.server.retry_cache import RetryCache

# One to read the next call, and one to read while that call runs.
_MAX_LEADERS = 2
# Responses wait for later ones only while their calls have taken less than this, in seconds.
_MAX_HOLD = 0.001


class ThreadHandler(Handler):
    """Runs plain handlers, which may block. Threads start as they are needed."""

    def __init__(
        self,
        queue: CallQueue,
        cache: RetryCache | None,
        threads: int,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        super().__init__(queue, cache)
        self.poller = Poller(loop, self._on_wake) if Poller.AVAILABLE else None
        self._limit = threads
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._stopped = False
        self._leaders = 0
        # Each waits on a queue of its own: a shared one wakes a second thread with every item.
        self._followers: list[SimpleQueue[None]] = []
        # A thread that is in `_awake`, or that `_waking` is set for, has yet to look at the queue
        # and at `_held`. Whoever adds work does so before reading these two, and a thread changes
        # them before it looks. So one of the two sees the other, with no lock.
        self._awake: set[int] = set()
        self._waking = False
        self._held: set[Responder] = set()

    def wake(self) -> None:
        if not (self._awake or self._waking):
            self._wake_one()

    async def stop(self, deadline: float) -> None:
        with self._lock:
            self._stopped = True
            while self._followers:
                self._followers.pop().put(None)
        if self.poller:
            while self._leaders:
                self.poller.wake()
                await asyncio.sleep(0.001)
            with self._lock:
                self.poller.close()
        while any(thread.is_alive() for thread in self._threads) and monotonic() < deadline:
            await asyncio.sleep(0.002)

    def _wake_one(self) -> bool:
        """False if every thread is in a handler."""
        with self._lock:
            if self._waking or self._stopped:
                return self._waking
            if self.poller and self._leaders and not self._followers:
                self._waking = True
                self.poller.wake()
                return True
            return self._wake_follower()

    def _wake_follower(self) -> bool:
        if self._followers:
            self._followers.pop().put(None)
        elif len(self._threads) < self._limit:
            name = f"ripstop-rpc-handler-{len(self._threads)}"
            thread = threading.Thread(target=self._work, name=name, daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                log.error("cannot start %s: %s", name, error)
                return False
            self._threads.append(thread)
        else:
            return False
        self._waking = True
        return True

    def _on_wake(self) -> None:
        with self._lock:
            self._waking = False
        self._send_held()
        if self.queue.length:  # This may be the loop, which runs no plain handler.
            self.wake()

    def _work(self) -> None:
        me = threading.get_ident()
        wakeups: SimpleQueue[None] = SimpleQueue()
        self._awake.add(me)
        self._on_wake()
        while not self._stopped:
            try:
                self._take_turn(me)
                self._wait(me, wakeups)
            except BaseException:  # The others count on this thread, whatever a handler raised.
                self._awake.add(me)
                log.exception("a handler thread failed")

    def _take_turn(self, me: int) -> None:
        """Runs calls until the queue is empty."""
        queue, awake, held = self.queue, self._awake, self._held
        send_by = perf_counter() + _MAX_HOLD
        while queue.length and (call := queue.poll()):
            awake.discard(me)
            if (queue.length or held) and not (awake or self._waking or self._wake_one()):
                self._send_held()
            copy_context().run(self._serve, call)
            awake.add(me)
            responder = call.connection.responder
            if not queue.length:
                responder.flush()
                continue
            held.add(responder)
            if responder.batch_full or perf_counter() > send_by:
                self._send_held()
                send_by = perf_counter() + _MAX_HOLD
        if held:
            self._send_held()

    def _serve(self, call: Call) -> None:
        if self._begin(call):
            self._run(call)

    def _send_held(self) -> None:
        for responder in self._held.copy():
            self._held.discard(responder)
            responder.flush()

    def _wait(self, me: int, wakeups: SimpleQueue[None]) -> None:
        poller = self.poller
        with self._lock:
            self._awake.discard(me)
            if self.queue.length or self._held or self._stopped:
                self._awake.add(me)
                return
            if poller and poller.readers and self._leaders < _MAX_LEADERS:
                self._leaders += 1
                if self._leaders == 1:
                    poller.let_loop_watch(False)
            else:
                self._followers.append(wakeups)
                poller = None
        if poller is None:
            wakeups.get()
            self._awake.add(me)
            self._on_wake()
            return
        events = poller.wait()
        self._awake.add(me)
        with self._lock:
            self._leaders -= 1
            if not (self._leaders or self._stopped):
                poller.let_loop_watch(True)
                if not self._waking:
                    self._wake_follower()
        poller.dispatch(events)
