"""Lets stopped workloads' names resolve while nobody can say that one has started again."""

from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import STOPPED, WORKLOAD_NAMES


class StoppedNames:
    def __init__(self) -> None:
        self._members: set[str] = set()
        self._added: set[str] = set()

    def rewrite(self, messages: list[pb.ToDataplane], *, resolve: bool) -> list[pb.ToDataplane]:
        """The additions are taken out before a batch, so that it meets the set that it expects."""
        has_changed = any([self._note(message) for message in messages])  # noqa: C419
        if resolve and self._added and not has_changed:
            return messages
        before, self._added = self._added, self._stopped() if resolve else set()
        return [*_delta(removed_members=before), *messages, *_delta(added_members=self._added)]

    def _note(self, message: pb.ToDataplane) -> bool:
        if message.ipset_update.id == WORKLOAD_NAMES:
            self._members = set(message.ipset_update.members)
        elif message.ipset_delta_update.id == WORKLOAD_NAMES:
            self._members.difference_update(message.ipset_delta_update.removed_members)
            self._members.update(message.ipset_delta_update.added_members)
        elif message.ipset_remove.id == WORKLOAD_NAMES:
            self._members = set()
        else:
            return False
        return True

    def _stopped(self) -> set[str]:
        """Without the names that a running workload has."""
        names = {member.partition("=")[0] for member in self._members}
        stopped = (each.removeprefix(STOPPED) for each in self._members if each.startswith(STOPPED))
        return {member for member in stopped if member.partition("=")[0] not in names}


def _delta(**members: set[str]) -> list[pb.ToDataplane]:
    update = pb.IPSetDeltaUpdate(id=WORKLOAD_NAMES, **members)
    return [pb.ToDataplane(ipset_delta_update=update)] if any(members.values()) else []
