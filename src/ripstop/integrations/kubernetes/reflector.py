"""One resource's objects, kept up to date by a list and then a watch, as in client-go."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from http import HTTPStatus
from ipaddress import IPv4Network
from typing import NamedTuple, Protocol

from ripstop.integrations.kubernetes import dropped_domains
from ripstop.integrations.kubernetes.api import Api, Event
from ripstop.integrations.kubernetes.conversion import GONE, Converted, convert
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import PODS, Json, Resource
from ripstop.integrations.kubernetes.trimming import trim, with_uid
from ripstop.manifests import Document
from ripstop.plumbing.backoff import Backoff
from ripstop.policy.base import Key

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.2
_MAX_PAUSE_SECONDS = 10.0


def api_backoff() -> Backoff:
    return Backoff(_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)


class _Cached(NamedTuple):
    version: str
    content: bytes
    metadata: bytes


_Found = dict[Key, tuple[_Cached, Converted | None]]
"""None in place of the conversion if the content has not changed."""


class Sink(Protocol):
    """The controller, which stores the objects.

    A source is one resource, by name. A position is a resourceVersion of that source.
    """

    def expect(self, source: str, kind: str) -> None:
        """Called first, for each source in order of precedence."""

    def take(
        self, source: str, position: int, changes: Mapping[Key, tuple[Document | None, str]]
    ) -> None:
        """Each change is what to enforce, if anything, and what is wrong, if anything.

        A source's first call gives all its objects. Calls with no `await` between them take
        effect together.
        """

    def position(self, source: str) -> int:
        """The newest position that any controller has stored."""

    def distrust(self, source: str, position: int) -> None:
        """That stored position belongs to a history that the API server no longer has."""

    def report(self, source: str, trouble: str) -> None:
        """Why the source cannot be followed just now; empty once it can."""

    def annotations(self, key: Key) -> Mapping[str, str]:
        """Those of the stored copy, if there is one. Called from any thread."""

    def lacks_pool(self) -> bool:
        """Whether the default pool is yet to be made."""

    def set_cluster_cidr(self, cidr: IPv4Network | None, is_whole: bool) -> None:
        """The range for pods, or the part of it that the nodes have."""

    def pool_may_grow(self) -> bool:
        """Whether the default pool follows the nodes' ranges."""


