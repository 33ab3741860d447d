"""Both sides of a SASL handshake, joined in memory."""

from typing import NamedTuple

from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.caller import Caller, Peer
from ripstop.rpc.transport.handshake import Wrapper
from ripstop.rpc.transport.headers_pb2 import ConnectionContext, SaslMessage

ADDRESS = Address("localhost", 8020)


class Connected(NamedTuple):
    caller: Caller
    client: Wrapper | None
    server: Wrapper | None


def connect(credentials, security, *, protocol="a.B", source="127.0.0.1", tamper=None):
    """`tamper` may change each message on its way, in either direction."""
    client = credentials.handshake(ADDRESS, protocol)
    server = security.handshake(Peer(source, 40000), sasl=not client.complete)
    message = None if client.complete else SaslMessage(state=SaslMessage.NEGOTIATE)
    receiver, other = server, client
    while message is not None:
        if tamper:
            tamper(message)
        message = receiver.step(SaslMessage.FromString(message.SerializeToString()))
        receiver, other = other, receiver
    assert client.complete
    assert server.complete
    caller = server.identify(ConnectionContext(user_info=client.user, protocol=protocol))
    security.authorize(caller, protocol)
    return Connected(caller, client.wrapper, server.wrapper)


def check_wrappers(client, server, *, private):
    """Both ways carry data of any size, within the announced token size and hidden if private."""
    for sender, receiver in (client, server), (server, client):
        for size in (*range(1, 18), sender.max_size):
            data = (b"secret" * size)[:size]
            token = sender.wrap(data)
            assert len(token) <= 65536
            assert receiver.unwrap(token) == data
        assert (b"secretsecret" not in token) == private
