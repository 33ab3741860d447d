"""Gives a network namespace its link, addresses and policy, and takes them away again.

The host's end of the link is the only local record. A claim whose link is gone is released,
whether a detach, a failure, a reboot or the end of the namespace removed it. While no controller
answers, a workload starts on an offline claim (see `offline`), of which one is told later.
"""

import asyncio
import contextlib
import hashlib
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ripstop import rpc
from ripstop.agent.attach.kept_claims import KeptClaims
from ripstop.agent.attach.links import WorkloadLinks
from ripstop.agent.attach.offline import CannotStart, OfflineEndpoints
from ripstop.agent.attach.owners import OwnerProcesses, owner_alias
from ripstop.agent.endpoints.status import link_down
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.veth import Veth
from ripstop.messages import hosts_pb2 as pb
from ripstop.messages.dataplane_pb2 import EndpointStatus, FromDataplane
from ripstop.messages.names import NAMES_ANNOTATION
from ripstop.messages.reservations import fingerprint_of
from ripstop.plumbing.waiting import wait_at_most
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.hosts import HostsProtocol

log = logging.getLogger(__name__)

DEFAULT_DEADLINE = 15.0
_RELEASE_SECONDS = 2.0
_SWEEP_SECONDS = 60.0
_SWEEP_PAUSE_SECONDS = 1.0
_CLAIM_RETRY_SECONDS = 0.05
_TAKEOVER_SECONDS = 10.0
_WITHDRAWN = EndpointStatus(status="down", reason="the controller has withdrawn it")
_RETRY = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)
_BRIEFLY = rpc.RetryPolicy(attempts=1, attempt_timeout=1.0)
_MAX_NAME = 15
_INNER_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9_.-]{1,15}")
_MTUS = range(68, 65536)


class AttachError(Exception):
    """Nothing of the attachment is left. `temporary`: the same call may work later."""

    def __init__(self, message: str, *, temporary: bool = False) -> None:
        super().__init__(message)
        self.temporary = temporary


@dataclass(frozen=True)
class Attached:
    claim: pb.Claim
    mac: str
    mtu: int
    is_named: bool
    """Only then does this host's resolver answer it."""


