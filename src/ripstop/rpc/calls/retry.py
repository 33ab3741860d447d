"""When a failed call is tried again, and where."""

from dataclasses import dataclass
from enum import Enum, auto

from ripstop.plumbing.backoff import Backoff
from ripstop.rpc.errors import (
    ConnectError,
    ConnectionLostError,
    DeadlineExceededError,
    RetriableError,
    RpcError,
    StandbyError,
)
from ripstop.rpc.serialization.engine import MethodSpec


class RetryAction(Enum):
    FAIL = auto()
    RETRY = auto()
    """Again at the same address."""
    FAIL_OVER = auto()
    """Again at the next address, which is the same one if there is no other."""


@dataclass(frozen=True)
class RetryPolicy:
    """Never repeats a call that may have run, unless its method says that this is safe."""

    attempts: int | None = 3
    """For each address; None tries until the call's deadline."""
    delay: float = 0.05
    """The first pause. Each later one is twice as long, up to `max_delay`."""
    max_delay: float = 5.0
    attempt_timeout: float | None = None
    """How long a server may stay silent before a call that is safe to repeat tries the next."""
    hedge_after: float | None = None
    """As `attempt_timeout`, but the call also keeps waiting for the silent server.

    Any call, safe to repeat or not, passes over a server that takes this long to say hello.
    """
    until_deadline: tuple[type[RpcError], ...] = ()
    """The errors that use up none of the `attempts`."""

    def __post_init__(self) -> None:
        if self.attempts is not None and self.attempts < 1:
            raise ValueError("attempts must be at least 1, or None to try until the deadline")
        if self.hedge_after is not None and not self.hedge_after > 0:
            raise ValueError("hedge_after must be a positive number of seconds, or None")

    def action(self, error: RpcError, method: MethodSpec) -> RetryAction:
        if isinstance(error, ConnectError | StandbyError):
            return RetryAction.FAIL_OVER
        if isinstance(error, RetriableError):
            return RetryAction.RETRY
        if isinstance(error, ConnectionLostError | DeadlineExceededError) and method.repeatable:
            return RetryAction.FAIL_OVER
        return RetryAction.FAIL

    def hedges(self, method: MethodSpec) -> bool:
        """Whether `hedge_after` may have several servers hold a call at once."""
        return method.repeatable

    def pause(self, earlier_pauses: int) -> float:
        """Spread at random, so that the clients of a restarted server do not return together."""
        return Backoff(self.delay, self.max_delay).pause_after(earlier_pauses)


DEFAULT_RETRY = RetryPolicy(until_deadline=(RetriableError,))
"""Soon gives up on a server that is not there, but waits for one that is busy."""

NO_RETRY = RetryPolicy(attempts=1)
"""Tries each address once."""
