"""A master's account of the containers that it wants and holds. No I/O, and no locks."""

from collections import deque
from collections.abc import Iterable

from ripstop.hadoop import delegation_pb2
from ripstop.hadoop.fields import read_text
from ripstop.hadoop.master import master_pb2 as pb
from ripstop.hadoop.master.events import (
    ABORTED,
    Container,
    ContainerAllocated,
    ContainerCompleted,
    ContainerRequest,
    Event,
    PreemptionNotice,
)
from ripstop.hadoop.yarn import records_pb2, translate
from ripstop.hadoop.yarn.records import ContainerId, NodeId


class Allocations:
    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.held: dict[ContainerId, Container] = {}
        self.container_tokens: dict[ContainerId, delegation_pb2.Token] = {}
        """Of those that are held and not yet started."""
        self.node_tokens: dict[NodeId, delegation_pb2.Token] = {}
        self._wanted: dict[int, tuple[ContainerRequest, int]] = {}
        self._noticed: set[ContainerId] = set()
        self._to_release: set[ContainerId] = set()
        self._released: set[ContainerId] = set()
        """Sent, but not yet confirmed, so that the next ResourceManager has to be told too."""

    @property
    def idle(self) -> bool:
        return not (self.events or self.held or self._wanted)

    def want(self, request: ContainerRequest, count: int) -> None:
        if count:
            self._wanted[request.number] = request, count
        else:
            self._wanted.pop(request.number, None)

    def release(self, container_id: ContainerId) -> None:
        self._drop(container_id)
        self._to_release.add(container_id)

    def abort(self, container_id: ContainerId, diagnostics: str, status: int = ABORTED) -> None:
        """For a container whose end the ResourceManager may never report."""
        if container := self.held.get(container_id):
            self.release(container_id)
            self.events.append(ContainerCompleted(container, status, diagnostics))

    def heartbeat(
        self, change: tuple[ContainerRequest, int] | None, *, resync: bool
    ) -> pb.AllocateRequest:
        """The scheduler counts a request down by itself, so only a new one hears of it again."""
        asks = dict(self._wanted) if resync else {}
        if change:
            asks[change[0].number] = change
        releases = self._to_release | self._released if resync else self._to_release
        return pb.AllocateRequest(
            ask=(_write_ask(*ask) for ask in asks.values()),
            release=map(translate.write_container_id, releases),
        )

    def update(self, sent: pb.AllocateRequest, reply: pb.AllocateResponse) -> None:
        released = set(map(translate.read_container_id, sent.release))
        self._to_release -= released
        self._released |= released
        for each in reply.nm_tokens:
            self.node_tokens[translate.read_node_id(each.node_id)] = each.token
        for allocated in reply.allocated_containers:
            self._accept(allocated)
        self._notice(
            [*reply.preempt.strict_contract.containers, *reply.preempt.contract.containers]
        )
        for status in reply.completed_containers:
            container_id = translate.read_container_id(status.container_id)
            self._released.discard(container_id)
            # After a failover, an end may be reported a second time.
            if container := self._drop(container_id):
                diagnostics = read_text(status.diagnostics)
                self.events.append(ContainerCompleted(container, status.exit_status, diagnostics))

    def _accept(self, allocated: pb.AllocatedContainer) -> None:
        container_id = translate.read_container_id(allocated.id)
        if allocated.allocation_request_id not in self._wanted:
            self._to_release.add(container_id)  # it crossed with a cancellation
            return
        request, count = self._wanted[allocated.allocation_request_id]
        self.want(request, count - 1)
        node_id = translate.read_node_id(allocated.node_id)
        container = Container(
            container_id, node_id, translate.read_resource(allocated.resource), request
        )
        self.held[container_id] = container
        self.container_tokens[container_id] = allocated.container_token
        self.events.append(ContainerAllocated(container))

    def _notice(self, victims: Iterable[pb.PreemptionMessage.Victim]) -> None:
        """The scheduler repeats its notice until the container ends."""
        for container_id in (translate.read_container_id(victim.id) for victim in victims):
            if container_id in self.held and container_id not in self._noticed:
                self._noticed.add(container_id)
                self.events.append(PreemptionNotice(self.held[container_id]))

    def _drop(self, container_id: ContainerId) -> Container | None:
        self.container_tokens.pop(container_id, None)
        self._noticed.discard(container_id)
        return self.held.pop(container_id, None)


def _write_ask(request: ContainerRequest, count: int) -> pb.ResourceRequest:
    return pb.ResourceRequest(
        priority=records_pb2.Priority(priority=request.priority),
        resource_name="*",
        capability=translate.write_resource(request.resource),
        num_containers=count,
        node_label_expression=request.node_label,
        allocation_request_id=request.number,
    )
