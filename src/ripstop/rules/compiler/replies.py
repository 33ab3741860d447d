"""The way of a reply that has to be judged: by the host policy that its connection came past.

These chains mirror those of `hooks`. A workload's own chains judge replies themselves.
"""

from collections.abc import Iterable, Iterator

from ripstop.host.policies import Direction
from ripstop.host.state import DesiredState
from ripstop.rules.compiler.connections import Connections, unjudged_replies
from ripstop.rules.compiler.forwarded import Forwarded
from ripstop.rules.compiler.hosts import Hosts
from ripstop.rules.form import Chain, Jump, Match, Rule, Stage, rule
from ripstop.rules.ruleset import Ruleset

_IN, _OUT = Direction.INGRESS, Direction.EGRESS


class Replies:
    """Each method gives the rules that send a reply to be judged, if any policy could deny it."""

    def __init__(
        self,
        ruleset: Ruleset,
        desired: DesiredState,
        hosts: Hosts,
        connections: Connections,
        not_admitted: tuple[Match, ...],
    ) -> None:
        self._ruleset = ruleset
        self._is_cutting = desired.settings.cut_established
        self._hosts = hosts.for_replies()
        self._forwarded = Forwarded(ruleset, desired, to_replies=True)
        self._connections = connections
        self._not_admitted = not_admitted

    def to_host(self) -> Iterator[Rule]:
        if self._is_cutting:
            policies = self._hosts.untracked(_OUT), self._hosts.normal(_OUT, Stage.FILTER)
            yield from self._judge("reply-to-host", self._calls(*policies))

    def from_host(self) -> Iterator[Rule]:
        if self._is_cutting:
            policies = *self._early(), self._hosts.normal(_IN, Stage.FILTER)
            yield from self._judge("reply-from-host", self._calls(*policies))

    def from_host_to_workload(self) -> Iterator[Rule]:
        if self._is_cutting:
            yield from self._judge("reply-to-workload", self._calls(*self._early()))

    def forwarded(self) -> Iterator[Rule]:
        if self._is_cutting:
            docker = self._hosts.docker_ports()
            published = docker and self._forwarded.published_ports(docker)
            rules = self._calls(*self._early(), self._hosts.forwarded(_IN), published)
            if onwards := self._hosts.forwarded(_OUT):
                rules.append(rule(Jump(onwards)))
            yield from self._judge("reply-forwarded", rules)

    def _early(self) -> tuple[str | None, ...]:
        return self._hosts.untracked(_IN), self._hosts.pre_dnat()

    def _calls(self, *chains: str | None) -> list[Rule]:
        return [rule(*self._not_admitted, Jump(chain)) for chain in chains if chain]

    def _judge(self, name: str, rules: list[Rule]) -> Iterable[Rule]:
        if not rules:
            return ()
        chain = Chain(Stage.FILTER, (*unjudged_replies(self._ruleset.family), *rules))
        return self._connections.replies(Jump(self._ruleset.put(name, chain)))
