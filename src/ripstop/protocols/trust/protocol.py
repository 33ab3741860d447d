"""The protocols by which credentials are given out. Every call may be repeated."""

from ripstop import rpc
from ripstop.messages import trust_pb2 as pb

RETRY = rpc.RetryPolicy(attempts=3, attempt_timeout=10.0)


class JoinProtocol(rpc.Protocol, name="ripstop.Join", version=1):
    """Open to a caller with no certificate. Its user name is its token's id."""

    @rpc.method(idempotent=True)
    def authority(self, request: pb.AuthorityRequest) -> pb.AuthorityResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def join(self, request: pb.JoinRequest) -> pb.Issued:
        raise NotImplementedError


class NodeJoinProtocol(rpc.Protocol, name="ripstop.NodeJoin", version=1):
    """Open to anybody, where the controller admits Kubernetes' nodes."""

    @rpc.method(idempotent=True)
    def join(self, request: pb.NodeJoinRequest) -> pb.Issued:
        raise NotImplementedError


class CredentialsProtocol(rpc.Protocol, name="ripstop.Credentials", version=1):
    @rpc.method(idempotent=True)
    def invite(self, request: pb.InviteRequest) -> pb.InviteResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def issue(self, request: pb.IssueRequest) -> pb.Issued:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def renew(self, request: pb.RenewRequest) -> pb.Issued:
        """The caller's own certificate, for a new key."""
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def check(self, request: pb.CheckRequest) -> pb.CheckResponse:
        """Whether the caller should renew early. It also shows which certificate it holds."""
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def replace_authority(self, request: pb.ReplaceAuthorityRequest) -> pb.ReplaceAuthorityResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def revoke(self, request: pb.RevokeRequest) -> pb.RevokeResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def list(self, request: pb.ListRequest) -> pb.ListResponse:
        raise NotImplementedError
