"""A Kubernetes node's side of joining, from the files that its kubelet mounts in the agent's pod.

The CA comes from the API server by way of the kubelet, so the token goes only to a true controller.
"""

import asyncio
import ssl
from dataclasses import dataclass
from pathlib import Path

from ripstop import rpc
from ripstop.messages.trust_pb2 import NodeJoinRequest
from ripstop.protocols.trust import tls
from ripstop.protocols.trust.files import (
    CredentialsError,
    new_key,
    require_writable,
    write_credentials,
)
from ripstop.protocols.trust.identity import CONTROLLER_NAME
from ripstop.protocols.trust.protocol import RETRY, NodeJoinProtocol

TOKEN, AUTHORITY, CONTROLLER, CLUSTER_DNS = "token", "ca.crt", "controller", "cluster-dns"


@dataclass(frozen=True)
class JoinFolder:
    """The kubelet renews its files, so each is read when it is needed. Raises CredentialsError."""

    path: Path

    def read(self, name: str) -> str:
        try:
            return (self.path / name).read_text(errors="replace").strip()
        except OSError as error:
            raise CredentialsError(
                f"cannot read {self.path / name}: {error.strerror}; mount the volume that "
                "ripstop.yaml gives the agent"
            ) from None

    @property
    def controller(self) -> str:
        try:
            return str(rpc.Address.parse(self.read(CONTROLLER)))
        except ValueError as error:
            raise CredentialsError(f"{self.path / CONTROLLER}: {error}") from None

    def trust(self) -> ssl.SSLContext:
        try:
            return tls.trusting([self.read(AUTHORITY)])
        except (ssl.SSLError, ValueError, TypeError):
            raise CredentialsError(f"{self.path / AUTHORITY} holds no certificate") from None


async def join_node(folder: JoinFolder, name: str, path: Path) -> None:
    """Writes the node's credentials to `path`. Raises CredentialsError or an RpcError."""
    require_writable(path)
    controllers, key = [folder.controller], await asyncio.to_thread(new_key)
    request = NodeJoinRequest(token=folder.read(TOKEN), name=name, public_key=key.public_der)
    async with rpc.get_proxy(
        NodeJoinProtocol, controllers, tls=folder.trust(), server_name=CONTROLLER_NAME, retry=RETRY
    ) as proxy:
        issued = await proxy.join.aio(request)
    await asyncio.to_thread(write_credentials, path, key.private_pem, issued, controllers)
