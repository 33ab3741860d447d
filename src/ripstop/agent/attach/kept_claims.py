"""The host's own note of its workloads' claims, to make them again with another controller."""

import asyncio
import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from ripstop import rpc
from ripstop.messages import hosts_pb2 as pb
from ripstop.plumbing.files import read_checksummed, write_checksummed
from ripstop.protocols.errors import Refused
from ripstop.protocols.hosts import HostsProtocol

log = logging.getLogger(__name__)

_RETRY = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)
_VERSION = b"ripstop-claims 1\n"


class KeptClaims:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._claims = {claim.interface: claim for claim in _read(path)}
        self._changed = asyncio.Event()
        self.refusals: dict[str, str] = {}
        """By interface: which workload the controller would not take over, and why."""

    def keep(self, claims: Iterable[pb.Claim], *, replace: bool = True) -> None:
        """A controller's list must not `replace`: after a restore it may be out of date."""
        for claim in claims:
            if claim.HasField("request") and (replace or claim.interface not in self._claims):
                self._claims[claim.interface] = claim
                self._changed.set()

    def forget(self, interfaces: Iterable[str]) -> None:
        for interface in interfaces:
            self.refusals.pop(interface, None)
            if self._claims.pop(interface, None):
                self._changed.set()

    def keep_only(self, interfaces: Collection[str]) -> None:
        self.forget([name for name in self._claims if name not in interfaces])

    def all(self) -> list[pb.Claim]:
        return list(self._claims.values())

    def running(self, links: Collection[str]) -> list[pb.Claim]:
        return [claim for name, claim in self._claims.items() if name in links]

    def get(self, interface: str) -> pb.Claim | None:
        return self._claims.get(interface)

    def offline(self) -> list[pb.Claim]:
        """Those that the host made by itself, and that its share does not have yet."""
        return [claim for claim in self._claims.values() if not claim.revision]

    def in_use(self, but: str = "") -> set[str]:
        """The addresses of the offline claims, which a controller takes to be unused."""
        others = (claim for claim in self.offline() if claim.interface != but)
        return {address for claim in others for address in claim.addresses}

    def addresses(self, but: str) -> set[str]:
        """Those of all other interfaces."""
        others = (claim for name, claim in self._claims.items() if name != but)
        return {address for claim in others for address in claim.addresses}

    async def claim_again(self, hosts: HostsProtocol, node: str, links: Collection[str]) -> bool:
        """Claims for those links what the controller lacks, and says whether it got any.

        Raises `rpc.RpcError`.
        """
        running = self.running(links)
        if not running:
            return False
        found = await hosts.claims.with_options(retry=_RETRY).aio(pb.ClaimsRequest(node=node))
        known = {(claim.interface, *claim.addresses) for claim in found.claims}
        got_any = False
        for claim in running:
            self.refusals.pop(claim.interface, None)
            if (claim.interface, *claim.addresses) in known:
                continue
            got_any |= bool(await self.repeat(hosts, node, claim))
        return got_any

    async def repeat(self, hosts: HostsProtocol, node: str, claim: pb.Claim) -> pb.Claim | None:
        """Makes a running workload's claim, or notes the refusal. Raises `rpc.RpcError`."""
        request = pb.ClaimRequest()
        request.CopyFrom(claim.request)
        request.node, request.is_running, request.reserve = node, True, True
        request.in_use.extend(self.in_use(but=claim.interface))
        try:
            made = await hosts.claim.with_options(retry=_RETRY).aio(request)
        except Refused as error:
            if claim.interface in self._claims:
                name = f"{claim.key.namespace}/{claim.key.name}"
                self.refusals[claim.interface] = f"{name}: {error.message}"
            return None
        self.refusals.pop(claim.interface, None)
        return made

    async def run(self) -> None:
        """A stop waits for the last changes: no controller could tell an offline claim again."""
        saving = None
        try:
            while True:
                await self._changed.wait()
                await asyncio.shield(saving := asyncio.create_task(self._save()))
        finally:
            if saving:
                await saving
            if self._changed.is_set():
                await self._save()

    async def _save(self) -> None:
        self._changed.clear()
        content = pb.ClaimsResponse(claims=self._claims.values()).SerializeToString()
        try:
            await asyncio.to_thread(write_checksummed, self._path, _VERSION + content)
        except OSError as error:
            log.warning("cannot note the workloads' claims in %s: %s", self._path, error)


def _read(path: Path) -> Iterable[pb.Claim]:
    """What cannot be read is learnt again from the controller."""
    try:
        content = read_checksummed(path)
        if not content.startswith(_VERSION):
            raise ValueError("its format is newer")
    except FileNotFoundError:
        return ()
    except (OSError, ValueError) as error:
        log.warning("ignoring %s: %s", path, error)
        return ()
    return pb.ClaimsResponse.FromString(content.removeprefix(_VERSION)).claims
