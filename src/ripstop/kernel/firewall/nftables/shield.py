"""The shield: a small table that no flush removes, and that closes the host while ours is gone.

The kernel lets only its owner's socket change a table with the flag `owner`, but also deletes the
table when that socket closes. So the policy cannot be there: a killed agent must leave it in force.
Instead, the policy's table marks the packets that it has let through (see `witness`). The shield
comes next. It takes the mark off again, and sends the packets that have none to the rules of
`rules.compiler.closed`.
"""

import logging
from collections.abc import Iterator
from functools import partial

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.kernel.firewall.nftables import encoding, witness
from ripstop.kernel.firewall.nftables.session import Command, Session
from ripstop.kernel.firewall.nftables.watch import Watch
from ripstop.rules.compiler.closed import ClosedRules
from ripstop.rules.form import Chain, Goto, Mark, Rule, SetMark, Stage, rule
from ripstop.rules.render import nft_syntax
from ripstop.rules.render import nftables as render
from ripstop.rules.render import uapi as nf

SHIELD_TABLE = f"{nft_syntax.TABLE}-shield"

_log = logging.getLogger(__name__)


class Shield:
    """Of one family. It ends with `close`, or with the process."""

    def __init__(self, family: Family, watch: Watch) -> None:
        self._family = family
        self._watch = watch
        self._session: Session | None = None
        self._tried: tuple[ClosedRules, int] | None = None

    def put(self, closed: ClosedRules, marks: Marks) -> None:
        """A failure is only logged: the policy must be enforced all the same."""
        if self._tried == (closed, flags := witness.flags(marks)):
            return
        self._tried = closed, flags
        commands = list(self._commands(closed, flags, is_new=self._session is None))
        self._session = session = self._session or Session(
            render.NFPROTO[self._family], SHIELD_TABLE
        )
        try:
            self._watch.ignoring(partial(session.run, commands), session.generation)
        except OSError as error:
            self.close()
            _log.warning(
                "cannot shield the rules, which needs Linux 5.12; "
                "a flush will open this host until they are repaired: %s",
                error,
            )

    def _commands(self, closed: ClosedRules, flags: int, is_new: bool) -> Iterator[Command]:
        if is_new:
            owned = encoding.encode({nf.NFTA_TABLE_FLAGS: nf.NFT_TABLE_F_OWNER})
            yield Command("add table", "", owned, lambda: "# flags owner")
        for hook, rules in closed.items():
            base, target = hook.value, f"closed-{hook.point}"
            if is_new:
                yield from (
                    Command("add chain", target),
                    encoding.add_chain_after(base, hook, 1),
                )
            else:
                yield from (Command("flush chain", name) for name in (base, target))
            unjudged = rule(Mark(flags, flags, negated=True), Goto(target))
            yield from _add_rules(base, (unjudged, rule(SetMark(0, flags))), self._family)
            yield from _add_rules(target, rules, self._family)

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._session = None


def _add_rules(name: str, rules: tuple[Rule, ...], family: Family) -> Iterator[Command]:
    return encoding.add_rules(name, Chain(Stage.FILTER, rules), family, "")
