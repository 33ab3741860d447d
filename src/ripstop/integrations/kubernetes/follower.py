"""Joins the resources' separate watches into one stream that is safe to enforce.

Watches keep no order among themselves: a pod may arrive before the policy that was made to
confine it, or one policy's end before its replacement. So such changes are handed over only after
the API server has confirmed that no policy or namespace is missing.
"""

import asyncio
from itertools import cycle

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.cluster_cidr import cluster_cidr
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.reflector import Reflector, Sink, api_backoff
from ripstop.integrations.kubernetes.resources import PODS, RESOURCES

# What a check turns up may have predecessors of its own. But pods must not wait for ever on
# policies that never stand still.
_MAX_CHECKS = 3
CIDR_SECONDS = 5.0
_ROUNDS_BETWEEN_NODE_LISTS = 12


class Follower:
    def __init__(self, api: Api, sink: Sink) -> None:
        self._api = api
        self._sink = sink
        self._changed = asyncio.Event()
        self._reflectors = [Reflector(api, each, sink, self._changed.set) for each in RESOURCES]
        self._pods = self._reflectors[RESOURCES.index(PODS)]
        self._gating = [
            reflector for reflector in self._reflectors if reflector.resource.gates_pods
        ]
        for resource in RESOURCES:
            sink.expect(resource.name, resource.kind)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_cluster_cidr())
            for reflector in self._reflectors:
                tasks.create_task(reflector.run())
            for reflector in self._reflectors:
                await reflector.listed.wait()
            while True:
                self._changed.clear()
                await self._flush()
                await self._changed.wait()

    async def _follow_cluster_cidr(self) -> None:
        """Once there is a pool, to get no answer is no trouble."""
        is_known = False
        for number in cycle(range(_ROUNDS_BETWEEN_NODE_LISTS)):
            trouble = ""
            is_due = number == 0 and self._sink.pool_may_grow()
            if is_due or self._sink.lacks_pool() or not is_known:
                try:
                    self._sink.set_cluster_cidr(*await cluster_cidr(self._api))
                    is_known = True
                except KubernetesError as error:
                    trouble = str(error) if self._sink.lacks_pool() else ""
            self._sink.report("cluster CIDR", trouble)
            await asyncio.sleep(CIDR_SECONDS)

    async def _flush(self) -> None:
        needs_check = self._pods.relabelled or any(each.has_changes for each in self._gating)
        # Pods that come during the check are not covered by it, and wait for the next.
        pods = self._pods.drain()
        if needs_check:
            await self._settle()
        for reflector in self._reflectors:
            self._sink.take(
                reflector.resource.name, *(pods if reflector is self._pods else reflector.drain())
            )

    async def _settle(self) -> None:
        for _ in range(_MAX_CHECKS):
            before = [reflector.generation for reflector in self._gating]
            await asyncio.gather(*map(self._catch_up, self._gating))
            if before == [reflector.generation for reflector in self._gating]:
                return

    async def _catch_up(self, reflector: Reflector) -> None:
        backoff, subject = api_backoff(), f"check of {reflector.resource.name}"
        while True:
            try:
                await reflector.catch_up()
            except KubernetesError as error:
                self._sink.report(subject, str(error))
                await asyncio.sleep(backoff.next_pause())
            else:
                self._sink.report(subject, "")
                return
