"""The manifests in the store, as model objects."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch
from ripstop.manifests import Document
from ripstop.manifests.stored import StoredReader
from ripstop.messages import admin_pb2
from ripstop.messages.records_pb2 import ObjectRecord
from ripstop.policy.base import Key, Object
from ripstop.policy.inventory import WORKLOAD_KINDS

PREFIX = "objects/"
# The owner of what people apply. Other owners, such as a host, maintain their objects themselves.
APPLIED = ""
# How the owner of a copy from Kubernetes starts. The name of its resource follows.
MIRRORED = "kubernetes:"
PLACED_KINDS = frozenset({*WORKLOAD_KINDS, "Attachment"})

ObjectChanges = Mapping[Key, Object | None]


def _put(objects: dict[Key, Object], key: Key, item: Object | None) -> None:
    if item is None:
        del objects[key]
    else:
        objects[key] = item


def store_key(key: Key) -> str:
    return PREFIX + "/".join(key)


def object_key(stored: str) -> Key:
    return Key(*stored.removeprefix(PREFIX).split("/", 2))


def key_message(key: Key) -> admin_pb2.Key:
    return admin_pb2.Key(kind=key.kind, namespace=key.namespace, name=key.name)


def key_from(message: admin_pb2.Key) -> Key:
    return Key(message.kind, message.namespace, message.name)


def annotations_of(document: str) -> Mapping[str, str]:
    return json.loads(document)["body"]["metadata"].get("annotations") or {}


@dataclass(frozen=True, slots=True)
class Parsed:
    """A valid document, in the two forms that the controller keeps."""

    text: str
    object: Object
    based_on: str | None = None
    """The revision of the object that its author was editing, if the author said."""

    @classmethod
    def from_text(cls, text: str) -> "Parsed":
        return cls.from_document(Document.from_json(text))

    @classmethod
    def from_document(cls, document: Document) -> "Parsed":
        return cls(document.to_json(), document.object, document.resource_version)


class Catalog:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.objects: dict[Key, Object] = {}
        self.by_kind: dict[str, dict[Key, Object]] = {}
        """Without `PLACED_KINDS`, which are most objects."""
        self._counts = Counter[str]()
        self._listeners: list[Callable[[int, ObjectChanges], None]] = []
        # This controller's own writes come back through the store; they need no second parsing.
        self._pending: dict[str, Parsed] = {}

    def add_listener(self, listener: Callable[[int, ObjectChanges], None]) -> None:
        """The listener is called for every revision, even one that changed no object."""
        self._listeners.append(listener)

    def record(self, key: Key) -> ObjectRecord | None:
        value = self._replica.get(store_key(key))
        return None if value is None else ObjectRecord.FromString(value)

    def of_kinds(self, *kinds: str) -> Iterator[Object]:
        assert PLACED_KINDS.isdisjoint(kinds)
        return chain.from_iterable(self.by_kind.get(kind, {}).values() for kind in kinds)

    def counts(self) -> dict[str, int]:
        return +self._counts

    def is_mirrored(self, key: Key) -> bool:
        record = self.record(key)
        return record is not None and record.owner.startswith(MIRRORED)

    def owned_by(self, owner: str) -> Iterable[Key]:
        return [key for key in self.objects if (r := self.record(key)) and r.owner == owner]

    def put(
        self,
        txn: Transaction,
        parsed: Parsed,
        owner: str,
        revision: int | None = None,
        *,
        followed: bool = False,
    ) -> None:
        key = parsed.object.key
        record = ObjectRecord(
            document=parsed.text, revision=revision or txn.revision, owner=owner, followed=followed
        )
        txn.changes[store_key(key)] = record.SerializeToString()
        self._pending[store_key(key)] = parsed

    def delete(self, txn: Transaction, key: Key) -> None:
        txn.changes[store_key(key)] = None

    def pending(self, txn: Transaction | Batch) -> ObjectChanges:
        reader = StoredReader()
        changes: dict[Key, Object | None] = {}
        for stored, value in txn.changes.items():
            if not stored.startswith(PREFIX):
                continue
            if value is None:
                changes[object_key(stored)] = None
            else:
                item = self._parse(stored, value, reader)
                changes[item.key] = item
        return changes

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        changes = self.pending(batch)
        for key, item in changes.items():
            self._counts[key.kind] += (item is not None) - (key in self.objects)
            _put(self.objects, key, item)
            if key.kind not in PLACED_KINDS:
                _put(self.by_kind.setdefault(key.kind, {}), key, item)
        self._pending.clear()
        for listener in self._listeners:
            listener(batch.revision, changes)

    def _parse(self, stored: str, value: bytes, reader: StoredReader) -> Object:
        text = ObjectRecord.FromString(value).document
        pending = self._pending.get(stored)
        return pending.object if pending and pending.text == text else reader.read(text)
