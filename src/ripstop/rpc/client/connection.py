"""One connection to a server, and the calls that wait for replies on it.

Calls are written as they come, and replies are matched to them by call id, in any order. The
subclasses in `blocking` and `asynchronous` differ only in how a caller waits.

- A call that is refused with StaleConnectionError was never written, so any method may go on a
  new connection. Once it is written, a lost connection means that it may have run.
- A connection only moves forward: from usable, to finishing its last calls, to closed.
- The first error closes it, and goes to every call that still waits.
"""

import asyncio
import math
import select
import socket
from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

from ripstop.rpc.client.dial import Settings, add_address
from ripstop.rpc.errors import (
    ConnectError,
    ConnectionLostError,
    DeadlineExceededError,
    MessageTooLargeError,
    RemoteError,
    RequestTooLargeError,
    RetriableError,
    RpcError,
    StandbyError,
)
from ripstop.rpc.serialization.engine import MethodSpec
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.client_session import ClientSession, Reply
from ripstop.rpc.transport.headers import RpcKind, call_request
from ripstop.rpc.transport.send_buffer import SendBuffer

Waiter = TypeVar("Waiter")
FutureReply = Future[bytes] | asyncio.Future[bytes]

# Replies that nobody waits for any more may lie before the end of the stream.
_MAX_LATE_READS = 16
_LARGE_REQUEST = 1024 * 1024
# These are true of the call that they answer; the others on its connection may be running.
_ABOUT_ONE_CALL = (RetriableError, StandbyError, RequestTooLargeError)


@dataclass(slots=True, eq=False)
class Call:
    """One call, through all of its attempts."""

    id: int
    """The same in every attempt, which is how a server's retry cache knows it again."""
    method: MethodSpec
    kind: RpcKind
    body: bytes
    caller_context: str | None
    deadline: float
    attempt_deadline: float
    hedge_after: float = math.inf
    """How long to wait for one server's connection or reply before another is tried."""
    retry_count: int = 0
    attempts_used: int = 0
    sent_at: float = 0.0
    failures: tuple[RpcError, ...] = ()
    """The latest, one for each address."""
    may_have_run: bool = False

    def dial_deadline(self) -> float:
        return min(self.attempt_deadline, monotonic() + self.hedge_after)


class StaleConnectionError(ConnectError):
    """The connection had ended before the call was sent, so a new one may take it."""


class Overdue(Exception):
    """The caller waits no longer. The call goes on, until `reply` ends or is cancelled."""

    def __init__(self, reply: FutureReply) -> None:
        self.reply = reply


class Connection(ABC, Generic[Waiter]):
    def __init__(
        self, address: Address, sock: socket.socket, session: ClientSession, settings: Settings
    ) -> None:
        self._address = address
        self._socket = sock
        self._session = session
        self._settings = settings
        self._send_buffer = SendBuffer(sock)
        self._readable = select.poll()
        self._readable.register(sock, select.POLLIN)
        self._calls: dict[int, tuple[Call, Waiter]] = {}
        self._error: RpcError | None = None
        self._last_received = self._last_active = monotonic()
        self.usable = True
        """Whether it takes new calls. One that does not closes after its last."""

    @property
    def closed(self) -> bool:
        return self._error is not None

    @property
    def check_interval(self) -> float:
        return min(self._settings.idle_timeout, self._settings.ping_interval) / 4

    def quiet_too_long(self) -> bool:
        """Whether it has been quiet for long enough to ping, or with no calls, to close."""
        limit = self._settings.ping_interval if self._calls else self._settings.idle_timeout
        return monotonic() - self._last_active >= limit

    @abstractmethod
    def ping_or_close(self) -> None:
        """Pings or closes, if it `quiet_too_long`. For any thread, and does not block."""

    @abstractmethod
    def close(self) -> None:
        """Fails the calls that still wait. For any thread."""

    def abandon(self) -> None:
        """Closes the descriptor with no shutdown: after a fork, the parent still uses it."""
        self.usable = False
        self._error = self._closed_here()
        self._socket.close()

    @abstractmethod
    def _deliver(self, waiter: Waiter, outcome: bytes | RpcError) -> None: ...

    @abstractmethod
    def _shutdown(self) -> None:
        """Ends all I/O."""

    def _frame(self, call: Call) -> bytes:
        frame = call_request(
            call.kind,
            call.id,
            self._session.client_id,
            call.retry_count,
            call.caller_context,
            call.body,
        )
        if len(frame) - 4 > self._settings.max_request_size:
            raise MessageTooLargeError(
                f"a request of {len(frame) - 4:,} bytes to {call.method} is over the limit of "
                f"{self._settings.max_request_size:,}: raise max_request_size at both ends"
            )
        return frame

    def _check_for_close(self) -> None:
        """Finds out whether the server closed the connection while no call was reading it.

        This runs however recently the connection was used, as a server can restart within a
        millisecond. Once a call is written, nothing tells whether the server read it first.
        """
        reads = 0
        while self.usable and self._readable.poll(0) and reads < _MAX_LATE_READS:
            self._receive()
            reads += 1

    def _unusable_error(self) -> RpcError:
        """Why a call cannot be sent on a connection that is no longer usable."""
        if self._error is None or isinstance(self._error, ConnectionLostError):
            return StaleConnectionError(f"{self._address} closed the connection")
        return self._error

    def _receive(self) -> None:
        """Reads once without blocking, and delivers what has come."""
        try:
            if data := self._socket.recv(self._session.read_size):
                self._on_replies(self._session.receive(data))
            else:
                self._fail(self._lost("closed by the server"))
        except BlockingIOError:
            pass
        except RpcError as error:
            self._fail(add_address(error, self._address))
        except OSError as error:
            self._fail(self._lost(error.strerror or str(error)))

    def _on_replies(self, replies: list[Reply]) -> None:
        self._last_received = self._last_active = monotonic()
        for call_id, outcome in replies:
            entry = self._calls.get(call_id)
            if entry is not None:  # Otherwise its caller has given up.
                self._deliver(entry[1], outcome)
            if isinstance(outcome, RemoteError) and outcome.fatal:
                for_one_call = isinstance(outcome, _ABOUT_ONE_CALL)
                self._fail(self._lost(outcome.message) if for_one_call else outcome)
                return

    def _fail(self, error: RpcError) -> None:
        self.usable = False
        if self._error is None:
            self._error = error
            for _, waiter in list(self._calls.values()):
                self._deliver(waiter, error)
            self._shutdown()

    def _timed_out(self, call: Call) -> DeadlineExceededError:
        if self._last_received <= call.sent_at or self._send_buffer.size:
            # The server may be gone without having closed it, so the next call reconnects.
            self.usable = False
        waited = monotonic() - call.sent_at
        return DeadlineExceededError(
            f"{self._address} did not answer {call.method} within {waited:.3g} s"
        )

    def _lost(self, reason: str) -> ConnectionLostError:
        text = f"the connection to {self._address} was lost: {reason}"
        largest = max((len(call.body) for call, _ in list(self._calls.values())), default=0)
        if largest >= _LARGE_REQUEST:
            text += f"; a request of {largest:,} bytes may be over the server's limit"
        return ConnectionLostError(text)

    def _closed_here(self) -> ConnectionLostError:
        return ConnectionLostError(f"the connection to {self._address} was closed at this end")
