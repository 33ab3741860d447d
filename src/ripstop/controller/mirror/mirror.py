"""Keeps the store's mirrored objects equal to what Kubernetes last said."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Network
from typing import NamedTuple

from ripstop.controller.catalog import (
    APPLIED,
    MIRRORED,
    Catalog,
    ObjectChanges,
    Parsed,
    annotations_of,
)
from ripstop.controller.edits import Edit
from ripstop.controller.ipam.default_pool import DefaultPool
from ripstop.controller.mirror.source import Source
from ripstop.controller.protection import Protection, refusal
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Unavailable
from ripstop.controller.trials import KEY as TRIAL_KEY
from ripstop.controller.trials import Trials
from ripstop.manifests import Document, missing_references
from ripstop.manifests.pod_annotations import UID
from ripstop.messages.admin_pb2 import MirrorStatus
from ripstop.policy.base import Key, Object
from ripstop.policy.entities import attachment_key, entity_of
from ripstop.policy.policies import Policy

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
# These say what runs. The other kinds say what is allowed, and wait for a trial to end.
_INVENTORY = ("Pod", "Namespace", "ServiceAccount", "Node", "Service", "EndpointSlice")


class _Change(NamedTuple):
    parsed: Parsed | None
    sources: tuple[Source, ...]
    """Where the object now comes from, then where it came from."""


class Mirror:
    """The sink of the Kubernetes follower. With no follower it does nothing."""

    def __init__(
        self,
        replica: Replica,
        catalog: Catalog,
        trials: Trials,
        protection: Protection,
        default_pool: DefaultPool,
    ) -> None:
        self._replica = replica
        self._catalog = catalog
        self._trials = trials
        self._protection = protection
        self._default_pool = default_pool
        self._held_back: list[str] = []
        self._sources: dict[str, Source] = {}
        self._by_kind: dict[str, list[Source]] = {}
        self._errors: dict[str, str] = {}
        self._unchecked: set[Key] = set()
        self._waiting: set[Key] = set()
        self._in_sync = False
        self._due = asyncio.Event()
        catalog.add_listener(self._on_objects)
        replica.add_precommit_hook(self._replace_deleted)

    @property
    def has_synced(self) -> bool:
        return self._in_sync

    def expect(self, source: str, kind: str) -> None:
        self._default_pool.awaits_kubernetes = True
        self._sources[source] = Source(self._replica, source)
        self._by_kind.setdefault(kind, []).append(self._sources[source])

    def take(
        self, source: str, position: int, changes: Mapping[Key, tuple[Document | None, str]]
    ) -> None:
        held = self._sources[source]
        if held.position is None:
            stored = self._catalog.objects
            self._unchecked.update(key for key in stored if held in self._by_kind.get(key.kind, ()))
        held.position = position
        for key, (document, problem) in changes.items():
            held.objects.pop(key, None)
            held.problems.pop(key, None)
            if document:
                held.objects[key] = Parsed.from_document(document)
            if problem:
                held.problems[key] = problem
                log.warning("Kubernetes: %s: %r", key, problem)
        self._unchecked.update(changes)
        self._due.set()

    def position(self, source: str) -> int:
        return self._sources[source].stored_position

    def distrust(self, source: str, position: int) -> None:
        self._sources[source].distrusted = position

    def report(self, source: str, trouble: str) -> None:
        if trouble and trouble not in self._errors.values():
            log.warning("Kubernetes: %s", trouble)
        if trouble:
            self._errors[source] = trouble
        elif self._errors.pop(source, None) and not self._errors:
            log.info("Kubernetes answers again")

    def annotations(self, key: Key) -> Mapping[str, str]:
        record = self._catalog.record(key)
        return annotations_of(record.document) if record else {}

    def lacks_pool(self) -> bool:
        return self._default_pool.is_needed

    def pool_may_grow(self) -> bool:
        return self._default_pool.may_grow

    def set_cluster_cidr(self, cidr: IPv4Network | None, is_whole: bool) -> None:
        self._default_pool.cluster_cidr = cidr
        self._default_pool.is_whole_range = is_whole
        self._default_pool.awaits_kubernetes = False

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        """Another controller may have written an older state, or a clash or a trial has ended."""
        for key in (key for key in changes if key.kind in self._by_kind):
            source = self._stored_from(key)
            # Two releases may spell one state differently, and must not correct each other.
            if source and source is self._wanted_from(key) and source.is_current:
                self._unchecked.discard(key)
            else:
                self._unchecked.add(key)
        if self._unchecked:
            self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self.write()
            except Unavailable:
                self._due.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def write(self) -> None:
        """One revision with every difference that may be written now, if there is any."""
        if any(source.position is None for source in self._sources.values()):
            return
        if self._differences():
            await self._replica.write(self._plan)
        else:
            self._waiting.clear()
            self._held_back = []
        if not self._in_sync:
            log.info("in sync with Kubernetes, at revision %d", self._replica.revision)
        self._in_sync = True

    def _stored_from(self, key: Key) -> Source | None:
        record = self._catalog.record(key)
        return self._sources.get(record.owner.removeprefix(MIRRORED)) if record else None

    def _wanted_from(self, key: Key) -> Source | None:
        return next((each for each in self._by_kind.get(key.kind, ()) if key in each.objects), None)

    def _replace_deleted(self, txn: Transaction) -> None:
        """When an applied object is deleted, the mirrored one of its name replaces it at once."""
        if not self._in_sync or self._trials.current or TRIAL_KEY in txn.changes:
            return
        for key, item in self._catalog.pending(txn).items():
            source = None if item or self._catalog.is_mirrored(key) else self._wanted_from(key)
            if source and not source.is_behind and key.kind not in _INVENTORY:
                if self._protection.losses({key: source.objects[key]}):
                    continue
                self._catalog.put(txn, source.objects[key], source.owner)
                source.store_position(txn)

    def _differences(self) -> dict[Key, _Change]:
        """A key stays unchecked until the store is seen to agree, so a failed write loses none."""
        found = {key: change for key in self._unchecked if (change := self._difference(key))}
        self._unchecked = set(found)
        return {
            key: change
            for key, change in found.items()
            if not any(source.is_behind for source in change.sources)
        }

    def _difference(self, key: Key) -> _Change | None:
        record, old, new = self._catalog.record(key), self._stored_from(key), self._wanted_from(key)
        if record and not old:
            return None
        parsed = new.objects[key] if new else None
        if new is old and (record and record.document) == (parsed and parsed.text):
            return None
        return _Change(parsed, tuple(filter(None, (new, old))))

    def _plan(self, txn: Transaction) -> None:
        changes = self._differences()
        self._waiting = set()
        if self._trials.current:
            changes = self._allowed_during_trial(changes)
        self._hold_back_what_unprotects(changes)
        self._protection.mark(txn, _documents(changes))
        for key, (parsed, _) in changes.items():
            # A successor's labels must not pass to what is left of the earlier pod.
            is_attached = key.kind == "Pod" and attachment_key(key) in self._catalog.objects
            if is_attached and not self._is_same_pod(key, parsed):
                self._catalog.delete(txn, attachment_key(key))
        for key, (parsed, sources) in changes.items():
            if parsed:
                self._catalog.put(txn, parsed, sources[0].owner)
            else:
                self._catalog.delete(txn, key)
        for source in {source for change in changes.values() for source in change.sources}:
            source.store_position(txn)

    def _hold_back_what_unprotects(self, changes: dict[Key, _Change]) -> None:
        """Kubernetes cannot be refused, so the objects to blame stay as they were."""
        self._held_back = []
        while lost := self._protection.losses(_documents(changes)):
            self._held_back.append("held back: " + refusal(lost, in_files=True).replace("\n", "; "))
            for key in {key for loss in lost for key in loss.causes}:
                del changes[key]

    def _is_same_pod(self, key: Key, parsed: Parsed | None) -> bool:
        record = self._catalog.record(key)
        if not record or not parsed:
            return False
        return annotations_of(record.document).get(UID) == annotations_of(parsed.text).get(UID)

    def _allowed_during_trial(self, changes: dict[Key, _Change]) -> dict[Key, _Change]:
        """Pods go ahead, except for a new one that would start without a policy meant for it."""

        def lookup(key: Key) -> Object | None:
            if key not in changes:
                return self._catalog.objects.get(key)
            parsed = changes[key].parsed
            return parsed.object if parsed else None

        self._waiting = {key for key in changes if key.kind not in _INVENTORY}
        versions = [*map(lookup, self._waiting), *map(self._catalog.objects.get, self._waiting)]
        selectors = [
            each.selector for each in versions if isinstance(each, Policy) and not each.staged
        ]
        going = {key: change for key, change in changes.items() if key not in self._waiting}
        for key, change in list(going.items()):
            if key.kind != "Pod" or not change.parsed or self._is_same_pod(key, change.parsed):
                continue
            pod = entity_of(change.parsed.object, lookup)
            if pod and any(selector.matches(pod.labels) for selector in selectors):
                self._waiting.add(key)
                del going[key]
                if key in self._catalog.objects:
                    going[key] = change._replace(parsed=None)
        return going

    def check_edit(self, edit: Edit) -> Iterator[str]:
        """Mirrored objects are read-only while this controller follows Kubernetes."""
        for key in edit.changes:
            if self._sources and self._catalog.is_mirrored(key):
                yield f"{key} comes from Kubernetes; change it there, with kubectl"

    def status(self) -> MirrorStatus | None:
        if not self._sources:
            return None
        return MirrorStatus(
            in_sync=self._in_sync and not self._errors and not self._held_back,
            waiting=len(self._waiting),
            problems=[*sorted(set(self._errors.values())), *sorted(self._problems())],
        )

    def _problems(self) -> Iterable[str]:
        yield from self._held_back
        yield from self._default_pool.problems()
        for source in self._sources.values():
            yield from (f"{key}: {problem}" for key, problem in source.problems.items())
            for key, parsed in source.objects.items():
                record = self._catalog.record(key)
                if record and record.owner != source.owner:
                    owner = "an applied object" if record.owner == APPLIED else record.owner
                    yield (
                        f"{key} of {source.name} is not enforced: {owner} has its name; "
                        "delete one of the two"
                    )
                elif record and key.kind not in _INVENTORY:
                    for absent in missing_references([parsed.object], self._catalog.objects.get):
                        yield f"{absent.message}; {absent.cure}"


def _documents(changes: Mapping[Key, _Change]) -> dict[Key, Parsed | None]:
    return {key: change.parsed for key, change in changes.items()}
