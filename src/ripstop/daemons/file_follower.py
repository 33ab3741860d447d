"""Keeps the objects that come from the files of `ripstop up` the same as those files."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ripstop.controller.catalog import APPLIED, Parsed, object_key
from ripstop.controller.controller import Controller
from ripstop.controller.edits import Edit
from ripstop.controller.rollout import FOLLOW
from ripstop.controller.store import Unavailable
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.pods_only import pods_only_warning
from ripstop.manifests import Document, ManifestError, Manifests, load
from ripstop.manifests.document import refuse_unenforceable
from ripstop.manifests.files import find_sources, version_of_files
from ripstop.plumbing.text import printable
from ripstop.policy.base import Key, Object
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.policies import Direction
from ripstop.protocols.errors import Refused, TrialOpen

log = logging.getLogger(__name__)

OWN_ORIGIN = "(ripstop up)"
_CALLER = "ripstop up"
_LOOK_SECONDS = 0.5


class _Undone(Refused):
    """The files are sound, so this is no reason not to start."""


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
        self._included: list[Path] = []
        self._judged: object = None
        self._last_read: tuple[object, list[Document]] = None, []
        self._revision = 0
        # Format 1 does not say what came from the files: taking them deleted everything else.
        entries = (record.entry for record in controller.history.latest(0))
        unmarked = (each for each in entries if each.caller == _CALLER and each.action != FOLLOW)
        self._pruned_at = max((each.revision for each in unmarked), default=0)
        self._wanted: dict[Key, Document] = {}
        self._problem = self._warning = self._lock_out = ""
        self._lock_out_revision = 0

    def notice(self) -> str:
        if self._problem:
            return f"keeping the last good policy: {self._problem.splitlines()[0]}"
        trial = self._controller.trials.current
        if trial and trial.revision == self._lock_out_revision:
            return f"revision {trial.revision} needs `ripstop confirm`: {self._lock_out}"
        return self._warning

    async def start(self) -> None:
        """Broken files stop only the very first start. After a reboot the host must be guarded."""
        self._controller.rollout.in_files = self._stored_keys
        self._controller.rollout.add_check(self._check_edit)
        # Under a new name the last good policy would not be this host's, so it cannot stand in.
        must_take = self._former_name() != self._host or not self._controller.catalog.objects
        while not await self._take(await asyncio.to_thread(self._look), must_take=must_take):
            if not must_take:
                return
            await asyncio.sleep(_LOOK_SECONDS)

    async def run(self) -> None:
        """An editor or a checkout writes in steps, so files are taken only once they are still."""
        before = None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            seen = await asyncio.to_thread(self._look)
            # What was applied or deleted meanwhile may change the judgement.
            is_new = seen != self._judged or self._revision != self._controller.history.newest
            if seen == before and is_new:
                await self._take(seen)
            before = seen

    def _look(self) -> object:
        return version_of_files(self._paths, self._included), self._endpoint()

    async def _take(self, seen: object, *, must_take: bool = False) -> bool:
        """False if it has to be tried again."""
        self._revision = self._controller.history.newest
        try:
            if self._last_read[0] != seen:
                included, documents = self._included, await asyncio.to_thread(self._read)
                now = await asyncio.to_thread(self._look)
                if self._included != included:  # `seen` does not cover those files.
                    return await self._take(now, must_take=must_take)
                if now != seen:
                    return False
                self._last_read = seen, documents
            documents = self._last_read[1]
            self._wanted = {each.key: each for each in documents}
            response = await self._controller.rollout.follow(_CALLER, self._fill)
        except (TrialOpen, Unavailable) as error:
            self._complain(str(error))
            return False
        except (ManifestError, Refused) as error:
            if must_take and not isinstance(error, _Undone):
                lines = str(error).splitlines()
                if (former := self._former_name()) != self._host:
                    lines.append(
                        f"this host was called {former}; to keep that, add --name {former}"
                    )
                raise DaemonError("\n".join(map(printable, lines))) from None
            self._complain(str(error))
        else:
            self._problem = ""
            if response.lock_outs:
                self._lock_out, self._lock_out_revision = response.lock_outs[0], response.revision
            if response.changes or seen != self._judged:
                changed = len(response.changes)
                log.info("took the files: revision %d, %d changed", response.revision, changed)
            objects = list(self._controller.catalog.objects.values())
            await asyncio.to_thread(self._describe, documents, objects)
        self._judged = seen
        return True

    def _read(self) -> list[Document]:
        manifests = Manifests() if all(map(_is_empty_folder, self._paths)) else load(*self._paths)
        documents, self._included = manifests.documents, manifests.included
        refuse_unenforceable(documents)
        if not any(each.node == self._host for each in _host_endpoints(documents)):
            documents += filter(None, [self._endpoint()])
        return documents

    def _fill(self, edit: Edit) -> None:
        """What came from the files follows them. What was applied stays."""
        catalog, stored = self._controller.catalog, self._stored_keys()
        if all(map(_is_added, self._wanted.values())) and not all(
            _is_added(catalog.objects[key]) for key in stored
        ):
            raise Refused(
                f"no manifests in {', '.join(map(str, self._paths)) or 'any file'}; to do without "
                "the earlier ones, remove them with `ripstop delete`"
            )
        for key, document in self._wanted.items():
            is_applied = key in catalog.objects and key not in stored
            if is_applied and _is_added(document):
                continue
            edit.put(Parsed.from_document(document))
            if is_applied and key in edit.changes:
                raise Refused(
                    f"{document.origin}: {key} was applied in another form; rename this one, or "
                    "give it to `ripstop apply -f` once"
                )
        edit.prune(stored)
        edit.renamed = {self._former_name(): self._host}
        if undone := self._undone_as(edit):
            raise _Undone(
                f"these files shut SSH's users out, and revision {undone} was not confirmed; "
                "correct them, or to try again, save one anew and run `ripstop confirm`"
            )

    def _undone_as(self, edit: Edit) -> int:
        """The trial that made these very changes and was undone, if no file was saved since.

        Else they would be taken again at once, or at the next boot, when nobody is logged in.
        """
        changes = {
            key: parsed.object if parsed else None
            for key, parsed in edit.changes.items()
            if not _is_added(parsed.object if parsed else self._controller.catalog.objects[key])
        }
        records = self._controller.history.latest(0) if changes else []
        taken = next((each for each in reversed(records) if each.entry.action == FOLLOW), None)
        if taken is None:
            return 0
        revision = taken.entry.revision
        undo = next((each for each in records if each.entry.action == f"undo {revision}"), None)
        if undo is None or _saved_since(self._paths, self._included, taken.entry.time_ms):
            return 0
        tried = {
            object_key(stored): Document.from_json(text).object if text else None
            for stored, text in self._controller.history.documents_at(revision).items()
            if stored in undo.previous
        }
        return revision if all(k in tried and tried[k] == new for k, new in changes.items()) else 0

    def _check_edit(self, edit: Edit) -> Iterator[str]:
        """A change to what the files hold would be lost at their next edit."""
        if edit.followed or edit.changes.keys().isdisjoint(self._wanted):
            return
        for key in sorted(edit.changes.keys() & self._wanted.keys() & self._stored_keys()):
            wanted = self._wanted[key]
            if edit.lookup(key) == wanted.object:
                continue
            if not _is_added(wanted):
                yield f"{key} comes from {wanted.origin}, which `ripstop up` follows; edit it there"
            elif not edit.changes[key]:
                yield f"`ripstop up` adds {key}, unless it is given --no-host-endpoint"

    def _stored_keys(self) -> set[Key]:
        """Those that came from the files."""
        catalog = self._controller.catalog
        return {
            key
            for key in catalog.owned_by(APPLIED)
            if (record := catalog.record(key))
            and (record.followed or record.revision <= self._pruned_at)
        }

    def _former_name(self) -> str:
        """What this host was called when the files were last taken."""
        objects, members = self._controller.catalog.objects, self._controller.nodes.members
        added = (each for each in objects.values() if _is_added(each))
        names = [each.node for each in added if isinstance(each, HostEndpoint)] or list(members)
        return names[0] if len(names) == 1 else self._host

    def _complain(self, problem: str) -> None:
        if problem != self._problem:
            for line in problem.splitlines():
                log.error("%s", printable(line))
            log.error("the files were not taken; the last good policy stays in force")
        self._problem = problem

    def _describe(self, documents: Sequence[Document], objects: Sequence[Object]) -> None:
        """Files that protect nothing must not pass for files that do."""
        cluster = Cluster(objects)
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


def _saved_since(paths: Sequence[Path], included: Sequence[Path], time_ms: int) -> bool:
    try:
        files = [source.path for path in paths for source in find_sources(path) if source.path]
        files += filter(Path.exists, included)
        return any(file.stat().st_mtime_ns // 1_000_000 > time_ms for file in files)
    except (ManifestError, OSError):
        return False


def _is_empty_folder(path: Path) -> bool:
    try:
        return all(entry.name.startswith(".") for entry in path.iterdir())
    except OSError:
        return False


def _is_added(item: Document | Object) -> bool:
    return item.origin.file == OWN_ORIGIN
