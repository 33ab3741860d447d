"""Serves the admin protocol."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from ripstop.controller.catalog import Catalog, key_from, key_message, object_key, store_key
from ripstop.controller.encryption import Encryption
from ripstop.controller.history import History
from ripstop.controller.mirror.mirror import Mirror
from ripstop.controller.nodes import Nodes
from ripstop.controller.removal import HostRemoval
from ripstop.controller.replica import Replica
from ripstop.controller.rollout import Rollout
from ripstop.controller.store.backup import encode_backup
from ripstop.controller.trials import Trials
from ripstop.controller.trust.access import Access, Role
from ripstop.messages import admin_pb2 as pb
from ripstop.policy.base import Key

MAX_PAGE_BYTES = 16 << 20
_MAX_WAIT_MS = 60_000


class AdminService:
    def __init__(
        self,
        replica: Replica,
        catalog: Catalog,
        history: History,
        trials: Trials,
        rollout: Rollout,
        nodes: Nodes,
        removal: HostRemoval,
        mirror: Mirror,
        encryption: Encryption,
        access: Access,
    ) -> None:
        self._replica = replica
        self._catalog = catalog
        self._history = history
        self._trials = trials
        self._rollout = rollout
        self._nodes = nodes
        self._removal = removal
        self._mirror = mirror
        self._encryption = encryption
        self._access = access

    @contextmanager
    def _called_by(self, role: Role) -> Iterator[str]:
        principal = self._access.require(role)
        with self._replica.standby_if_unavailable():
            yield str(principal)

    async def apply(self, request: pb.ApplyRequest) -> pb.ApplyResponse:
        with self._called_by(_role_for(request.options)) as caller:
            return await self._rollout.apply(caller, request)

    async def rollback(self, request: pb.RollbackRequest) -> pb.ApplyResponse:
        with self._called_by(_role_for(request.options)) as caller:
            return await self._rollout.rollback(caller, request)

    async def settle(self, request: pb.SettleRequest) -> pb.ApplyResponse:
        with self._called_by(Role.ADMIN) as caller:
            return await self._rollout.settle(caller, request)

    async def remove_host(self, request: pb.RemoveHostRequest) -> pb.ApplyResponse:
        with self._called_by(Role.ADMIN) as caller:
            return await self._removal.remove(caller, request)

    async def encrypt(self, request: pb.EncryptRequest) -> pb.EncryptResponse:
        with self._called_by(Role.ADMIN) as caller:
            await self._encryption.change(caller, request)
        return pb.EncryptResponse()

    async def get(self, request: pb.GetRequest) -> pb.GetResponse:
        with self._called_by(Role.READER):
            await self._replica.catch_up()
        response, size = pb.GetResponse(revision=self._replica.revision), 0
        for key in self._find(key_from(request.key), request.next_page):
            if size >= MAX_PAGE_BYTES:
                response.next_page = store_key(key)
                break
            if record := self._catalog.record(key):
                size += len(record.document)
                response.objects.add(
                    key=key_message(key),
                    document=record.document,
                    revision=record.revision,
                    owner=record.owner,
                )
        return response

    def _find(self, pattern: Key, page: str) -> list[Key]:
        if all(pattern):
            return [pattern]
        first = object_key(page) if page.count("/") >= len(pattern) else Key("", "", "")
        return sorted(
            key
            for key in self._catalog.by_kind.get(pattern.kind, self._catalog.objects)
            if key >= first
            and all(want in ("", got) for want, got in zip(pattern, key, strict=True))
        )

    async def backup(self, request: pb.BackupRequest) -> pb.BackupResponse:
        with self._called_by(Role.ADMIN):
            await self._replica.catch_up()
        snapshot = self._replica.snapshot()
        return pb.BackupResponse(file=await asyncio.to_thread(encode_backup, snapshot))

    async def status(self, request: pb.StatusRequest) -> pb.StatusResponse:
        with self._called_by(Role.READER):
            await self._nodes.read_notes()
        return pb.StatusResponse(
            revision=self._replica.revision,
            nodes=self._nodes.statuses(sockets=request.sockets),
            objects=self._catalog.counts(),
            trial=self._trials.current,
            kubernetes=self._mirror.status(),
            encryption=self._encryption.status(),
        )

    async def wait(self, request: pb.WaitRequest) -> pb.WaitResponse:
        with self._called_by(Role.READER):
            await self._replica.catch_up()
            seconds = min(request.wait_ms, _MAX_WAIT_MS) / 1000
            behind = await self._nodes.wait(request.revision, seconds, request.nodes)
        self._access.require(Role.READER)
        return pb.WaitResponse(behind=behind)

    async def history(self, request: pb.HistoryRequest) -> pb.HistoryResponse:
        with self._called_by(Role.READER):
            await self._replica.catch_up()
        records = self._history.latest(request.limit)
        return pb.HistoryResponse(entries=[record.entry for record in records])


def _role_for(options: pb.WriteOptions) -> Role:
    return Role.READER if options.dry_run else Role.ADMIN
