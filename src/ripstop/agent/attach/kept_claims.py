"""The host's own note of its workloads' claims, to make them again with another controller."""

import asyncio
import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from ripstop import rpc
from ripstop.messages import hosts_pb2 as pb
from ripstop.plumbing.files import read_checksummed, write_checksummed
from ripstop.protocols.errors import NotYet, Refused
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

    def running(self, links: Collection[str]) -> list[pb.Claim]:
        return [claim for name, claim in self._claims.items() if name in links]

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
            request = pb.ClaimRequest()
            request.CopyFrom(claim.request)
            request.node, request.is_running = node, True
            try:
                await hosts.claim.with_options(retry=_RETRY).aio(request)
                got_any = True
            except (NotYet, Refused) as error:
                name = f"{claim.key.namespace}/{claim.key.name}"
                self.refusals[claim.interface] = f"{name}: {error.message}"
        return got_any

    async def run(self) -> None:
        while True:
            await self._changed.wait()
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
