"""The host's side of joining: find the pinned CA, and only then show the token's secret."""

import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path

from ripstop import rpc
from ripstop.messages import trust_pb2 as pb
from ripstop.protocols.trust import tls
from ripstop.protocols.trust.files import (
    CredentialsError,
    new_key,
    require_writable,
    write_credentials,
)
from ripstop.protocols.trust.identity import CONTROLLER_NAME
from ripstop.protocols.trust.protocol import RETRY, JoinProtocol
from ripstop.protocols.trust.tokens import JoinToken, certificate_bytes, pin_of


def join(
    controllers: Sequence[str],
    token: JoinToken,
    name: str,
    path: Path,
    labels: Mapping[str, str],
    addresses: Sequence[str],
) -> None:
    """Writes the host's credentials to `path`. Raises CredentialsError or an RpcError."""
    require_writable(path)
    authority, key = _pinned_authority(controllers, token), new_key()
    request = pb.JoinRequest(
        token_id=token.id,
        token_secret=token.secret,
        name=name,
        public_key=key.public_der,
        labels=labels,
        addresses=addresses,
    )
    with _proxy(controllers, token, tls.trusting([authority])) as proxy:
        issued = proxy.join(request)
    write_credentials(path, key.private_pem, issued, controllers)


def _pinned_authority(controllers: Sequence[str], token: JoinToken) -> str:
    with _proxy(controllers, token, tls.unverified()) as proxy:
        offered = proxy.authority(pb.AuthorityRequest()).certificate
        if pin_of(offered) != token.pin:
            raise CredentialsError(
                f"{rpc.current_address(proxy)} does not have the CA that the token names, so the "
                "token's secret was not sent; check the address, and copy the whole line again"
            )
    # Written out anew, so that nothing but the bytes that were hashed is trusted.
    return ssl.DER_cert_to_PEM_cert(certificate_bytes(offered))


def _proxy(controllers: Sequence[str], token: JoinToken, context: ssl.SSLContext) -> JoinProtocol:
    return rpc.get_proxy(
        JoinProtocol,
        list(controllers),
        credentials=rpc.SimpleUser(token.id),
        tls=context,
        server_name=CONTROLLER_NAME,
        retry=RETRY,
    )
