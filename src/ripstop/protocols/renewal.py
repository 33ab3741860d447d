"""Replacing a credentials file with a new key and certificate, early or for a new CA."""

import asyncio
import logging
import os
import random
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from ripstop import rpc
from ripstop.messages.trust_pb2 import CheckRequest, RenewRequest
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import (
    CredentialsError,
    CredentialsFile,
    new_key,
    require_writable,
    write_credentials,
)
from ripstop.protocols.trust.protocol import RETRY, CredentialsProtocol
from ripstop.rpc.client.client import DEFAULT_CLIENT

log = logging.getLogger(__name__)

_MIN_PAUSE, _MAX_PAUSE = 1.0, 60.0
_CHECK_SECONDS = 2.0


async def renew_if_due(target: Target, path: Path) -> bool:
    """Also if the cluster's CAs have changed. Raises as `renew` does."""
    file = CredentialsFile.read(path)
    if not (file.is_due or await _check(target, file)):
        return False
    with ExitStack() as stack:
        await asyncio.to_thread(_lock_folder, stack, path)
        if CredentialsFile.read(path) == file:
            await renew(target, file)
    renewed = CredentialsFile.read(path)
    _reconnect_if_cas_differ(target, file, renewed)
    await _check(target, renewed)
    return True


def _reconnect_if_cas_differ(target: Target, old: CredentialsFile, new: CredentialsFile) -> None:
    """A connection that was opened under a CA ends with it."""
    if old.pem.certificates[1:] != new.pem.certificates[1:]:
        DEFAULT_CLIENT.reconnect(target.tls)


def _lock_folder(stack: ExitStack, path: Path) -> None:
    """Under a new CA only the last certificate that was issued counts, so renewals take turns."""
    # Where nothing can be locked, renewing matters more.
    with suppress(ImportError, OSError):
        import fcntl  # noqa: PLC0415

        folder = os.open(path.resolve().parent, os.O_RDONLY)
        stack.callback(os.close, folder)
        fcntl.flock(folder, fcntl.LOCK_EX)


async def renew(target: Target, file: CredentialsFile) -> None:
    """Raises CredentialsError or an RpcError, and then leaves the file as it is."""
    file.require_unexpired()
    require_writable(file.path)
    key = await asyncio.to_thread(new_key)
    async with _proxy(target, RETRY) as proxy:
        issued = await proxy.renew.aio(RenewRequest(public_key=key.public_der))
    await asyncio.to_thread(write_credentials, file.path, key.private_pem, issued, file.controllers)


async def _check(target: Target, file: CredentialsFile) -> bool:
    """Whether the cluster's CAs have changed. If nobody answers, the next check will tell."""
    if not file.expires:  # Ripstop did not issue it.
        return False
    request = CheckRequest(authorities=file.pem.certificates[1:])
    retry = rpc.RetryPolicy(attempts=len(target.addresses), attempt_timeout=_CHECK_SECONDS)
    try:
        async with _proxy(target, retry) as proxy:
            return (await proxy.check.aio(request)).is_due
    except rpc.RpcError:
        return False


def _proxy(target: Target, retry: rpc.RetryPolicy) -> CredentialsProtocol:
    addresses = list(target.addresses)
    return rpc.get_proxy(CredentialsProtocol, addresses, retry=retry, **target.proxy_options)


class Renewer:
    def __init__(self, target: Target, path: Path) -> None:
        self._target = target
        self._path = path
        self.problem = ""

    async def run(self) -> None:
        in_use: CredentialsFile | None = None
        while True:
            deadline = None
            try:
                file = CredentialsFile.read(self._path)
                # Another process may have renewed it.
                _reconnect_if_cas_differ(self._target, in_use or file, file)
                deadline = file.expires
                if await renew_if_due(self._target, self._path):
                    file = CredentialsFile.read(self._path)
                    log.info("renewed the certificate, until %s", file.expires)
                in_use, deadline, self.problem = file, file.renew_after, ""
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
