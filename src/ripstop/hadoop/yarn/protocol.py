"""ApplicationClientProtocol on the wire."""

from ripstop import rpc
from ripstop.hadoop.delegation import DelegationTokenProtocol
from ripstop.hadoop.yarn import client_pb2 as pb


class ApplicationClientProtocolPB(
    DelegationTokenProtocol,
    name="org.apache.hadoop.yarn.api.ApplicationClientProtocolPB",
    version=1,
):
    @rpc.method(idempotent=True)
    def get_applications(self, request: pb.GetApplicationsRequest) -> pb.GetApplicationsResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_application_report(
        self, request: pb.GetApplicationReportRequest
    ) -> pb.GetApplicationReportResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_application_attempts(
        self, request: pb.GetApplicationAttemptsRequest
    ) -> pb.GetApplicationAttemptsResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_containers(self, request: pb.GetContainersRequest) -> pb.GetContainersResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_container_report(
        self, request: pb.GetContainerReportRequest
    ) -> pb.GetContainerReportResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_cluster_nodes(self, request: pb.GetClusterNodesRequest) -> pb.GetClusterNodesResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_new_application(
        self, request: pb.GetNewApplicationRequest
    ) -> pb.GetNewApplicationResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def submit_application(
        self, request: pb.SubmitApplicationRequest
    ) -> pb.SubmitApplicationResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def force_kill_application(
        self, request: pb.KillApplicationRequest
    ) -> pb.KillApplicationResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_queue_info(self, request: pb.GetQueueInfoRequest) -> pb.GetQueueInfoResponse:
        raise NotImplementedError
