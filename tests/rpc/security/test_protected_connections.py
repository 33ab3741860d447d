"""Integrity and privacy on whole connections."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop import rpc
from ripstop.rpc.security import ServerSecurity, TokenAuth
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.server_session import CloseConnection
from tests.rpc.fuzz.targets import ISSUER, TOKEN, open_pair, requests, responses
from tests.support.peer_protocols import Calc, serve

each_wrapping = pytest.mark.parametrize("protection", ["integrity", "privacy"])


@each_wrapping
def test_calls_in_flight_keep_their_tokens_in_order(protection):
    texts = [str(number) * (50_000 if number % 25 == 0 else 5) for number in range(200)]

    async def on_a_loop():
        return await asyncio.gather(*map(calc.echo_text.aio, texts))

    with (
        serve(ServerSecurity(tokens=ISSUER, protection=protection)) as server,
        rpc.get_proxy(Calc, server.address, credentials=TokenAuth(TOKEN)) as calc,
        ThreadPoolExecutor(8) as pool,
    ):
        blocking = pool.map(calc.echo_text, texts)
        futures = [calc.echo_text.future(text) for text in texts]
        assert asyncio.run(on_a_loop()) == texts
        assert list(blocking) == [future.result() for future in futures] == texts


@each_wrapping
def test_a_call_that_is_not_wrapped_is_refused(protection):
    _, server, _, _ = open_pair(TokenAuth(TOKEN, protection=protection))
    with pytest.raises(CloseConnection, match="not wrapped"):
        server.receive(requests())


@each_wrapping
@pytest.mark.parametrize(
    "forged",
    [responses(), headers.error_response(None, rpc.RetriableError("again"), fatal=True)],
    ids=["reply", "fatal"],
)
def test_an_answer_that_is_not_wrapped_is_not_believed(protection, forged):
    client, _, _, _ = open_pair(TokenAuth(TOKEN, protection=protection))
    with pytest.raises(rpc.ProtocolError):
        client.receive(forged)
