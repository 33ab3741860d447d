"""The networks that are banned, by family and prefix length, as the kernel keeps them."""

from collections import Counter
from collections.abc import Iterable

from ripstop.host.addresses import Cidr, Family

Part = tuple[Family, int]
BanEdits = dict[Part, dict[Cidr, bool]]
"""The networks that came or went, each with whether it is banned now."""


class BannedNetworks:
    """Of all bans together. An edit costs the same however many there are.

    Edits wait for `publish`, because rulesets share the published parts instead of copying.
    """

    def __init__(self) -> None:
        self.parts: dict[Part, dict[Cidr, None]] = {}
        """None is empty."""
        self._members: dict[str, set[str]] = {}
        self._pending: Counter[str] = Counter()
        self._repeats: Counter[Cidr] = Counter()
        """How many further bans hold a network."""

    def __bool__(self) -> bool:
        return bool(self._members)

    def replace(self, ban: str, members: Iterable[str]) -> None:
        old, new = self._members.get(ban, set()), set(members)
        self.change(ban, new - old, old - new)

    def change(self, ban: str, added: Iterable[str], removed: Iterable[str]) -> None:
        members = self._members.setdefault(ban, set())
        members -= (gone := members.intersection(removed))
        members |= (come := set(added) - members)
        self._pending.subtract(gone)
        self._pending.update(come)
        if not members:
            del self._members[ban]

    def publish(self) -> BanEdits:
        edits: BanEdits = {}
        for member, step in self._pending.items():
            try:
                net = Cidr.parse(member)
            except ValueError:
                continue  # From a later release, perhaps.
            part = net.family, net.length
            nets = self.parts.setdefault(part, {})
            was_banned = net in nets
            count = step + (was_banned and 1 + self._repeats.pop(net, 0))
            if count > 1:
                self._repeats[net] = count - 1
            if count and not was_banned:
                nets[net] = None
            elif was_banned and not count:
                del nets[net]
            else:
                continue
            edits.setdefault(part, {})[net] = not was_banned
        self._pending = Counter()
        self.parts = {part: nets for part, nets in self.parts.items() if nets}
        return edits
