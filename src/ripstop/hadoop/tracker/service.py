"""The ResourceManager's end of ResourceTracker: which nodes are there, and how they are."""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from ripstop import rpc
from ripstop.hadoop.errors import YarnError
from ripstop.hadoop.tracker import tracker_pb2 as pb
from ripstop.hadoop.tracker import translate
from ripstop.hadoop.tracker.protocol import ResourceTrackerPB
from ripstop.hadoop.tracker.records import (
    HADOOP_VERSION,
    ContainerStatus,
    MasterKey,
    NodeAction,
    NodeHealth,
    NodeHeartbeatRequest,
    NodeHeartbeatResponse,
    RegisterNodeManagerRequest,
    RegisterNodeManagerResponse,
)
from ripstop.hadoop.yarn.records import ContainerState, NodeId, Resource
from ripstop.hadoop.yarn.translate import read_node_id
from ripstop.plumbing.clock import now_ms

log = logging.getLogger(__name__)

_MAX_RESPONSE_ID = 2**31 - 1
_MAX_HOST = 255
_NO_HEARTBEAT_YET = NodeHeartbeatResponse(NodeAction.NORMAL, response_id=0)


@dataclass(slots=True, eq=False)
class TrackedNode:
    node_id: NodeId
    resource: Resource
    version: str
    health: NodeHealth
    containers: tuple[ContainerStatus, ...]
    last_seen: float
    """By the service's clock."""
    last_response: NodeHeartbeatResponse = field(default=_NO_HEARTBEAT_YET, repr=False)


class NodeListener:
    """Hears what happens to nodes. The methods run on the server's loop, and must not block."""

    def registered(self, node: TrackedNode) -> None:
        """Also when a node that is known registers again."""

    def heartbeat(self, node: TrackedNode) -> None:
        """Not for a duplicate."""

    def health_changed(self, node: TrackedNode) -> None:
        """Before `heartbeat`, if the health differs from the last that was reported."""

    def expired(self, node: TrackedNode) -> None:
        """The node was silent for too long, and is no longer tracked."""

    def unregistered(self, node: TrackedNode) -> None:
        """The node said goodbye, and is no longer tracked."""


