"""A client of etcd, with hedged requests across the members."""

import asyncio
import itertools
import ssl
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import Message

from ripstop.controller.store import Unavailable
from ripstop.controller.store.etcd import etcd_pb2 as pb
from ripstop.controller.store.etcd.etcd_pb2 import Compare, Operation
from ripstop.controller.store.etcd.member import SILENT_SECONDS, Login, Member, Reply

TIMEOUT = 2.1
_LARGE_REQUEST_FACTOR = 5


def prefix_end(prefix: str) -> str:
    """The `range_end` that selects every key with this prefix."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


def get(key: str, end: str = "", *, limit: int = 0, at: int = 0) -> Operation:
    return Operation(
        range=pb.Range(key=key.encode(), range_end=end.encode(), limit=limit, revision=at)
    )


def put(key: str, value: bytes, *, lease: int = 0) -> Operation:
    return Operation(put=pb.Put(key=key.encode(), value=value, lease=lease))


def delete(key: str, end: str = "") -> Operation:
    return Operation(delete_range=pb.DeleteRange(key=key.encode(), range_end=end.encode()))


def value_is(key: str, value: bytes | None) -> Compare:
    """None: the key is absent."""
    if value is None:
        return Compare(key=key.encode(), target=Compare.VERSION, result=Compare.EQUAL, version=0)
    return Compare(key=key.encode(), target=Compare.VALUE, result=Compare.EQUAL, value=value)


def exists(key: str) -> Compare:
    return Compare(key=key.encode(), target=Compare.VERSION, result=Compare.GREATER, version=0)


@dataclass(frozen=True, slots=True)
class TxnResponse:
    succeeded: bool
    etcd_revision: int
    found: dict[str, bytes]
    """The keys and values from all of its reads."""


class Client:
    """A request may reach several members, so each must be harmless when it is repeated.

    A silent member may be dead, cut off or only slow. So the next is asked too, and the first
    answer counts.
    """

    def __init__(
        self, urls: Sequence[str], tls: ssl.SSLContext | None, login: Login | None, patience: float
    ) -> None:
        self._urls = list(urls)
        self._tls = tls
        self._login = login
        self._waits = round(patience / SILENT_SECONDS)
        self.preferred = urls[0]

    @cached_property
    def _members(self) -> dict[str, Member]:
        return {url: Member(url, self._tls, self._login) for url in self._urls}

    async def transact(
        self,
        then: Sequence[Operation],
        when: Sequence[Compare] = (),
        otherwise: Sequence[Operation] = (),
        *,
        large: bool = False,
    ) -> TxnResponse:
        """Atomic and linearizable."""
        request = pb.TxnRequest(compare=when, success=then, failure=otherwise)
        reply = await self._call("KV/Txn", request, pb.TxnResponse, large=large)
        found = {
            item.key.decode(errors="replace"): item.value
            for response in reply.responses
            for item in response.range.kvs
        }
        return TxnResponse(reply.succeeded, reply.header.revision, found)

    async def compact(self, etcd_revision: int) -> None:
        await self._call("KV/Compact", pb.CompactionRequest(revision=etcd_revision), pb.Response)

    async def grant_lease(self, seconds: int) -> int:
        request = pb.LeaseGrantRequest(ttl=seconds)
        return (await self._call("Lease/LeaseGrant", request, pb.LeaseGrantResponse)).id

    async def all_urls(self) -> set[str]:
        """Those that it was given, and all that the members advertise."""
        found = await self._call(
            "Cluster/MemberList", pb.MemberListRequest(), pb.MemberListResponse
        )
        return set(self._urls).union(*([*m.peer_urls, *m.client_urls] for m in found.members))

    def watch(self, key: str) -> AsyncIterator[list[bytes]]:
        return self._members[self.preferred].watch(key)

    async def close(self) -> None:
        for member in self._members.values():
            await member.close()

    async def _call(
        self, method: str, request: Message, kind: type[Reply], *, large: bool = False
    ) -> Reply:
        seconds = SILENT_SECONDS * (_LARGE_REQUEST_FACTOR if large else 1)
        first = self._urls.index(self.preferred)
        order = self._urls[first:] + self._urls[:first]
        asked: dict[asyncio.Task[Reply], str] = {}
        failures: dict[str, str] = {}
        members, waits, refusals = itertools.cycle(order), 0, 0
        try:
            # Waits are counted, not seconds: while this process is busy, etcd is not to blame.
            while waits < self._waits:
                url = next(members)
                asked[asyncio.create_task(self._members[url].call(method, request, kind))] = url
                done, _ = await asyncio.wait(asked, timeout=seconds, return_when="FIRST_COMPLETED")
                for task in done:
                    url = asked.pop(task)
                    try:
                        reply = task.result()
                    except Unavailable as error:
                        failures[url] = str(error)
                    else:
                        self.preferred = url
                        return reply
                refusals += len(done)
                if refusals >= len(order):  # as while they elect a leader
                    await asyncio.sleep(SILENT_SECONDS)
                if refusals >= len(order) or not done:
                    waits, refusals = waits + 1, 0
        finally:
            for task in asked:
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
                task.cancel()
        raise Unavailable("; ".join(f"{url}: {failures.get(url, 'no answer')}" for url in order))
