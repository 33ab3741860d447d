"""Started by the agent, with its channel and the sockets to serve. It may outlive the agent."""

import asyncio
import codecs
import gc
import logging
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import dns.rdata

from ripstop.agent.names.resolver.agent_connection import AgentConnection
from ripstop.agent.names.resolver.listeners import DatagramListener, StreamListener
from ripstop.agent.names.resolver.service import Service
from ripstop.agent.names.resolver.snooper import Snooper
from ripstop.agent.names.sockets import hand_over

_NOBODY = 65534
_FINISHING_SECONDS = 5.0


def _give_up_root() -> None:
    # Python's own files may be unreadable afterwards.
    dns.rdata.load_all_types()  # type: ignore[no-untyped-call]
    codecs.lookup("idna")
    with suppress(OSError):  # A user namespace may have no other user.
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)


def _let_go_of_output() -> None:
    """Whoever reads the agent's output through a pipe must not wait for this process."""
    with Path(os.devnull).open("wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())


async def _serve(channel: socket.socket, *sockets: socket.socket) -> None:
    agent, agent_uid = AgentConnection(channel), os.geteuid()
    service = Service(agent)
    snoopers = [Snooper(each, agent) for each in sockets if each.family == socket.AF_NETLINK]
    handover = next((each for each in sockets if each.family == socket.AF_UNIX), None)
    bound = [each for each in sockets if each.family in (socket.AF_INET, socket.AF_INET6)]
    listeners = [
        (StreamListener if each.type == socket.SOCK_STREAM else DatagramListener)(each, service)
        for each in bound
    ]
    _give_up_root()
    gc.freeze()  # Or now and then an answer waits for a collection of all that was imported.
    ended: asyncio.Future[Any] = asyncio.create_task(agent.ended.wait())
    await asyncio.wait([agent.configured, ended], return_when=asyncio.FIRST_COMPLETED)
    if not agent.configured.done():
        return
    for server in (*snoopers, *listeners):
        await server.start()
    agent.send("ready")
    await ended
    for snooper in snoopers:
        snooper.stop()
    if handover and not agent.is_retired:
        _let_go_of_output()
        with suppress(OSError):
            agent.connect(await hand_over(handover, [*bound, handover], agent_uid))
            agent.send("ready")
            await agent.ended.wait()
    for listener in listeners:
        listener.stop()
    if agent.is_retired and (answering := asyncio.all_tasks() - {asyncio.current_task()}):
        await asyncio.wait(answering, timeout=_FINISHING_SECONDS)


if __name__ == "__main__":
    logging.basicConfig(format="resolver: %(message)s")
    asyncio.run(_serve(*(socket.socket(fileno=int(number)) for number in sys.argv[1:])))
