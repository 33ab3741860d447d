"""The protocol by which people change and inspect the cluster, and its blocking client."""

import getpass
import os
import time
from collections.abc import Iterable, Sequence
from typing import Self

from ripstop import rpc
from ripstop.messages import admin_pb2 as pb
from ripstop.protocols.errors import Refused
from ripstop.protocols.target import Target

__all__ = ["HOST_STATES", "AdminClient", "AdminProtocol", "Refused", "host_state", "write_options"]

HOST_STATES = ("healthy", "unhealthy", "silent", "revoked")

_CALL_SECONDS = 120.0
_WAIT_SLICE_SECONDS = 2.0
# With several controllers, how long a silent one is given before the next is tried.
_FAILOVER_SECONDS = 2.0
_READ_SECONDS = 1.0
_SECONDS_PER_DOCUMENT = 0.002
_BACKUP_SECONDS = 20.0


class AdminProtocol(rpc.Protocol, name="ripstop.Admin", version=1):
    """The writes may be repeated safely, because each carries a request id."""

    @rpc.method(at_most_once=True)
    def apply(self, request: pb.ApplyRequest) -> pb.ApplyResponse:
        raise NotImplementedError

    @rpc.method(at_most_once=True)
    def rollback(self, request: pb.RollbackRequest) -> pb.ApplyResponse:
        raise NotImplementedError

    @rpc.method(at_most_once=True)
    def settle(self, request: pb.SettleRequest) -> pb.ApplyResponse:
        """Confirms the open trial, or undoes it early."""
        raise NotImplementedError

    @rpc.method(at_most_once=True)
    def remove_host(self, request: pb.RemoveHostRequest) -> pb.ApplyResponse:
        raise NotImplementedError

    @rpc.method(at_most_once=True)
    def encrypt(self, request: pb.EncryptRequest) -> pb.EncryptResponse:
        """Begins a change of encryption. `status` tells how far it has come."""
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get(self, request: pb.GetRequest) -> pb.GetResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def backup(self, request: pb.BackupRequest) -> pb.BackupResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def status(self, request: pb.StatusRequest) -> pb.StatusResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def wait(self, request: pb.WaitRequest) -> pb.WaitResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def history(self, request: pb.HistoryRequest) -> pb.HistoryResponse:
        raise NotImplementedError


class AdminClient:
    def __init__(self, target: Target | Sequence[str]) -> None:
        self._target = target if isinstance(target, Target) else Target(target)
        self._proxy = rpc.get_proxy(
            AdminProtocol,
            list(self._target.addresses),
            timeout=_CALL_SECONDS,
            retry=self._retry_after(_READ_SECONDS),
            **self._target.proxy_options,
        )

    def _retry_after(self, work_seconds: float) -> rpc.RetryPolicy:
        if len(self._target.addresses) == 1:
            return rpc.RetryPolicy()
        # The rounds outlast an election in etcd, during which every controller may say no.
        timeout = _FAILOVER_SECONDS + work_seconds
        return rpc.RetryPolicy(attempts=10, max_delay=0.5, attempt_timeout=timeout)

    def apply(
        self,
        documents: Iterable[str],
        *,
        delete: Iterable[pb.Key] = (),
        prune: bool = False,
        dry_run: bool = False,
        confirm_within: float = 0,
        unprotect: Sequence[str] = (),
    ) -> pb.ApplyResponse:
        """All of it or none of it. The documents are in their stored form."""
        options = write_options(dry_run, confirm_within, unprotect)
        request = pb.ApplyRequest(options=options, documents=documents, delete=delete, prune=prune)
        retry = self._retry_after(len(request.documents) * _SECONDS_PER_DOCUMENT)
        return self._proxy.apply.with_options(retry=retry)(request)

    def rollback(
        self,
        revision: int,
        *,
        dry_run: bool = False,
        confirm_within: float = 0,
        unprotect: Sequence[str] = (),
    ) -> pb.ApplyResponse:
        options = write_options(dry_run, confirm_within, unprotect)
        return self._proxy.rollback(pb.RollbackRequest(options=options, revision=revision))

    def settle(self, revision: int = 0, *, keep: bool) -> pb.ApplyResponse:
        request = pb.SettleRequest(options=write_options(), revision=revision, keep=keep)
        return self._proxy.settle(request)

    def remove_host(self, name: str) -> pb.ApplyResponse:
        return self._proxy.remove_host(pb.RemoveHostRequest(options=write_options(), name=name))

    def encrypt(
        self,
        action: str,
        *,
        force: bool = False,
        rotate_every: float = 0,
        allow_plain_etcd: bool = False,
    ) -> None:
        request = pb.EncryptRequest(options=write_options(), action=action, force=force)
        request.allow_plain_etcd = allow_plain_etcd
        request.rotate_every_ms = round(rotate_every * 1000)
        self._proxy.encrypt(request)

    def get(self, kind: str = "", namespace: str = "", name: str = "") -> pb.GetResponse:
        """Like the pages of any listing, later ones may come from a later revision."""
        request = pb.GetRequest(key=pb.Key(kind=kind, namespace=namespace, name=name))
        whole = page = self._proxy.get(request)
        while page.next_page:
            request.next_page = page.next_page
            page = self._proxy.get(request)
            whole.objects.extend(page.objects)
        whole.next_page = ""
        return whole

    def backup(self) -> bytes:
        backup = self._proxy.backup.with_options(retry=self._retry_after(_BACKUP_SECONDS))
        return backup(pb.BackupRequest()).file

    def status(self, *, sockets: bool = False) -> pb.StatusResponse:
        return self._proxy.status(pb.StatusRequest(sockets=sockets))

    def history(self, limit: int = 0) -> Sequence[pb.HistoryEntry]:
        return self._proxy.history(pb.HistoryRequest(limit=limit)).entries

    def wait(self, revision: int, timeout: float, nodes: Sequence[str] = ()) -> list[str]:
        """The hosts that still do not enforce the revision when the time is up."""
        deadline = time.monotonic() + timeout
        wait = self._proxy.wait.with_options(retry=self._retry_after(_WAIT_SLICE_SECONDS))
        while True:
            seconds = min(_WAIT_SLICE_SECONDS, max(0.0, deadline - time.monotonic()))
            request = pb.WaitRequest(revision=revision, wait_ms=int(seconds * 1000), nodes=nodes)
            behind = wait(request).behind
            if not behind or time.monotonic() >= deadline:
                return list(behind)

    def close(self) -> None:
        rpc.stop_proxy(self._proxy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def host_state(host: pb.NodeStatus) -> str:
    if host.revoked:
        return "revoked"
    if not host.live:
        return "silent"
    return "healthy" if host.healthy else "unhealthy"


def write_options(
    dry_run: bool = False, confirm_within: float = 0, unprotect: Sequence[str] = ()
) -> pb.WriteOptions:
    return pb.WriteOptions(
        request_id=os.urandom(16),
        user=_user_name(),
        dry_run=dry_run,
        confirm_within_ms=round(confirm_within * 1000),
        unprotect=unprotect,
    )


def _user_name() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return ""
