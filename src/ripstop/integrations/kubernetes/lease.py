"""Leader election by a Lease, so that one controller serves at a time."""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.namespace import Objects, version_of

log = logging.getLogger(__name__)

NAME = "ripstop-controller"
LEASE_SECONDS = 20
_RENEW_SECONDS = 4.0
_RETRY_SECONDS = 1.0


class LeaseLost(Exception):
    pass


class Lease:
    """It has expired once it was seen unchanged for its duration, so no two clocks need agree."""

    def __init__(self, leases: Objects) -> None:
        self._leases = leases
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._seen = "", 0.0
        self.problem = ""

    async def acquire(self) -> None:
        while True:
            try:
                if not (holder := await self._renew()):
                    self.problem = ""
                    return
                problem = f"standing by while the controller on {holder} serves"
            except KubernetesError as error:
                problem = str(error)
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            await asyncio.sleep(_RETRY_SECONDS)

    async def keep(self) -> None:
        """Without the API server a controller has no store either, so it need not stop."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(KubernetesError):
                if holder := await self._renew():
                    raise LeaseLost(f"the controller on {holder} has taken over")

    async def release(self) -> None:
        with suppress(KubernetesError, TimeoutError):
            async with asyncio.timeout(_RENEW_SECONDS):
                lease = await self._leases.get(NAME)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._leases.put(NAME, {"spec": {}}, version_of(lease))

    async def _renew(self) -> str:
        """The host of another holder, if there is one."""
        while True:
            lease = await self._leases.get(NAME)
            holder = str(lease["spec"].get("holderIdentity", "")) if lease else ""
            if self._seen[0] != version_of(lease):
                self._seen = version_of(lease), time.monotonic()
            has_expired = time.monotonic() > self._seen[1] + LEASE_SECONDS
            if holder not in ("", self._identity) and not has_expired:
                return holder.rpartition("_")[0] or holder
            spec = {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            }
            if await self._leases.put(NAME, {"spec": spec}, version_of(lease)):
                return ""
