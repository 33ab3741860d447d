"""What all connections of a server have in common."""

from dataclasses import dataclass, field

from ripstop.rpc.server.handler import LoopHandler
from ripstop.rpc.server.metrics import Counters
from ripstop.rpc.server.router import Router
from ripstop.rpc.server.thread_handler import ThreadHandler
from ripstop.rpc.transport.frames import MAX_FRAME_SIZE
from ripstop.rpc.transport.handshake import SecurityPolicy


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What its connections may cost a server."""

    max_request_size: int = MAX_FRAME_SIZE
    """A longer frame closes its connection."""
    max_unfinished_size: int = 1024 * 1024 * 1024
    """For the half-received frames of all connections; past it, the one with most is closed."""
    max_calls_per_connection: int = 10_000
    """Unanswered calls; further ones are told to retry."""
    max_unsent_size: int = 4 * 1024 * 1024
    """With more reply bytes than this unread, a connection's calls wait until it catches up."""
    purge_timeout: float = 15 * 60.0
    """A connection that has read none of its waiting replies for this long is closed."""
    handshake_timeout: float = 60.0
    """How long a new connection has to say who it is."""
    idle_timeout: float = 20.0
    idle_threshold: int = 4000
    """Connections idle for `idle_timeout` are closed only while there are more than this."""
    sweep_interval: float = 2.0
    """How often the timeouts are checked."""


@dataclass(slots=True)
class ServerContext:
    router: Router
    handlers: tuple[LoopHandler, ThreadHandler]
    """The loop's and then the threads', so that `Route.in_thread` is the index."""
    security: SecurityPolicy
    limits: Limits
    backoff: bool
    counters: Counters = field(default_factory=Counters)
    stopping: bool = False
