"""Asking one server of a highly available service for its state, and changing that."""

from dataclasses import dataclass
from enum import Enum

from ripstop import rpc
from ripstop.hadoop.conf.services import HA_SERVICE
from ripstop.hadoop.fields import read_text
from ripstop.hadoop.ha import ha_service_pb2 as pb
from ripstop.hadoop.service_client import BlockingClient, ServiceClient, blocking


class HAServiceProtocol(rpc.Protocol, name="org.apache.hadoop.ha.HAServiceProtocol", version=1):
    @rpc.method(idempotent=True)
    def get_service_status(
        self, request: pb.GetServiceStatusRequest
    ) -> pb.GetServiceStatusResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def monitor_health(self, request: pb.MonitorHealthRequest) -> pb.MonitorHealthResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def transition_to_active(self, request: pb.TransitionRequest) -> pb.TransitionResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def transition_to_standby(self, request: pb.TransitionRequest) -> pb.TransitionResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def transition_to_observer(self, request: pb.TransitionRequest) -> pb.TransitionResponse:
        raise NotImplementedError


class HAServiceState(Enum):
    INITIALIZING = 0
    ACTIVE = 1
    STANDBY = 2
    OBSERVER = 3


@dataclass(frozen=True, slots=True)
class HAServiceStatus:
    state: HAServiceState
    ready_to_become_active: bool
    not_ready_reason: str


class AsyncHAServiceClient(ServiceClient[HAServiceProtocol]):
    """Talks to one server. With automatic failover on, a transition needs `force`."""

    _protocol = HAServiceProtocol
    _service = HA_SERVICE

    async def status(self) -> HAServiceStatus:
        reply = await self._call(self._proxy.get_service_status, pb.GetServiceStatusRequest())
        reason = read_text(reply.not_ready_reason)
        return HAServiceStatus(HAServiceState(reply.state), reply.ready_to_become_active, reason)

    async def monitor_health(self) -> None:
        """Raises HealthCheckFailedError if the server finds itself unwell."""
        await self._call(self._proxy.monitor_health, pb.MonitorHealthRequest())

    async def transition_to_active(self, *, force: bool = False) -> None:
        """Neither looks at the other servers nor fences them."""
        await self._call(self._proxy.transition_to_active, _transition(force))

    async def transition_to_standby(self, *, force: bool = False) -> None:
        await self._call(self._proxy.transition_to_standby, _transition(force))

    async def transition_to_observer(self, *, force: bool = False) -> None:
        await self._call(self._proxy.transition_to_observer, _transition(force))


class HAServiceClient(BlockingClient[HAServiceProtocol], of=AsyncHAServiceClient):
    """The blocking form of `AsyncHAServiceClient`."""

    status = blocking(AsyncHAServiceClient.status)
    monitor_health = blocking(AsyncHAServiceClient.monitor_health)
    transition_to_active = blocking(AsyncHAServiceClient.transition_to_active)
    transition_to_standby = blocking(AsyncHAServiceClient.transition_to_standby)
    transition_to_observer = blocking(AsyncHAServiceClient.transition_to_observer)


def _transition(force: bool) -> pb.TransitionRequest:
    request = pb.TransitionRequest
    source = request.REQUEST_BY_USER_FORCED if force else request.REQUEST_BY_USER
    return request(req_info=request.Info(req_source=source))
