"""Authentication and authorization of RPC callers."""

import os

from ripstop import rpc
from ripstop.controller.trust.credentials import Credentials
from ripstop.protocols.trust.identity import Principal, Role
from ripstop.protocols.trust.protocol import JoinProtocol, NodeJoinProtocol

__all__ = ["BAD_TOKEN", "Access", "Principal", "Role"]

BAD_TOKEN = (
    "the join token has expired, was revoked, or is another cluster's; "
    "`ripstop invite` prints a new one"
)


class Access(rpc.SecurityPolicy):
    """The name that a caller claims in the RPC header is never believed.

    Unknown callers are refused as they connect. Each call is checked again, so a revocation
    also holds on a connection that is already open.
    """

    def __init__(self, credentials: Credentials, *, admits_nodes: bool = False) -> None:
        self._admits_nodes = admits_nodes
        self._credentials = credentials

    def authorize(self, caller: rpc.Caller, protocol: str) -> None:
        if protocol == NodeJoinProtocol.spec.name and self._admits_nodes:
            return  # Its one call carries the proof.
        if protocol != JoinProtocol.spec.name:
            self.identify(caller)
        elif not self._credentials.live_token(caller.user):
            raise rpc.AccessControlError(BAD_TOKEN)

    def identify(self, caller: rpc.Caller) -> Principal:
        peer = caller.peer
        if peer.certificate:
            return self._credentials.authenticate(peer.certificate)
        if peer.address:
            raise rpc.AccessControlError("this needs a client certificate; give --credentials")
        if peer.uid in (0, os.geteuid()):
            return Principal(Role.ADMIN, f"uid {peer.uid}")
        raise rpc.AccessControlError("only root and the controller's own user may use this socket")

    def require(self, role: Role) -> Principal:
        principal = self.identify(rpc.current_caller())
        if principal.role not in (role, Role.ADMIN):
            raise rpc.AccessControlError(f"{principal} may not do this: it needs the role {role}")
        return principal

    def require_node(self, name: str, caller: rpc.Caller | None = None) -> None:
        principal = self.identify(caller or rpc.current_caller())
        if principal.role is not Role.ADMIN and principal != Principal(Role.NODE, name):
            raise rpc.AccessControlError(f"{principal} may not act as the host {name!r}")
