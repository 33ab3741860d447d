"""Joins the resources' separate watches into one stream that is safe to enforce.

Watches keep no order among themselves: a pod may arrive before the policy that was made to
confine it, or one policy's end before its replacement. So such changes are handed over only after
the API server has confirmed that nothing which governs is missing.
"""

import asyncio

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import PODS, RESOURCES
from ripstop.integrations.kubernetes.sink import Sink
from ripstop.integrations.kubernetes.tracker import Tracker, api_backoff

# What a check turns up may have predecessors of its own. But pods must not wait for ever on
# policies that never stand still.
_MAX_CHECKS = 3


class Follower:
    def __init__(self, api: Api, sink: Sink) -> None:
        self._sink = sink
        self._changed = asyncio.Event()
        self._trackers = [Tracker(api, each, sink, self._changed.set) for each in RESOURCES]
        self._pods = self._trackers[RESOURCES.index(PODS)]
        self._governing = [tracker for tracker in self._trackers if tracker.resource.governs]
        for resource in RESOURCES:
            sink.expect(resource.name, resource.kind)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for tracker in self._trackers:
                tasks.create_task(tracker.run())
            for tracker in self._trackers:
                await tracker.listed.wait()
            while True:
                self._changed.clear()
                await self._hand_over()
                await self._changed.wait()

    async def _hand_over(self) -> None:
        needs_check = self._pods.relabelled or any(each.has_changes for each in self._governing)
        # Pods that come during the check are not covered by it, and wait for the next.
        pods = self._pods.drain()
        if needs_check:
            await self._settle()
        for tracker in self._trackers:
            self._sink.take(
                tracker.resource.name, *(pods if tracker is self._pods else tracker.drain())
            )

    async def _settle(self) -> None:
        for _ in range(_MAX_CHECKS):
            before = [tracker.generation for tracker in self._governing]
            await asyncio.gather(*map(self._catch_up, self._governing))
            if before == [tracker.generation for tracker in self._governing]:
                return

    async def _catch_up(self, tracker: Tracker) -> None:
        backoff, subject = api_backoff(), f"check of {tracker.resource.name}"
        while True:
            try:
                await tracker.catch_up()
            except KubernetesError as error:
                self._sink.report(subject, str(error))
                await asyncio.sleep(backoff.next_pause())
            else:
                self._sink.report(subject, "")
                return
