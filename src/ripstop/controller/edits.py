"""An operator's change to the manifests: validated as a whole, and stored with its undo record."""

from collections.abc import Collection, Iterable, Mapping

from ripstop.controller.catalog import APPLIED, Catalog, Parsed, key_message, store_key
from ripstop.controller.replica import Transaction
from ripstop.manifests import Document, missing_references
from ripstop.messages.admin_pb2 import ObjectChange, WriteOptions
from ripstop.messages.records_pb2 import HistoryRecord, ObjectRecord
from ripstop.policy.base import Key, Object
from ripstop.policy.inventory import Attachment
from ripstop.protocols.errors import Refused

_REFERENCED_KINDS = ("Tier", "Profile")


class Edit:
    """Valid only while the catalog is unchanged, so make it and store it within one plan."""

    def __init__(self, catalog: Catalog, options: WriteOptions, *, followed: bool = False) -> None:
        self._catalog = catalog
        self.options = options
        self.followed = followed
        """It comes from the files that `ripstop up` follows."""
        self.is_rollback = False
        self.renamed: Mapping[str, str] = {}
        """The new name of a host, by its old one."""
        self._problems: list[str] = []
        self._named: set[Key] = set()
        # The same content from another file or line: worth saving, but not a change.
        self._moved: list[tuple[Parsed, ObjectRecord]] = []
        self.changes: dict[Key, Parsed | None] = {}
        self.unchanged = 0

    def put(self, parsed: Parsed) -> None:
        key, origin = parsed.object.key, parsed.object.origin
        if key in self._named:
            self._problems.append(f"{origin}: {key} is given twice; keep one")
        self._named.add(key)
        old = self._catalog.record(key)
        is_alike = self._catalog.objects.get(key) == parsed.object  # which saves parsing both
        if old and is_alike and _is_equivalent(old.document, parsed.text):
            self.unchanged += 1
            if self._adopts(old) or (old.document != parsed.text and old.followed == self.followed):
                self._moved.append((parsed, old))
            return
        if old and parsed.based_on and parsed.based_on != str(old.revision):
            self._problems.append(
                f"{origin}: metadata.resourceVersion: {key} was changed in revision "
                f"{old.revision}, and this copy is from {parsed.based_on}; get it again and "
                "redo the edit, or remove resourceVersion to overwrite it"
            )
        self.changes[key] = parsed

    def delete(self, key: Key, *, missing_ok: bool = False) -> None:
        if key in self._catalog.objects:
            self.changes[key] = None
        elif not missing_ok:
            self._problems.append(f"there is no {key}; `ripstop get {key.kind} -A` lists them")

    def prune(self, keys: Collection[Key]) -> None:
        """Deletes those of the keys that were not put."""
        self.changes.update({key: None for key in keys if key not in self._named})

    @property
    def is_empty(self) -> bool:
        return not self.changes and not any(self._adopts(old) for _, old in self._moved)

    @property
    def objects(self) -> dict[Key, Object | None]:
        return {key: self.lookup(key) for key in self.changes}

    def lookup(self, key: Key) -> Object | None:
        """The object as it will be."""
        if key not in self.changes:
            return self._catalog.objects.get(key)
        parsed = self.changes[key]
        return parsed.object if parsed else None

    def check(self, other_problems: Iterable[str]) -> None:
        missing = missing_references(self._objects_to_check(), self.lookup)
        if problems := [*self._problems, *map(str, missing), *other_problems]:
            raise Refused("\n".join(problems))

    def describe(self) -> list[ObjectChange]:
        return [
            ObjectChange(key=key_message(key), action=self._action(key))
            for key in sorted(self.changes)
        ]

    def add_to(self, txn: Transaction, record: HistoryRecord) -> None:
        for key, parsed in self.changes.items():
            old = self._catalog.record(key) or ObjectRecord()
            # A rollback must not bring back what a host has since taken away.
            if old.owner == APPLIED:
                record.previous[store_key(key)] = old.document
            if parsed:
                self._catalog.put(txn, parsed, old.owner, followed=self.followed)
            else:
                self._catalog.delete(txn, key)
        for parsed, old in self._moved:
            if parsed.object.key not in self.changes:
                self._catalog.put(txn, parsed, old.owner, old.revision, followed=self.followed)

    def _adopts(self, old: ObjectRecord) -> bool:
        return self.followed and not old.followed

    def _action(self, key: Key) -> str:
        if self.changes[key] is None:
            return "deleted"
        return "changed" if key in self._catalog.objects else "created"

    def _objects_to_check(self) -> Iterable[Object]:
        yield from (parsed.object for parsed in self.changes.values() if parsed)
        if any(key.kind in _REFERENCED_KINDS and not new for key, new in self.changes.items()):
            for key, item in self._catalog.objects.items():
                if key in self.changes or isinstance(item, Attachment):
                    continue
                # What came from Kubernetes with a name missing is not this edit's fault.
                if not missing_references([item], self._catalog.objects.get):
                    yield item


def _is_equivalent(stored: str, given: str) -> bool:
    return stored == given or Document.from_json(stored) == Document.from_json(given)
