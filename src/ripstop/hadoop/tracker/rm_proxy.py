"""The node's end of ResourceTracker: records in, protobuf out (Hadoop's PBClientImpl)."""

from ripstop.hadoop.conf.services import RESOURCE_TRACKER
from ripstop.hadoop.service_client import ServiceClient
from ripstop.hadoop.tracker import translate
from ripstop.hadoop.tracker.protocol import ResourceTrackerPB
from ripstop.hadoop.tracker.records import (
    NodeHeartbeatRequest,
    NodeHeartbeatResponse,
    RegisterNodeManagerRequest,
    RegisterNodeManagerResponse,
)
from ripstop.hadoop.tracker.tracker_pb2 import UnregisterNodeManagerRequest
from ripstop.hadoop.yarn.records import NodeId
from ripstop.hadoop.yarn.translate import write_node_id


class RMProxy(ServiceClient[ResourceTrackerPB]):
    """A `ResourceTracker` that calls whichever of its ResourceManagers answers."""

    _protocol = ResourceTrackerPB
    _service = RESOURCE_TRACKER
    _waits_for_restart = False  # The updater does, and logs the outage.

    async def register_node_manager(
        self, request: RegisterNodeManagerRequest
    ) -> RegisterNodeManagerResponse:
        message = translate.write_register_request(request)
        reply = await self._proxy.register_node_manager.aio(message)
        return translate.read_register_response(reply)

    async def node_heartbeat(self, request: NodeHeartbeatRequest) -> NodeHeartbeatResponse:
        reply = await self._proxy.node_heartbeat.aio(translate.write_heartbeat_request(request))
        return translate.read_heartbeat_response(reply)

    async def unregister_node_manager(self, node_id: NodeId) -> None:
        message = UnregisterNodeManagerRequest(node_id=write_node_id(node_id))
        await self._proxy.unregister_node_manager.aio(message)
