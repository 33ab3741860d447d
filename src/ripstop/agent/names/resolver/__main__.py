"""Started by the agent, with its channel and the sockets to serve. Ends when the channel does."""

import asyncio
import codecs
import gc
import logging
import os
import socket
import sys
from contextlib import suppress

import dns.rdata

from ripstop.agent.names.resolver.agent_connection import AgentConnection
from ripstop.agent.names.resolver.listeners import DatagramListener, StreamListener
from ripstop.agent.names.resolver.service import Service
from ripstop.agent.names.resolver.snooper import Snooper

_NOBODY = 65534


def _give_up_root() -> None:
    # Python's own files may be unreadable afterwards.
    dns.rdata.load_all_types()  # type: ignore[no-untyped-call]
    codecs.lookup("idna")
    with suppress(OSError):  # A user namespace may have no other user.
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)


async def _serve(channel: socket.socket, *sockets: socket.socket) -> None:
    agent = AgentConnection(channel)
    service = Service(agent)
    servers = [
        Snooper(each, agent)
        if each.family == socket.AF_NETLINK
        else (StreamListener if each.type == socket.SOCK_STREAM else DatagramListener)(
            each, service
        )
        for each in sockets
    ]
    _give_up_root()
    gc.freeze()  # Or now and then an answer waits for a collection of all that was imported.
    await agent.configured
    for server in servers:
        await server.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(format="resolver: %(message)s")
    asyncio.run(_serve(*(socket.socket(fileno=int(number)) for number in sys.argv[1:])))
