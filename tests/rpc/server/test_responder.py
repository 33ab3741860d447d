"""Responses that several threads add while one of them writes."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop.rpc.server.responder import Responder
from tests.support.rpc_demo import TIMEOUT, read_to_end


@pytest.mark.parametrize("ending", ["flush", "close"])
def test_a_response_is_held_during_a_write_and_follows_it(ending):
    def seal(data):
        writing.set()
        go_on.wait(2 * TIMEOUT)
        return b"[%b]" % data

    writing, go_on = threading.Event(), threading.Event()
    ours, theirs = socket.socketpair()
    with ours, theirs, asyncio.Runner() as runner, ThreadPoolExecutor(2) as pool:
        responder = Responder(ours, seal, runner.get_loop(), 1000, None, None)
        responder.received = 3
        try:
            responder.respond(b"a", hold=True)
            first = pool.submit(responder.flush)
            assert writing.wait(TIMEOUT)
            pool.submit(responder.respond, b"b", hold=True).result(TIMEOUT)
            pool.submit(responder.respond, b"c", hold=True).result(TIMEOUT)
            last = pool.submit(
                responder.flush if ending == "flush" else lambda: responder.close(b"")
            )
        finally:
            go_on.set()
        first.result(TIMEOUT)
        last.result(TIMEOUT)
        assert not responder.busy
        ours.shutdown(socket.SHUT_WR)
        assert read_to_end(theirs) == b"[a][bc]"


def test_the_last_response_keeps_a_stopping_server_waiting_until_it_is_written():
    def seal(data):
        busy.append(responder.busy)
        return data

    busy = []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        responder = Responder(ours, seal, None, 1000, None, None)
        responder.received = 1
        responder.respond(b"a")
        assert busy == [True]
        assert not responder.busy
