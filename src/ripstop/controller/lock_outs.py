"""Finds the edits that would shut everybody out of a host, which `Rollout` then makes trials."""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress

from ripstop.controller.edits import Edit
from ripstop.controller.excerpts import Excerpts
from ripstop.controller.facts import facts_of
from ripstop.controller.nodes import Nodes
from ripstop.controller.store import Unavailable
from ripstop.policy.bans import Ban, find_ban
from ripstop.policy.cluster import Cluster
from ripstop.policy.facts import HostFacts
from ripstop.policy.lock_outs import LockOut, lock_outs, without_tunnel
from ripstop.policy.network import Address


class LockOutGuard:
    def __init__(self, excerpts: Excerpts, nodes: Nodes) -> None:
        self._excerpts = excerpts
        self._nodes = nodes
        self.local_facts: Callable[[], Mapping[str, HostFacts]] = dict
        """Under `ripstop up`, which takes its files before its agent can report anything."""

    async def refresh(self) -> None:
        """Hosts may report to another controller. Without the store, the edit fails anyway."""
        with suppress(Unavailable):
            await self._nodes.refresh()

    def bans_a_login(self, edit: Edit) -> bool:
        bans = [each for each in edit.objects.values() if isinstance(each, Ban)]
        logins = (login for host in self._hosts_with_logins().values() for login in host.logins)
        return any(find_ban(bans, login.source) for login in logins)

    def check_loss_of_tunnel(self, sources: Container[Address]) -> list[LockOut]:
        return list(without_tunnel(self._hosts_with_logins(), sources))

    def _hosts_with_logins(self) -> dict[str, HostFacts]:
        facts = facts_of(self._nodes.with_logins()) | dict(self.local_facts())
        return {node: host for node, host in facts.items() if host.logins}

    def check(self, edit: Edit) -> list[LockOut]:
        if not edit.changes:
            return []
        facts = self._hosts_with_logins()
        if not facts:
            return []
        sources = {login.source for host in facts.values() for login in host.logins}
        excerpt = self._excerpts.around(sources, edit)
        if not excerpt.is_changed:
            return []
        before, after = (Cluster(each, facts=facts) for each in (excerpt.before(), excerpt.after()))
        return list(lock_outs(before, after))
