"""Answers a workload's query from the cluster's zone, or forwards it upstream."""

import dns.rcode

from ripstop.agent.names.resolver.agent_connection import AgentConnection, Client
from ripstop.agent.names.resolver.messages import Question, authoritative_answer, failure
from ripstop.agent.names.resolver.quota import Quota
from ripstop.agent.names.resolver.upstream import Upstream


class Service:
    def __init__(self, agent: AgentConnection) -> None:
        self._agent = agent
        self._upstream = Upstream()
        self._forwarding = Quota(each=64, total=512)

    def client(self, address: str) -> Client | None:
        """None for anybody who may not ask."""
        self._agent.catch_up()
        return self._agent.clients.get(address)

    async def answer(self, address: str, query: bytes, *, is_stream: bool) -> bytes | None:
        if not (client := self.client(address)):
            return None
        if not (question := Question.of(query)):
            return failure(query, None, dns.rcode.FORMERR)
        if (found := self._agent.zone.find(question.name, client.namespace)) is not None:
            answer = authoritative_answer(query, found, is_stream=is_stream)
            return answer or failure(query, question, dns.rcode.FORMERR)
        if client.allowed and not self._agent.allowed_names(question.name, client.allowed):
            # Not REFUSED, at which some clients give up before the rest of their search list.
            return failure(query, question, dns.rcode.NXDOMAIN)
        answer = None
        with self._forwarding.slot(address) as has_room:
            if has_room:
                servers = self._agent.upstream
                answer = await self._upstream.ask(servers, query, question, is_stream=is_stream)
            if answer and not await self._agent.learn(question, answer):
                answer = None
        return answer or failure(query, question, dns.rcode.SERVFAIL)