class ResourceTrackerService:
    """Tracks nodes by YARN's rules. Not thread-safe: use it on the loop of its server.

    :param admit: asked on every call; a text that it returns refuses the node, and is the reason
        sent with SHUTDOWN. A refusal changes nothing, so an impostor cannot evict a node.
    :param heartbeat_interval: seconds that nodes are told to wait between heartbeats.
    :param expiry: seconds of silence after which a node is dropped.
    """

    def __init__(
        self,
        *,
        admit: Callable[[NodeId, rpc.Caller], str | None] = lambda node_id, caller: None,
        listener: NodeListener | None = None,
        heartbeat_interval: float = 1.0,
        expiry: float = 600.0,
        clock: Callable[[], float] = time.monotonic,
        version: str = HADOOP_VERSION,
    ) -> None:
        if not 0.001 <= heartbeat_interval < expiry:
            raise ValueError(
                f"the heartbeat interval ({heartbeat_interval} s) must be at least 1 ms, "
                f"and shorter than the expiry ({expiry} s)"
            )
        self._admit = admit
        self._listener = listener or NodeListener()
        self._heartbeat_interval = heartbeat_interval
        self._expiry = expiry
        self._clock = clock
        # Ordered by last heartbeat, so that expiry stops at the first live node.
        self._nodes: OrderedDict[NodeId, TrackedNode] = OrderedDict()
        # A real NodeManager cannot heartbeat without both keys, though we sign nothing with them.
        self._register_response = RegisterNodeManagerResponse(
            NodeAction.NORMAL,
            rm_identifier=now_ms(),
            rm_version=version,
            container_token_key=_new_key(),
            node_token_key=_new_key(),
        )

    @property
    def nodes(self) -> Mapping[NodeId, TrackedNode]:
        return MappingProxyType(self._nodes)

    def add_to(self, builder: rpc.ServerBuilder) -> rpc.ServerBuilder:
        return builder.add(ResourceTrackerPB, _ResourceTrackerPBService(self))

    async def run(self) -> None:
        """Expires silent nodes until cancelled."""
        while True:
            await asyncio.sleep(min(self._heartbeat_interval, 1.0))
            self.expire()

    def expire(self) -> None:
        cutoff = self._clock() - self._expiry
        while self._nodes and next(iter(self._nodes.values())).last_seen < cutoff:
            _, node = self._nodes.popitem(last=False)
            _notify(self._listener.expired, node)

    def forget(self, node_id: NodeId) -> None:
        """Drops a node without telling the listener. Its next heartbeat gets RESYNC."""
        self._nodes.pop(node_id, None)

    def register_node_manager(
        self, request: RegisterNodeManagerRequest, caller: rpc.Caller
    ) -> RegisterNodeManagerResponse:
        if (refusal := self._refusal(request.node_id, caller)) is not None:
            return RegisterNodeManagerResponse(NodeAction.SHUTDOWN, refusal)
        node = TrackedNode(
            request.node_id,
            request.resource,
            request.version,
            request.health,
            request.containers,
            last_seen=self._clock(),
        )
        self.forget(node.node_id)
        self._nodes[node.node_id] = node
        _notify(self._listener.registered, node)
        return self._register_response

    def node_heartbeat(
        self, request: NodeHeartbeatRequest, caller: rpc.Caller
    ) -> NodeHeartbeatResponse:
        if (refusal := self._refusal(request.node_id, caller)) is not None:
            return NodeHeartbeatResponse(NodeAction.SHUTDOWN, refusal)
        node = self._nodes.get(request.node_id)
        if node is None:
            return NodeHeartbeatResponse(NodeAction.RESYNC, f"{request.node_id} is not registered")

        last = node.last_response
        next_id = (request.response_id + 1) & _MAX_RESPONSE_ID
        duplicate = next_id == last.response_id and last is not _NO_HEARTBEAT_YET
        if request.response_id != last.response_id and not duplicate:
            reason = f"the last response was {last.response_id}, not {request.response_id}"
            return NodeHeartbeatResponse(NodeAction.RESYNC, reason)

        node.last_seen = self._clock()
        self._nodes.move_to_end(node.node_id)
        if not duplicate:
            self._take_heartbeat(node, request, next_id)
        return node.last_response

    def unregister_node_manager(self, node_id: NodeId, caller: rpc.Caller) -> None:
        if (refusal := self._refusal(node_id, caller)) is not None:
            raise YarnError(refusal)
        if node := self._nodes.pop(node_id, None):
            _notify(self._listener.unregistered, node)

    def _take_heartbeat(
        self, node: TrackedNode, request: NodeHeartbeatRequest, response_id: int
    ) -> None:
        node.last_response = NodeHeartbeatResponse(
            NodeAction.NORMAL,
            response_id=response_id,
            next_heartbeat=self._heartbeat_interval,
            # A NodeManager reports a finished container until it is told to forget it.
            containers_to_forget=tuple(
                container.container_id
                for container in request.containers
                if container.state is ContainerState.COMPLETE
            ),
        )
        node.containers = request.containers
        if node.health != request.health:
            node.health = request.health
            _notify(self._listener.health_changed, node)
        _notify(self._listener.heartbeat, node)

    def _refusal(self, node_id: NodeId, caller: rpc.Caller) -> str | None:
        if not (0 < len(node_id.host) <= _MAX_HOST and node_id.host.isprintable()):
            return f"a node's host name must be 1 to {_MAX_HOST} printable characters"
        return self._admit(node_id, caller)


class _ResourceTrackerPBService:
    """Translates protobuf for the service. It runs inline, so the service needs no lock."""

    def __init__(self, service: ResourceTrackerService) -> None:
        self._service = service

    @rpc.inline
    def register_node_manager(
        self, message: pb.RegisterNodeManagerRequest
    ) -> pb.RegisterNodeManagerResponse:
        request = translate.read_register_request(message)
        response = self._service.register_node_manager(request, rpc.current_caller())
        return translate.write_register_response(response)

    @rpc.inline
    def node_heartbeat(self, message: pb.NodeHeartbeatRequest) -> pb.NodeHeartbeatResponse:
        request = translate.read_heartbeat_request(message)
        response = self._service.node_heartbeat(request, rpc.current_caller())
        return translate.write_heartbeat_response(response)

    @rpc.inline
    def unregister_node_manager(
        self, message: pb.UnregisterNodeManagerRequest
    ) -> pb.UnregisterNodeManagerResponse:
        self._service.unregister_node_manager(read_node_id(message.node_id), rpc.current_caller())
        return pb.UnregisterNodeManagerResponse()


def _new_key() -> MasterKey:
    return MasterKey(secrets.randbits(31), secrets.token_bytes(32))


def _notify(listen: Callable[[TrackedNode], None], node: TrackedNode) -> None:
    try:
        listen(node)
    except Exception:
        log.exception("the listener failed on %s", node.node_id)
