"""Keeping a node registered with its ResourceManager."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ripstop import rpc
from ripstop.hadoop.tracker.records import (
    HADOOP_VERSION,
    NO_RESOURCE,
    NodeAction,
    NodeHealth,
    NodeHeartbeatRequest,
    RegisterNodeManagerRequest,
    RegisterNodeManagerResponse,
    ResourceTracker,
)
from ripstop.hadoop.yarn.records import NodeId, Resource
from ripstop.plumbing.backoff import Backoff
from ripstop.plumbing.waiting import wait_at_most

log = logging.getLogger(__name__)

T = TypeVar("T")

_DEFAULT_INTERVAL = 1.0
_FIRST_RETRY_DELAY = 0.05
_UNREGISTER_TIMEOUT = 5.0


def _ignore(_: object) -> None:
    pass


def _tell(callback: Callable[[T], None], news: T) -> None:
    try:
        callback(news)
    except Exception:
        log.exception("the callback %r failed", callback)


class NodeStatusUpdater:
    """Registers a node, heartbeats at the pace that the server sets, and obeys its answers.

    A call that fails is tried again for ever, after a wait of at most `max_retry_delay` seconds.
    A callback that raises is logged, and the node goes on.

    :param resource: the node's size, until an administrator gives it another.
    :param health: asked before every call. If it raises, the node is reported as unhealthy.
    :param on_resync: gets the server's reason; the node then registers again by itself.
    :param on_shutdown: gets the server's reason; `run` then returns.
    """

    def __init__(
        self,
        tracker: ResourceTracker,
        node_id: NodeId,
        *,
        resource: Resource = NO_RESOURCE,
        http_port: int = 0,
        version: str = HADOOP_VERSION,
        health: Callable[[], NodeHealth] = NodeHealth,
        on_registered: Callable[[RegisterNodeManagerResponse], None] = _ignore,
        on_resync: Callable[[str], None] = _ignore,
        on_shutdown: Callable[[str], None] = _ignore,
        max_retry_delay: float = 2.0,
    ) -> None:
        self.node_id = node_id
        self.registered = False
        self._tracker = tracker
        self.resource = resource
        self._http_port = http_port
        self._version = version
        self._health = health
        self._health_failure = ""
        self._on_registered = on_registered
        self._on_resync = on_resync
        self._on_shutdown = on_shutdown
        self._backoff = Backoff(_FIRST_RETRY_DELAY, max_retry_delay)
        self._heartbeat_wanted = asyncio.Event()
        self._leaving = False
        self._task: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Returns after SHUTDOWN or `unregister`. Cancelling it leaves the node to expire."""
        if self._task is not None:
            raise RuntimeError(f"the updater of {self.node_id} is already running")
        if self._leaving:  # unregister() was called before the task of run() could start
            return
        try:
            # A task of its own, so that unregister() can end it without cancelling our caller.
            self._task = asyncio.create_task(self._stay_registered())
            await self._task
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if caller and caller.cancelling():
                raise
        finally:
            self._task = None
            self.registered = False

    def heartbeat_now(self) -> None:
        """Cuts the present wait short, to report a change of health. Call it on the loop."""
        self._heartbeat_wanted.set()

    async def unregister(self) -> None:
        """Ends `run` and says goodbye. If the server does not answer, the node will expire."""
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
        self.registered = False
        self._leaving = True
        try:
            async with asyncio.timeout(_UNREGISTER_TIMEOUT):
                await self._tracker.unregister_node_manager(self.node_id)
        except (rpc.RpcError, TimeoutError) as error:
            log.warning("could not unregister %s: %s", self.node_id, str(error) or "no answer")
        finally:
            self._leaving = False

    async def _stay_registered(self) -> None:
        while True:
            action, reason = await self._one_registration()
            self.registered = False
            if action is NodeAction.SHUTDOWN:
                log.warning("%s was told to shut down: %s", self.node_id, reason)
                _tell(self._on_shutdown, reason)
                return
            log.info("%s was told to register again: %s", self.node_id, reason)
            _tell(self._on_resync, reason)
            await asyncio.sleep(self._backoff.next_pause())

    async def _one_registration(self) -> tuple[NodeAction, str]:
        """Registers and heartbeats until an answer is not NORMAL."""
        registration = await self._retry_forever("register", self._register)
        if registration.action is not NodeAction.NORMAL:
            return registration.action, registration.diagnostics
        self.registered = True
        self.resource = registration.resource or self.resource
        _tell(self._on_registered, registration)

        response_id = token_sequence_number = 0
        container_key, node_key = registration.container_token_key, registration.node_token_key

        def next_request() -> NodeHeartbeatRequest:
            self._heartbeat_wanted.clear()
            return NodeHeartbeatRequest(
                self.node_id,
                response_id,
                self._ask_health(),
                container_token_key=container_key,
                node_token_key=node_key,
                token_sequence_number=token_sequence_number,
            )

        while True:
            response = await self._retry_forever(
                "heartbeat", lambda: self._tracker.node_heartbeat(next_request())
            )
            if response.action is not NodeAction.NORMAL:
                return response.action, response.diagnostics
            self._backoff.reset()
            response_id = response.response_id
            token_sequence_number = response.token_sequence_number
            self.resource = response.resource or self.resource
            container_key = response.container_token_key or container_key
            node_key = response.node_token_key or node_key
            await wait_at_most(self._heartbeat_wanted, response.next_heartbeat or _DEFAULT_INTERVAL)

    async def _register(self) -> RegisterNodeManagerResponse:
        request = RegisterNodeManagerRequest(
            self.node_id, self.resource, self._http_port, self._version, self._ask_health()
        )
        return await self._tracker.register_node_manager(request)

    def _ask_health(self) -> NodeHealth:
        try:
            return self._health()
        except Exception as error:
            report = f"the health check failed: {error!r}"
            if report != self._health_failure:  # log it once, not at each heartbeat
                self._health_failure = report
                log.exception("the health check of %s failed", self.node_id)
            return NodeHealth(False, report)

    async def _retry_forever(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        logged = ""
        while True:
            try:
                result = await call()
            except rpc.RpcError as error:
                if str(error) != logged:  # log an outage once, not at each try
                    logged = str(error)
                    log.warning("%s could not %s, and keeps trying: %s", self.node_id, what, error)
                await asyncio.sleep(self._backoff.next_pause())
            else:
                if logged:
                    log.info("%s reached its server again", self.node_id)
                return result
