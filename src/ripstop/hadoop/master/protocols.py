"""ApplicationMasterProtocol and ContainerManagementProtocol on the wire."""

from ripstop import rpc
from ripstop.hadoop.master import master_pb2 as pb


class ApplicationMasterProtocolPB(
    rpc.Protocol, name="org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB", version=1
):
    # YARN refuses a repeat, so the caller has to know when it sends one.
    @rpc.method()
    def register_application_master(
        self, request: pb.RegisterApplicationMasterRequest
    ) -> pb.RegisterApplicationMasterResponse:
        raise NotImplementedError

    @rpc.method(at_most_once=True)
    def allocate(self, request: pb.AllocateRequest) -> pb.AllocateResponse:
        raise NotImplementedError

    @rpc.method(at_most_once=True)
    def finish_application_master(
        self, request: pb.FinishApplicationMasterRequest
    ) -> pb.FinishApplicationMasterResponse:
        raise NotImplementedError


class ContainerManagementProtocolPB(
    rpc.Protocol, name="org.apache.hadoop.yarn.api.ContainerManagementProtocolPB", version=1
):
    @rpc.method()
    def start_containers(self, request: pb.StartContainersRequest) -> pb.StartContainersResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def stop_containers(self, request: pb.StopContainersRequest) -> pb.StopContainersResponse:
        raise NotImplementedError
