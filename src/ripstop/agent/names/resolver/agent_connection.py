"""The resolver's end of the channel: it takes settings from the agent, and reports addresses."""

import asyncio
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from ripstop.agent.names.channel import Channel
from ripstop.agent.names.domains import Domains
from ripstop.agent.names.resolver.cname_cache import CnameCache
from ripstop.agent.names.resolver.messages import Question, resolution_in
from ripstop.agent.names.resolver.zone import WorkloadZone

_TIMEOUT = 3.0
"""Seconds. Then the lookup fails, which a client takes better than an address that is closed."""
_TIMEOUT_WITHOUT_AGENT = 10.0
_MAX_REQUESTS = 4096


class Client(NamedTuple):
    namespace: str
    allowed: Domains | None
    """In strict mode, all that it may look up besides workloads."""


class AgentConnection:
    def __init__(self, connected: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._channel: Channel | None = None
        self._requests: deque[tuple[tuple[object, ...], asyncio.Future[bool]]] = deque()
        self._cnames = CnameCache()
        self.configured: asyncio.Future[None] = self._loop.create_future()
        self.zone = WorkloadZone()
        self.clients: dict[str, Client] = {}
        self.upstream: Sequence[str] = ()
        self.domains = Domains()
        self.reports_all = False
        """The flow log wants the names that no rule allows too."""
        self.is_retired = False
        self.ended = asyncio.Event()
        """The agent has gone, or has no more use for this resolver."""
        self.connect(connected)

    def connect(self, connected: socket.socket) -> None:
        """A new agent is asked what the one before it did not answer."""
        self._channel = Channel(connected)
        self.ended.clear()
        self._loop.add_reader(connected, self.catch_up)
        for request, _ in self._requests:
            self.send(*request)

    def catch_up(self) -> None:
        """Before each question, since a workload may ask the moment that it is attached."""
        if not (channel := self._channel):
            return
        try:
            for message in channel.receive(everything=True):
                self._take(message)
        except ConnectionError:
            self._loop.remove_reader(channel.socket)
            self._loop.remove_writer(channel.socket)
            channel.socket.close()
            self._channel = None
            self.ended.set()

    def _take(self, message: list[Any]) -> None:
        match message:
            case ["opened", is_open]:
                if not (request := self._requests.popleft()[1]).done():
                    request.set_result(is_open)
            case ["report all", wanted]:
                self.reports_all = wanted
            case ["retire"]:
                self.is_retired = True
                self.ended.set()
            case ["names", is_whole, added, removed]:
                if is_whole:
                    self.zone = WorkloadZone()
                self.zone.change(added, removed)
            case ["configure", upstream, domains, clients]:
                self.upstream, self.domains = upstream, Domains(domains)
                self.clients = {
                    address: Client(namespace, None if allowed is None else Domains(allowed))
                    for addresses, namespace, allowed in clients
                    for address in addresses
                }
                if not self.configured.done():
                    self.configured.set_result(None)

    def allowed_names(self, name: str, domains: Domains | None = None) -> list[str]:
        """Of this name and those whose CNAMEs lead to it, the ones that match a domain."""
        names = name, *self._cnames.leading_to(name)
        return list(filter((domains or self.domains).matching, names))

    async def learn(self, question: Question, answer: bytes) -> bool:
        """Opens whatever the rules allow of this trusted answer, and says whether it could."""
        if not (names := self.allowed_names(question.name)):
            self.report(question.name, answer)
            return True
        found = resolution_in(answer)
        if found.target:
            self._cnames.add(names, found.target, found.alias_ttl)
        return not found.addresses or await self._open(names, found.addresses, found.ttl)

    def report(self, name: str, answer: bytes) -> None:
        """For the flow log. Nothing waits for the agent, and room is left for answers that must."""
        is_wanted = name and self.reports_all and len(self._requests) < _MAX_REQUESTS // 2
        if is_wanted and (found := resolution_in(answer)).addresses:
            request = "seen", [name], found.addresses, found.ttl
            self._requests.append((request, self._loop.create_future()))
            self.send(*request)

    async def _open(self, names: list[str], addresses: Sequence[str], ttl: int) -> bool:
        if len(self._requests) >= _MAX_REQUESTS:
            return False
        opened: asyncio.Future[bool] = self._loop.create_future()
        self._requests.append(((names, addresses, ttl), opened))
        self.send(names, addresses, ttl)
        try:
            async with asyncio.timeout(_TIMEOUT if self._channel else _TIMEOUT_WITHOUT_AGENT):
                return await opened
        except TimeoutError:
            return False

    def send(self, *message: object) -> None:
        if self._channel:
            self._channel.send(*message)
            if not self._channel.flush():
                self._loop.add_writer(self._channel.socket, self._flush, self._channel)

    def _flush(self, channel: Channel) -> None:
        if channel.flush():
            self._loop.remove_writer(channel.socket)
