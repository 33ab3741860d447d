"""Keeps a controller's manifests the same as some files, for `ripstop up`."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ripstop.controller.catalog import APPLIED
from ripstop.controller.controller import Controller
from ripstop.controller.store import Unavailable
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.pods_only import pods_only_warning
from ripstop.manifests import Document, ManifestError, load
from ripstop.manifests.files import version_of_files
from ripstop.messages.admin_pb2 import ApplyRequest
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.policies import Direction
from ripstop.protocols.errors import Refused, TrialOpen

log = logging.getLogger(__name__)

_CALLER = "ripstop up"
_LOOK_SECONDS = 0.5


class FileFollower:
    """`endpoint` gives the HostEndpoint to add while the files have none for this host."""

    def __init__(
        self,
        controller: Controller,
        paths: Sequence[Path],
        host: str,
        endpoint: Callable[[], Document | None],
    ) -> None:
        self._controller = controller
        self._paths = paths
        self._host = host
        self._endpoint = endpoint
        self._judged: object = None
        self._problem = self._warning = ""

    def notice(self) -> str:
        if self._problem:
            return f"keeping the last good policy: {self._problem.splitlines()[0]}"
        return self._warning

    async def start(self) -> None:
        """Broken files stop only the very first start. After a reboot the host must be guarded."""
        has_run = any(r.entry.caller == _CALLER for r in self._controller.history.latest(0))
        if not has_run and self._controller.catalog.owned_by(APPLIED):
            raise DaemonError(
                "the store holds manifests that `ripstop up` did not put there, and would delete; "
                "choose another --data, or use `ripstop apply -f`"
            )
        while not await self._take(await asyncio.to_thread(self._look), is_first=not has_run):
            if has_run:
                return
            await asyncio.sleep(_LOOK_SECONDS)

    async def run(self) -> None:
        """An editor or a checkout writes in steps, so files are taken only once they are still."""
        before = None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            seen = await asyncio.to_thread(self._look)
            if seen == before != self._judged:
                await self._take(seen)
            before = seen

    def _look(self) -> object:
        return version_of_files(self._paths), self._endpoint()

    async def _take(self, seen: object, *, is_first: bool = False) -> bool:
        """False if it has to be tried again."""
        try:
            documents = await asyncio.to_thread(self._read)
            if await asyncio.to_thread(self._look) != seen:
                return False
            request = ApplyRequest(documents=[each.to_json() for each in documents], prune=True)
            response = await self._controller.rollout.apply(_CALLER, request)
        except (TrialOpen, Unavailable) as error:
            self._complain(str(error))
            return False
        except (ManifestError, Refused) as error:
            if is_first:
                raise DaemonError("\n".join(map(printable, str(error).splitlines()))) from None
            self._complain(str(error))
        else:
            self._problem = ""
            log.info(
                "took the files: revision %d, %d changed", response.revision, len(response.changes)
            )
            await asyncio.to_thread(self._describe, documents)
        self._judged = seen
        return True

    def _read(self) -> list[Document]:
        documents = load(*self._paths).documents
        if not documents:
            names = ", ".join(map(str, self._paths))
            raise Refused(f"no manifests in {names}; to stop filtering, see `ripstop cleanup`")
        if not any(each.node == self._host for each in _host_endpoints(documents)):
            documents += filter(None, [self._endpoint()])
        return documents

    def _complain(self, problem: str) -> None:
        if problem != self._problem:
            for line in problem.splitlines():
                log.error("%s", printable(line))
            log.error("the files were not taken; the last good policy stays in force")
        self._problem = problem

    def _describe(self, documents: Sequence[Document]) -> None:
        """Files that protect nothing must not pass for files that do."""
        cluster = Cluster(each.object for each in documents)
        self._warning = pods_only_warning(documents)
        if self._warning:
            log.warning("%s", printable(self._warning))
        endpoints = list(_host_endpoints(documents))
        for entity in cluster.entities:
            own = entity.endpoint
            if not isinstance(own, HostEndpoint) or own.node != self._host:
                continue
            counts = [
                sum(len(policies) for _, policies in cluster.tiers_for(entity, direction))
                for direction in (Direction.INGRESS, Direction.EGRESS)
            ]
            log.info("%s: selected by %d ingress and %d egress policies", own.key, *counts)
            if own.profiles and not any(counts):
                labels = ", ".join(f"{key}={value}" for key, value in entity.labels.items())
                self._warning = f"no policy selects this host, whose labels are: {labels}"
                if others := sorted({each.node for each in endpoints} - {self._host}):
                    self._warning += f"; if it is {others[0]}, give --name {others[0]}"
                log.warning("%s", self._warning)


def _host_endpoints(documents: Sequence[Document]) -> Iterator[HostEndpoint]:
    return (each.object for each in documents if isinstance(each.object, HostEndpoint))
