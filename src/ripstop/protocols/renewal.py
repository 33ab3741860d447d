"""Replacing a credentials file with a new key and certificate, well before it expires."""

import asyncio
import logging
import random
from datetime import UTC, datetime
from pathlib import Path

from ripstop import rpc
from ripstop.messages.trust_pb2 import RenewRequest
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import (
    CredentialsError,
    CredentialsFile,
    new_key,
    require_writable,
    write_credentials,
)
from ripstop.protocols.trust.protocol import RETRY, CredentialsProtocol

log = logging.getLogger(__name__)

_MIN_PAUSE, _MAX_PAUSE = 1.0, 600.0


async def renew(target: Target, file: CredentialsFile) -> None:
    """Raises CredentialsError or an RpcError, and then leaves the file as it is."""
    file.require_unexpired()
    require_writable(file.path)
    key = await asyncio.to_thread(new_key)
    async with rpc.get_proxy(
        CredentialsProtocol, list(target.addresses), retry=RETRY, **target.proxy_options
    ) as proxy:
        issued = await proxy.renew.aio(RenewRequest(public_key=key.public_der))
    await asyncio.to_thread(write_credentials, file.path, key.private_pem, issued, file.controllers)


class Renewer:
    def __init__(self, target: Target, path: Path) -> None:
        self._target = target
        self._path = path
        self.problem = ""

    async def run(self) -> None:
        while True:
            deadline = None
            try:
                file = CredentialsFile.read(self._path)
                if file.is_due:
                    deadline = file.expires
                    await renew(self._target, file)
                    file = CredentialsFile.read(self._path)
                    log.info("renewed the certificate, until %s", file.expires)
                deadline, self.problem = file.renew_after, ""
            except (CredentialsError, rpc.RpcError) as error:
                problem = f"cannot renew the certificate: {error}"
                if problem != self.problem:
                    log.warning("%s", problem)
                self.problem = problem
            await asyncio.sleep(_pause_before(deadline))


def _pause_before(deadline: datetime | None) -> float:
    """A random part of what is left, so that hosts which joined together do not call together."""
    left = (deadline - datetime.now(UTC)).total_seconds() if deadline else _MAX_PAUSE
    return max(_MIN_PAUSE, min(left / 4, _MAX_PAUSE) * random.uniform(0.5, 1))