class Attacher:
    def __init__(
        self,
        node: str,
        hosts: HostsProtocol,
        interface_prefix: str,
        enforced: Callable[[int], Awaitable[None]],
        mtu: Callable[[], Awaitable[int]],
        kept: KeptClaims,
        offline: OfflineEndpoints,
    ) -> None:
        """`enforced` returns when the kernel enforces a revision, on the links that now exist.
        For 0, the saved rules will do.

        `mtu` returns only once this host has rules, which drop what an unknown link sends.
        """
        self._node = node
        self._hosts = hosts
        self._prefix = interface_prefix
        self._enforced = enforced
        self._mtu = mtu
        self._kept = kept
        self._offline = offline
        self._links = WorkloadLinks()
        self._owners = OwnerProcesses(self._on_owner_ended)
        self._statuses: dict[str, EndpointStatus] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._sweep_due = asyncio.Event()

    def interface_for(self, attachment_id: str) -> str:
        return (self._prefix + hashlib.sha256(attachment_id.encode()).hexdigest())[:_MAX_NAME]

    async def attach(
        self,
        namespace: NetNamespace,
        workload: pb.WorkloadSpec,
        *,
        inner_name: str = "eth0",
        mtu: int = 0,
        owner: int = 0,
        deadline: float = DEFAULT_DEADLINE,
    ) -> Attached:
        """Returns once this host enforces the policy. Asked again, it gives the same answer.

        `owner` is the id of a process whose end detaches it.
        """
        if self._links.is_host_namespace(namespace):
            raise AttachError("that is the host's own network namespace; give the workload its own")
        if not _INNER_NAME.fullmatch(inner_name):
            raise AttachError(f"{inner_name!r} is not an interface name; use one such as eth0")
        if mtu and mtu not in _MTUS:
            raise AttachError(f"an MTU of {mtu} is not between {_MTUS[0]} and {_MTUS[-1]}")
        interface = self.interface_for(workload.id)
        mac = _mac_for(self._node, workload.id)
        request = pb.ClaimRequest(
            node=self._node, interface=interface, mac=mac, workload=workload, reserve=True
        )
        # A service that restarts wants its name and ports back.
        await self._owners.settled()
        async with self._lock(interface):
            is_repeat = await self._is_repeat(namespace, request, inner_name)
            try:
                async with contextlib.AsyncExitStack() as on_failure:
                    if not is_repeat:
                        on_failure.push_async_callback(self._tear_down, interface)
                    ends = asyncio.get_running_loop().time() + deadline
                    if is_repeat:
                        claim = await self._claim(request, ends, is_repeat)
                        mtu = await self._mtu_once_guarded(mtu, ends)
                    else:
                        claim, mtu = await self._connect(namespace, request, inner_name, mtu, ends)
                    if owner:
                        await self._links.set_alias(interface, owner_alias(owner))
                        self._owners.watch(interface, owner_alias(owner))
                    await self._require_enforced(claim, ends)
                    on_failure.pop_all()
            except OSError as error:
                raise AttachError(f"cannot make the workload's link: {error}") from error
        return Attached(claim, mac, mtu, bool(workload.annotations.get(NAMES_ANNOTATION)))

    async def prepare(
        self,
        workload: pb.WorkloadSpec,
        peer_name: str,
        *,
        mac: str = "",
        mtu: int = 0,
        deadline: float = DEFAULT_DEADLINE,
    ) -> pb.Claim:
        """For a runtime that moves the link itself: claims addresses, and leaves both ends here.

        The claim may be pending. The runtime must wait for `update` before it takes the peer.
        """
        interface = self.interface_for(workload.id)
        mac = mac or _mac_for(self._node, workload.id)
        request = pb.ClaimRequest(
            node=self._node, interface=interface, mac=mac, workload=workload, reserve=True
        )
        async with self._lock(interface), contextlib.AsyncExitStack() as on_failure:
            on_failure.push_async_callback(self._tear_down, interface)
            ends = asyncio.get_running_loop().time() + deadline
            claim = await self._claim(request, ends, is_repeat=False)
            mtu = await self._mtu_once_guarded(mtu, ends)
            try:
                await self._links.delete(interface)
                await self._links.create_loose(
                    interface, peer_name, claim.addresses, mac=mac, mtu=mtu
                )
            except OSError as error:
                raise AttachError(f"cannot make the workload's link: {error}") from error
            on_failure.pop_all()
        return claim

    async def update(self, workload: pb.WorkloadSpec) -> pb.Claim:
        """Describes a prepared workload anew, and returns once this host enforces that."""
        interface = self.interface_for(workload.id)
        async with self._lock(interface):
            kept = self.claim_of(workload.id)
            request = pb.ClaimRequest(
                node=self._node, interface=interface, mac=kept.request.mac, workload=workload
            )
            request.reserve = request.is_running = True
            request.workload.addresses[:] = kept.addresses
            ends = asyncio.get_running_loop().time() + DEFAULT_DEADLINE
            claim = await self._claim(request, ends, is_repeat=False)
            await self._require_enforced(claim, ends, needs_carrier=False)
            return claim

    def claim_of(self, attachment_id: str) -> pb.Claim:
        if claim := self._kept.get(self.interface_for(attachment_id)):
            return claim
        raise AttachError("the agent has lost the workload's address", temporary=True)

    def kept_claims(self) -> list[pb.Claim]:
        """This host's own note of them, which needs no controller."""
        return self._kept.all()

    @property
    def is_connected(self) -> bool:
        return self._offline.is_connected

    @property
    def pools(self) -> list[str]:
        return self._offline.pools

    async def detach(self, attachment_id: str) -> None:
        """Cuts the workload off at once. If no controller answers, one is told later."""
        interface = self.interface_for(attachment_id)
        async with self._lock(interface):
            await self._tear_down(interface)

    async def addresses_in(
        self, namespace: NetNamespace, attachment_id: str, inner_name: str
    ) -> frozenset[str]:
        """Those that the workload's end has now. Raises AttachError unless its link is whole."""
        end, _ = await self._links.inspect(namespace, inner_name)
        is_ours = end and end.mac == _mac_for(self._node, attachment_id)
        if not (end and is_ours and await self._links.find(self.interface_for(attachment_id))):
            raise AttachError(f"the workload has no interface {inner_name} that leads to this host")
        if not end.is_complete:
            raise AttachError(f"the workload's {inner_name} has lost its default route")
        return end.addresses

    async def claims(self) -> list[pb.Claim]:
        """What the controller has on record for this host. Raises `rpc.RpcError`."""
        request = pb.ClaimsRequest(node=self._node)
        return list((await self._hosts.claims.with_options(retry=_RETRY).aio(request)).claims)

    async def claim_again(self) -> bool:
        """Whether the controller has gained a running workload. Raises `rpc.RpcError`."""
        got_any = await self._kept.claim_again(self._hosts, self._node, await self._links.aliases())
        self._sweep_due.set()
        return got_any

    @property
    def problem(self) -> str:
        lost = list(self._kept.refusals.values())
        return f"restart {len(lost)} workloads that are cut off, such as {lost[0]}" if lost else ""

    def status(self, claim: pb.Claim) -> EndpointStatus:
        return self._statuses.get(f"{claim.key.namespace}/{claim.key.name}", _WITHDRAWN)

    def on_status(self, message: FromDataplane) -> None:
        if message.HasField("workload_endpoint_status_remove"):
            self._statuses.pop(message.workload_endpoint_status_remove.id.workload_id, None)
        elif message.HasField("workload_endpoint_status_update"):
            update = message.workload_endpoint_status_update
            before = self._statuses.get(update.id.workload_id)
            self._statuses[update.id.workload_id] = update.status
            if before and before.status == "up":
                self._sweep_due.set()

    async def run(self) -> None:
        """Releases the claims that have lost their link, and the links that lose their owner."""
        try:
            for interface, alias in (await self._links.aliases()).items():
                if interface.startswith(self._prefix):
                    self._owners.watch(interface, alias)
            await self._keep_sweeping()
        finally:
            await self._owners.stop()
            self._links.close()

    async def _keep_sweeping(self) -> None:
        while True:
            self._sweep_due.clear()
            try:
                if self._kept.offline():
                    await self._forget_ended()
                await self._release_orphans()
                await self._confirm_offline_claims()
                if refused := list(self._kept.refusals):
                    await self._kept.claim_again(self._hosts, self._node, refused)
                    self._sweep_due.set()
            except (rpc.RpcError, OSError) as error:
                log.debug("cannot release claims yet: %s", error)
                self._sweep_due.set()
            await asyncio.sleep(_SWEEP_PAUSE_SECONDS)
            await wait_at_most(self._sweep_due, _SWEEP_SECONDS)

    async def _on_owner_ended(self, interface: str, alias: str) -> None:
        async with self._lock(interface):
            link = await self._links.find(interface)
            if link is None or link.alias == alias:  # else a later attach has taken the id
                await self._tear_down(interface)

    def _lock(self, interface: str) -> asyncio.Lock:
        return self._locks.setdefault(interface, asyncio.Lock())

    async def _is_repeat(
        self, namespace: NetNamespace, request: pb.ClaimRequest, inner_name: str
    ) -> bool:
        try:
            end, has_another_link = await self._links.inspect(namespace, inner_name)
        except OSError as error:
            raise AttachError(f"cannot enter the workload's network namespace: {error}") from error
        if has_another_link:
            # The new default route would take the first link's answers, as spoofed packets.
            raise AttachError(
                "the workload is on a Ripstop network already, and one reaches all that policy "
                "allows; leave out the second"
            )
        if end and (end.mac != request.mac or not await self._links.find(request.interface)):
            raise AttachError(
                f"the workload already has an interface {inner_name}; choose another name"
            )
        return bool(end and end.is_complete)

    async def _connect(
        self,
        namespace: NetNamespace,
        request: pb.ClaimRequest,
        inner_name: str,
        mtu: int,
        ends: float,
    ) -> tuple[pb.Claim, int]:
        """Makes the pair while the controller commits the claim. Also returns the pair's MTU."""

        async def add_pair() -> Veth:
            size, name = await self._mtu_once_guarded(mtu, ends), request.interface
            return await self._links.add_pair(
                namespace, name, inner_name=inner_name, mac=request.mac, mtu=size
            )

        adding = asyncio.create_task(add_pair())
        try:
            claim = await self._claim(request, ends, is_repeat=False)
            veth = await adding
        finally:
            # Whoever cleans up must come after it, and a refused claim is the better message.
            adding.cancel()
            await asyncio.gather(adding, return_exceptions=True)
        await self._links.bring_up(namespace, veth, claim.addresses)
        return claim, veth.link.mtu

    async def _mtu_once_guarded(self, asked: int, ends: float) -> int:
        """Waits also if one is asked for: a running workload could use a link with no rules."""
        async with _enforcement_deadline(ends):
            usual = await self._mtu()
        return asked or usual

    async def _claim(self, request: pb.ClaimRequest, ends: float, is_repeat: bool) -> pb.Claim:
        """The claim is kept at once, so that no other attach takes its addresses."""
        kept = self._kept.get(request.interface)
        if is_repeat and kept and not kept.revision:
            return kept  # The controller does not know its addresses yet.
        reason = "no controller answers"
        is_brief = not self._offline.is_connected and self._offline.knows(request.workload)
        retry = _BRIEFLY if is_brief else _RETRY
        try:
            async with asyncio.timeout_at(ends):
                while True:
                    try:
                        if claim := await self._claim_online(request, retry):
                            return claim
                    except NotYet as error:
                        reason = error.message
                    except (Refused, rpc.AccessControlError) as error:
                        # The port or address may be held by a workload that has just ended.
                        if not await self._try_release_orphans():
                            raise AttachError(error.message) from error
                    except rpc.RpcError as error:
                        try:
                            return await self._claim_offline(request, is_repeat)
                        except CannotStart as why:
                            reason, retry = f"no controller answers, and {why}: {error}", _RETRY
                    await asyncio.sleep(_CLAIM_RETRY_SECONDS)
        except TimeoutError:
            raise AttachError(f"gave up waiting: {reason}", temporary=True) from None

    async def _claim_online(
        self, request: pb.ClaimRequest, retry: rpc.RetryPolicy
    ) -> pb.Claim | None:
        request.in_use[:] = self._kept.in_use(but=request.interface)
        claim = await self._hosts.claim.with_options(retry=retry).aio(request)
        if self._kept.in_use(but=request.interface).intersection(claim.addresses):
            await self._release([claim])  # An offline claim took them while the call was out.
            return None
        self._kept.keep([claim])
        return claim

    async def _claim_offline(self, request: pb.ClaimRequest, is_repeat: bool) -> pb.Claim:
        if is_repeat:
            claim = self._kept.get(request.interface)
            if claim and fingerprint_of(claim.request.workload) == fingerprint_of(request.workload):
                return pb.Claim(key=claim.key, interface=claim.interface, addresses=claim.addresses)
            raise CannotStart("this host cannot tell that the workload is the same")
        links = await self._forget_ended() if self._offline.knows(request.workload) else ()
        claim = self._offline.claim(request, links)
        self._kept.keep([claim])
        self._sweep_due.set()
        log.info("no controller answers; starting %s under the saved policy", claim.key.name)
        return claim

    async def _confirm_offline_claims(self) -> None:
        for claim in self._kept.offline():
            lock = self._lock(claim.interface)
            if lock.locked():
                self._sweep_due.set()
                continue
            async with lock, asyncio.timeout(DEFAULT_DEADLINE):
                if self._kept.get(claim.interface) is not claim:
                    continue
                if made := await self._kept.repeat(self._hosts, self._node, claim):
                    await self._enforced(made.revision)
                    self._kept.keep([made])
                    await self._enforced(0)

    async def _forget_ended(self) -> Collection[str]:
        """Drops the kept claims whose links are gone. Returns the links."""
        busy, offline = set(self._locks), self._kept.offline()
        links = await self._links.aliases()
        self._kept.keep_only({*links, *busy, *self._locks})
        if any(self._kept.get(claim.interface) is None for claim in offline):
            await self._enforced(0)
            return await self._forget_ended()
        return links

    async def _require_enforced(
        self, claim: pb.Claim, ends: float, *, needs_carrier: bool = True
    ) -> None:
        async with _enforcement_deadline(ends):
            await self._enforced(claim.revision)
            # After the store was replaced, this host's revision may still be the old store's.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TAKEOVER_SECONDS):
                    while self.status(claim) is _WITHDRAWN:
                        await asyncio.sleep(_CLAIM_RETRY_SECONDS)
        status = self.status(claim)
        is_ready = not needs_carrier and status.reason == link_down(claim.interface).reason
        if status.status != "up" and not is_ready:
            raise AttachError(f"this host cannot bring the workload up: {status.reason}")

    async def _tear_down(self, interface: str) -> None:
        """The caller holds the interface's lock."""
        await self._links.delete(interface)
        was_offline = any(claim.interface == interface for claim in self._kept.offline())
        self._kept.forget([interface])
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                if was_offline:
                    await self._enforced(0)
                if claims := [c for c in await self.claims() if c.interface == interface]:
                    await self._enforced(await self._release(claims))
        except (rpc.RpcError, TimeoutError):
            self._sweep_due.set()

    async def _try_release_orphans(self) -> bool:
        try:
            return await self._release_orphans()
        except rpc.RpcError:
            return False

    async def _release_orphans(self) -> bool:
        """Whether it released anything."""
        claims = await self.claims()
        self._kept.keep(claims, replace=False)
        links = await self._forget_ended()
        released = False
        for claim in (claim for claim in claims if claim.interface not in links):
            lock = self._lock(claim.interface)
            if lock.locked():
                continue  # an attach or a detach is at work on it
            async with lock:
                if not await self._links.find(claim.interface):
                    await self._release([claim])
                    log.info("released %s, whose link is gone", claim.key.name)
                    released = True
        return released

    async def _release(self, claims: list[pb.Claim]) -> int:
        request = pb.ReleaseRequest(
            node=self._node, claims=claims, reserve=True, in_use=self._kept.in_use()
        )
        return (await self._hosts.release.with_options(retry=_RETRY).aio(request)).revision


@contextlib.asynccontextmanager
async def _enforcement_deadline(ends: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(ends):
            yield
    except TimeoutError:
        message = "this host did not enforce the policy in time; see `ripstop status`"
        raise AttachError(message, temporary=True) from None


def _mac_for(node: str, attachment_id: str) -> str:
    """Locally administered, and the same again, so that a repeated attach knows its own link."""
    return (b"\x02" + hashlib.sha256(f"{node}/{attachment_id}".encode()).digest()[:5]).hex(":")
