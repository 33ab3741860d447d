"""Profiles as dataplane messages, kept while an endpoint names them."""

from collections.abc import Iterable

from ripstop.calc.dependencies import Dependencies, RefCounter
from ripstop.calc.ip_sets import IpSets
from ripstop.calc.rule_messages import RuleTranslation
from ripstop.calc.shares import Item, Shares
from ripstop.messages import dataplane_pb2 as pb
from ripstop.policy.base import Key, Lookup
from ripstop.policy.policies import Action, Profile, Rule
from ripstop.policy.profiles import find_profile, profile_dependencies
from ripstop.policy.services import expand_services, service_dependencies

_DENY_ALL = (Rule(Action.DENY),)
_ABSENT = Profile(Key("Profile", "", ""), _DENY_ALL, _DENY_ALL)


class Profiles:
    def __init__(self, lookup: Lookup, sets: IpSets, shares: Shares) -> None:
        self._lookup = lookup
        self._sets = sets
        self._shares = shares
        self._items: dict[str, Item] = {}
        self._users = RefCounter[str]()
        self._dependencies = Dependencies[str]()

    def acquire(self, name: str) -> Item:
        if name not in self._items:
            self._items[name] = Item(*self._translate(name))
        self._users.acquire(name)
        return self._items[name]

    def release(self, names: Iterable[str]) -> None:
        self._users.release(names)

    def on_changes(self, keys: Iterable[Key]) -> None:
        for name in self._dependencies.readers_of(keys):
            self._sets.release(self._items[name].needs)
            self._shares.rewrite(self._items[name], *self._translate(name))

    def end_batch(self) -> None:
        for name in self._users.take_unused():
            self._sets.release(self._items.pop(name).needs)
            self._dependencies.record(name, ())

    def _translate(self, name: str) -> tuple[pb.ToDataplane, tuple[Item, ...]]:
        profile = find_profile(name, self._lookup) or _ABSENT
        looked_up = (*profile_dependencies(name), *service_dependencies(profile))
        self._dependencies.record(name, looked_up)
        rules = RuleTranslation(expand_services(profile, self._lookup), self._sets)
        body = pb.Profile(inbound_rules=rules.inbound, outbound_rules=rules.outbound)
        update = pb.ProfileUpdate(id=pb.ProfileID(name=name), profile=body)
        return pb.ToDataplane(profile_update=update), rules.needs