class Reflector:
    def __init__(
        self, api: Api, resource: Resource, sink: Sink, on_change: Callable[[], None]
    ) -> None:
        self._api = api
        self.resource = resource
        self._sink = sink
        self._on_change = on_change
        self._seen: dict[Key, _Cached] = {}
        self._changes: dict[Key, Converted] = {}
        self._defined = True
        self._drops_domains = False
        self._position = 0
        self.listed = asyncio.Event()
        self.generation = 0
        """Rises with every change."""
        self.relabelled = False
        """Among the changes is an object that is new, or has new labels."""

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def drain(self) -> tuple[int, dict[Key, Converted]]:
        """The position, and what changed on the way to it since the last call."""
        changes, self._changes, self.relabelled = self._changes, {}, False
        return self._position, changes

    async def run(self) -> None:
        backoff = api_backoff()
        while True:
            try:
                await self._list()
                self._sink.report(self.resource.name, "")
                await self._follow(backoff)
            except KubernetesError as error:
                if error.status != HTTPStatus.GONE:
                    self._sink.report(self.resource.name, str(error))
            await asyncio.sleep(backoff.next_pause())

    async def _follow(self, backoff: Backoff) -> None:
        """Returns when it is time to list again."""
        while self._defined:
            await self._watch(backoff)
            # A watch reads by the definition that it began under, and ends soon after that changes.
            if self.resource.kind in dropped_domains.KINDS:
                return
        await self._await_definition(backoff)

    async def _definition_drops_domains(self) -> bool:
        if self.resource.kind not in dropped_domains.KINDS:
            return False
        definition = await self._api.whole_definition(self.resource)
        version = self.resource.api_version.rpartition("/")[2]
        return bool(definition and dropped_domains.drops_domains(definition, version))

    async def catch_up(self) -> None:
        """Afterwards it knows every change made before the call, however late its watch is."""
        if self.has_changes and await self._definition_drops_domains() != self._drops_domains:
            await self._list()
        before = self._position
        try:
            position, versions = await self._versions()
        except KubernetesError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise
            position, versions = 0, None
        if before <= position <= self._position:
            return
        if position > before and versions == {k: seen.version for k, seen in self._seen.items()}:
            self._position = position
        else:
            await self._list()

    async def _versions(self) -> tuple[int, dict[Key, str] | None]:
        if not self._defined:
            definition = await self._api.definition(self.resource)
            return definition.position, None if definition.items else {}
        versions = {}
        async for page in self._api.metadata_pages(self.resource):
            for item in page.items:
                versions[self.resource.key_of(item)] = item["metadata"]["resourceVersion"]
        return page.position, versions

    async def _list(self) -> None:
        """Nothing changes unless the last page arrives."""
        drops_domains = await self._definition_drops_domains()
        if drops_domains and not self._drops_domains:
            log.warning("the definition of %s drops `domains`", self.resource.name)
        self._drops_domains = drops_domains
        stored = self._sink.position(self.resource.name)
        before, known = self._position, dict(self._seen)
        found: _Found = {}
        async for page in self._api.pages(self.resource):
            if page.items:
                found |= await asyncio.to_thread(self._convert_changed, page.items, known)
        if page.position < max(stored, before):
            log.warning("Kubernetes' %s went back in time, as after a restore", self.resource.name)
            self._sink.distrust(self.resource.name, stored)
        elif page.position < self._position:
            return
        if any(not new and self._differs(key, seen) for key, (seen, new) in found.items()):
            # The watch moved it meanwhile, and the list has it as it was before.
            await self._list()
            return
        self._position, self._defined = page.position, page.defined
        self._record(found, gone=self._seen.keys() - found)
        self.listed.set()

    async def _watch(self, backoff: Backoff) -> None:
        async with aclosing(self._api.watch(self.resource, self._position)) as events:
            async for event in events:
                backoff.reset()
                # A list may have overtaken the watch.
                if event.position > self._position:
                    self._take(event)
        await asyncio.sleep(backoff.next_pause())

    async def _await_definition(self, backoff: Backoff) -> None:
        async with aclosing(self._api.watch_definition(self.resource, self._position)) as events:
            async for event in events:
                backoff.reset()
                if event.type != "BOOKMARK" or self._defined:
                    return

    def _take(self, event: Event) -> None:
        self._position = event.position
        if event.type == "DELETED":
            self._record({}, gone=[self.resource.key_of(event.item)])
        elif event.type != "BOOKMARK":
            self._record(self._convert_changed([event.item], self._seen), gone=())

    def _convert_changed(self, items: list[Json], known: dict[Key, _Cached]) -> _Found:
        found: _Found = {}
        for item in items:
            key, body = self.resource.key_of(item), trim(self.resource, item)
            if self.resource is PODS:
                body = with_uid(body, item)
            elif key.kind in dropped_domains.KINDS:
                stored = self._sink.annotations(key)
                body = dropped_domains.check(body, item, stored, self._drops_domains)
            version = item["metadata"]["resourceVersion"]
            seen = _Cached(version, _digest(body), _digest(body["metadata"]))
            is_same = key in known and known[key].content == seen.content
            found[key] = seen, None if is_same else convert(key.kind, body)
        return found

    def _differs(self, key: Key, seen: _Cached) -> bool:
        return key not in self._seen or self._seen[key].content != seen.content

    def _record(self, found: _Found, gone: Iterable[Key]) -> None:
        changes = {key: GONE for key in gone if self._seen.pop(key, None)}
        for key, (seen, converted) in found.items():
            if converted and self._differs(key, seen):
                changes[key] = converted
                self.relabelled |= (
                    key not in self._seen or self._seen[key].metadata != seen.metadata
                )
            self._seen[key] = seen
        if changes:
            self._changes |= changes
            self.generation += 1
            self._on_change()


def _digest(body: Json) -> bytes:
    return hashlib.blake2b(json.dumps(body).encode(), digest_size=16).digest()
