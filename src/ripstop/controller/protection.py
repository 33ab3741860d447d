"""Keeps a policed host policed, until somebody says otherwise in so many words.

Every change to the stored policy passes here, but for the undoing of a trial, which its author
asked for. Only hosts that have joined count: nothing enforces the endpoints of the others.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from google.protobuf.message import DecodeError

from ripstop.controller.catalog import PREFIX as OBJECTS
from ripstop.controller.catalog import Catalog, Parsed, annotations_of
from ripstop.controller.edits import Edit
from ripstop.controller.nodes import PREFIX as NODES
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Snapshot
from ripstop.manifests import Document, ManifestError
from ripstop.manifests.hosts import UNPROTECT
from ripstop.messages.records_pb2 import ObjectRecord
from ripstop.policy.base import Key, Object
from ripstop.policy.protection import Loss, losses, may_open

EVERY_HOST = "*"
MARK_PREFIX = "unprotected/"
_MAX_NAMED_HOSTS = 10


class Protection:
    def __init__(self, replica: Replica, catalog: Catalog, members: Collection[str]) -> None:
        self._replica = replica
        self._catalog = catalog
        self._members = members

    def check_edit(self, edit: Edit) -> Iterator[str]:
        if lost := self.losses(edit.changes, edit.options.unprotect, edit.renamed):
            yield refusal(lost, in_files=edit.followed)

    def losses(
        self,
        changes: Mapping[Key, Parsed | None],
        meant: Collection[str] = (),
        renamed: Mapping[str, str] | None = None,
    ) -> list[Loss]:
        """Those that neither `meant` nor an annotation among the changes asks for."""
        catalog = self._catalog
        objects = {key: parsed.object if parsed else None for key, parsed in changes.items()}
        is_suspect = any(may_open(catalog.objects.get(key), new) for key, new in objects.items())
        if not (renamed or is_suspect) or not catalog.by_kind.get("HostEndpoint"):
            return []
        present: dict[Key, Object] = {}
        for of_kind in catalog.by_kind.values():
            present |= of_kind
        hosts = {name: name for name in self._members} | dict(renamed or {})
        return losses(present, objects, _without(hosts, {*meant, *self._annotated(changes)}))

    def mark(
        self, txn: Transaction, changes: Mapping[Key, Parsed | None], meant: Collection[str] = ()
    ) -> None:
        """Records what was said, for a host that comes from another store and so cannot know."""
        for key in _marks(self._members, {*meant, *self._annotated(changes)}):
            if self._replica.get(key) is None:
                txn.changes[key] = b"1"

    def _annotated(self, changes: Mapping[Key, Parsed | None]) -> Iterator[str]:
        """An annotation counts only in the change that adds it, or it would excuse later slips."""
        for key, parsed in changes.items():
            if parsed and UNPROTECT in parsed.text:
                old = self._catalog.record(key)
                yield from _named_in(parsed.text) - (_named_in(old.document) if old else set())


def losses_by_restore(present: Snapshot, backup: Snapshot, meant: Collection[str]) -> list[Loss]:
    old, new = _objects(present), _objects(backup)
    changes = {key: new.get(key) for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    return losses(old, changes, _without({name: name for name in _members(present)}, meant))


def with_marks(backup: Snapshot, meant: Collection[str]) -> Snapshot:
    marks = dict.fromkeys(_marks(_members(backup), meant), b"1")
    return Snapshot(backup.revision, {**backup.values, **marks})


def refusal(lost: list[Loss], *, in_files: bool = False) -> str:
    named, rest = lost[:_MAX_NAMED_HOSTS], len(lost) - _MAX_NAMED_HOSTS
    hosts = [loss.host for loss in named] if rest <= 0 else [f"'{EVERY_HOST}'"]
    if in_files:
        cure = f"annotate any object with `{UNPROTECT}: {','.join(hosts)}`"
    else:
        cure = "add " + " ".join(f"--unprotect {host}" for host in hosts)
    lines = [*map(str, named), *[f"and so for {rest} more hosts"] * (rest > 0)]
    return "\n".join(lines) + f"; if that is meant, {cure}"


def _marks(members: Collection[str], meant: Collection[str]) -> list[str]:
    hosts = members if EVERY_HOST in meant else [name for name in meant if name in members]
    return [MARK_PREFIX + name for name in hosts]


def _members(snapshot: Snapshot) -> list[str]:
    return [key.removeprefix(NODES) for key in snapshot.values if key.startswith(NODES)]


def _without(hosts: Mapping[str, str], meant: Collection[str]) -> dict[str, str]:
    return {old: new for old, new in hosts.items() if {old, new, EVERY_HOST}.isdisjoint(meant)}


def _named_in(document: str) -> set[str]:
    annotations = annotations_of(document)
    text = annotations.get(UNPROTECT) if isinstance(annotations, Mapping) else None
    return set(str(text or "").replace(",", " ").split())


def _objects(snapshot: Snapshot) -> dict[Key, Object]:
    """Without those that cannot be read: a restore is the cure for them."""
    objects = {}
    for key, value in snapshot.values.items():
        if key.startswith(OBJECTS):
            with suppress(DecodeError, ManifestError):
                item = Document.from_json(ObjectRecord.FromString(value).document).object
                objects[item.key] = item
    return objects
