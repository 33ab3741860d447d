"""One Kubernetes resource, as this controller last heard of it."""

from dataclasses import dataclass, field

from ripstop.controller.catalog import MIRRORED, Parsed
from ripstop.controller.replica import Replica, Transaction
from ripstop.messages.records_pb2 import MirrorRecord
from ripstop.policy.base import Key

PREFIX = "mirror/"


@dataclass(eq=False)
class Source:
    """`position` is a resourceVersion. A controller behind the stored one must not write."""

    replica: Replica
    name: str
    position: int | None = None
    """None until its first list is whole."""
    distrusted: int = 0
    objects: dict[Key, Parsed] = field(default_factory=dict)
    problems: dict[Key, str] = field(default_factory=dict)

    @property
    def owner(self) -> str:
        return MIRRORED + self.name

    @property
    def stored_position(self) -> int:
        return MirrorRecord.FromString(self.replica.get(PREFIX + self.name) or b"").position

    @property
    def is_behind(self) -> bool:
        stored = self.stored_position
        return self.position is None or (self.position < stored and stored != self.distrusted)

    @property
    def is_current(self) -> bool:
        return self.position == self.stored_position

    def store_position(self, txn: Transaction) -> None:
        assert self.position is not None
        txn.changes[PREFIX + self.name] = MirrorRecord(position=self.position).SerializeToString()
