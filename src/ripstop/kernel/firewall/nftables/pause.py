"""A table that drops the packets of some connections for a moment, on any backend.

It has the flag `owner`, so the kernel deletes it if the agent dies in that moment.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from ripstop.host.addresses import Cidr, Family, disjoint, pack
from ripstop.kernel.conntrack_entry import Connection as Tracked
from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.kernel.firewall.nftables import encoding
from ripstop.kernel.firewall.nftables.session import Command, Session
from ripstop.rules.form import (
    TCP,
    Chain,
    Connection,
    Hook,
    InSet,
    Key,
    Local,
    Protocol,
    Rule,
    Set,
    Side,
    State,
    Statement,
    rule,
)
from ripstop.rules.render import nft_syntax, nftables_sets
from ripstop.rules.render import nftables as render
from ripstop.rules.render import uapi as nf

PAUSE_TABLE = f"{nft_syntax.TABLE}-pause"

_CLIENTS = InSet("clients", Key.ADDRESS_AND_PORT, Side.SOURCE)
_TRANSLATED = InSet("translated", Key.ADDRESS_AND_PORT, Side.DESTINATION)
_DESTINATIONS = InSet("destinations", Key.NET, Side.DESTINATION)
_PAST_SOURCE_NAT = nf.NF_IP_PRI_NAT_SRC - nf.NF_IP_PRI_MANGLE + 1


class Pause(ExitStack):
    """Of one family. Raises OSError, as before Linux 5.12."""

    def __init__(self, family: Family) -> None:
        super().__init__()
        self._family = family
        with ExitStack() as opened:
            session = Session(render.NFPROTO[family], PAUSE_TABLE)
            self._session = opened.enter_context(closing(session))
            session.run(self._table())
            # A child that is being started may keep the socket open for a while.
            opened.callback(session.run, [Command("delete table")])
            self.enter_context(opened.pop_all())

    @contextmanager
    def connections(self, paused: Sequence[Tracked]) -> Iterator[None]:
        """Both ways, and before conntrack sees them."""
        clients = {(pack(o.source), o.protocol, o.source_port) for o, _ in paused}
        translated = {(pack(r.destination), r.protocol, r.destination_port) for _, r in paused}
        self._add((_CLIENTS, clients), (_TRANSLATED, translated))
        try:
            yield
        finally:
            self._session.run(Command("flush set", each.name) for each in (_CLIENTS, _TRANSLATED))

    def new_connections(self, destinations: Collection[Cidr]) -> None:
        """From now on, those of TCP that would leave with this host's address."""
        self._add((_DESTINATIONS, disjoint(destinations)))

    def _add(self, *additions: tuple[InSet, Collection[object]]) -> None:
        commands = []
        for target, members in additions:
            items = dict.fromkeys(members).items()
            elements = list(nftables_sets.elements(target.key, items, self._family, ""))
            for start in range(0, len(elements), encoding.MAX_ELEMENTS):
                some = encoding.element_list(elements[start : start + encoding.MAX_ELEMENTS])
                commands.append(Command("add element", target.name, some))
        self._session.run(commands)
        grace = GracePeriod()
        grace.start()
        grace.wait()

    def _table(self) -> Iterator[Command]:
        owned = encoding.encode({nf.NFTA_TABLE_FLAGS: nf.NFT_TABLE_F_OWNER})
        yield Command("add table", "", owned, lambda: "# flags owner")
        for each in (_CLIENTS, _TRANSLATED, _DESTINATIONS):
            attributes = nftables_sets.set_attributes(Set(each.key), self._family)
            yield Command("add set", each.name, encoding.encode(attributes))
        paused = [rule(each, Statement.DISCARD) for each in (_CLIENTS, _TRANSLATED)]
        for hook in (Hook.RAW_PREROUTING, Hook.RAW_OUTPUT):
            yield from self._chain(hook, 0, *paused)
        is_new = Protocol(TCP), Connection(State.CONFIRMED, negated=True)
        new = rule(*is_new, _DESTINATIONS, Local(Side.SOURCE), Statement.DISCARD)
        yield from self._chain(Hook.MANGLE_POSTROUTING, _PAST_SOURCE_NAT, new)

    def _chain(self, hook: Hook, distance: int, *rules: Rule) -> Iterator[Command]:
        yield encoding.add_chain_after(hook.point, hook, distance)
        yield from encoding.add_rules(hook.point, Chain(hook.stage, rules), self._family, "")
