"""Keeps a Kubernetes node a member of the cluster, with no join by hand."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

from ripstop import rpc
from ripstop.daemons.defaults import NODE_CREDENTIALS
from ripstop.daemons.errors import DaemonError
from ripstop.messages.trust_pb2 import CheckRequest
from ripstop.protocols.errors import NotYet, Refused
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import CredentialsError, CredentialsFile
from ripstop.protocols.trust.node_joining import AUTHORITY, CLUSTER_DNS, JoinFolder, join_node
from ripstop.protocols.trust.protocol import CredentialsProtocol
from ripstop.protocols.trust.tokens import pin_of
from ripstop.rpc.client.client import DEFAULT_CLIENT

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 120.0
_LOOK_SECONDS = 2.0
_ONCE = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)


class NodeJoin:
    """Its methods raise DaemonError."""

    def __init__(self, folder: Path, name: str, data: Path) -> None:
        self._folder = JoinFolder(folder)
        self._name = name
        self.credentials = data / NODE_CREDENTIALS
        self.controller, self.cluster_dns = self._published()
        self.problem = ""

    def join_if_new(self) -> None:
        """A node with credentials needs no controller to start, and enforces its saved rules."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._usable_credentials():
            try:
                asyncio.run(join_node(self._folder, self._name, self.credentials))
            except (CredentialsError, rpc.RpcError) as error:
                is_final = isinstance(error, CredentialsError | Refused)
                if (is_final and not isinstance(error, NotYet)) or time.monotonic() > deadline:
                    raise DaemonError(self._failure(error)) from error
                self._report(self._failure(error))
                time.sleep(random.uniform(0, _LOOK_SECONDS))
            else:
                self.problem = ""
                return

    async def keep(self, target: Target, is_connected: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._published() != (self.controller, self.cluster_dns):
                raise DaemonError("the controller's or the cluster DNS's address has changed")
            if is_connected():
                self.problem = ""
            else:
                await self.join_if_refused(target)

    async def join_if_refused(self, target: Target) -> None:
        """As after the store was lost, or the node was away until its certificate expired."""
        if not await self._is_refused(target):
            return
        try:
            await join_node(self._folder, self._name, self.credentials)
        except (CredentialsError, rpc.RpcError) as error:
            self._report(self._failure(error))
        else:
            log.info("joined again as %s", self._name)
            self.problem = ""
            DEFAULT_CLIENT.reconnect(target.tls)

    async def _is_refused(self, target: Target) -> bool:
        if not (file := self._usable_credentials()):
            return True
        try:
            async with rpc.get_proxy(
                CredentialsProtocol, list(target.addresses), retry=_ONCE, **target.proxy_options
            ) as proxy:
                await proxy.check.aio(CheckRequest())
        except rpc.AccessControlError:
            return True
        except rpc.RpcError:
            trusted = map(pin_of, file.pem.certificates[1:])
            return pin_of(self._read(AUTHORITY)) not in trusted
        return False

    def _usable_credentials(self) -> CredentialsFile | None:
        """Another node's may have come with the machine's image."""
        try:
            file = CredentialsFile.read(self.credentials)
            file.require_unexpired()
            Target.secured([self.controller], self.credentials)
        except CredentialsError:
            return None
        return file if file.name == self._name else None

    def _published(self) -> tuple[str, tuple[str, ...]]:
        try:
            servers = map(ip_address, self._read(CLUSTER_DNS).split())
            return self._folder.controller, tuple(map(str, servers))
        except ValueError as error:
            raise DaemonError(f"{self._folder.path / CLUSTER_DNS}: {error}") from None
        except CredentialsError as error:
            raise DaemonError(str(error)) from None

    def _read(self, name: str) -> str:
        try:
            return self._folder.read(name)
        except CredentialsError as error:
            raise DaemonError(str(error)) from None

    def _failure(self, error: Exception) -> str:
        return f"cannot join at {self.controller} as {self._name}: {error}"

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
