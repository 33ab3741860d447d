"""Endpoint status, reported once for each change."""

from typing import NamedTuple

from ripstop.host.workloads import WorkloadID
from ripstop.messages import dataplane_pb2 as pb

EndpointID = WorkloadID | str
"""A host endpoint's ID is its name."""


class Status(NamedTuple):
    status: str
    reason: str = ""


UP = Status("up")


def down(reason: str) -> Status:
    return Status("down", reason)


def link_down(interface: str) -> Status:
    return down(f"its interface {interface} is down")


def error(reason: str) -> Status:
    return Status("error", reason)


def status_message(endpoint: EndpointID, status: Status | None) -> pb.FromDataplane:
    message = pb.FromDataplane()
    if status is None:
        if isinstance(endpoint, str):
            message.host_endpoint_status_remove.id.endpoint_id = endpoint
        else:
            message.workload_endpoint_status_remove.id.CopyFrom(endpoint.message())
        return message
    reported = pb.EndpointStatus(status=status.status, reason=status.reason)
    if isinstance(endpoint, str):
        message.host_endpoint_status_update.id.endpoint_id = endpoint
        message.host_endpoint_status_update.status.CopyFrom(reported)
    else:
        message.workload_endpoint_status_update.id.CopyFrom(endpoint.message())
        message.workload_endpoint_status_update.status.CopyFrom(reported)
    return message


class StatusReporter:
    def __init__(self) -> None:
        self._posted: dict[EndpointID, Status] = {}
        self._changes: dict[EndpointID, Status | None] = {}

    def post(self, endpoint: EndpointID, status: Status | None) -> None:
        """None for an endpoint that is gone."""
        if self._posted.get(endpoint) == status:
            return
        self._changes[endpoint] = status
        if status is None:
            del self._posted[endpoint]
        else:
            self._posted[endpoint] = status

    def take_changes(self) -> dict[EndpointID, Status | None]:
        changes, self._changes = self._changes, {}
        return changes
