"""The managers of policies, profiles and IP sets."""

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.manager import Manager
from ripstop.host.state import DesiredState
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import RESOLVER_SETS


class PolicyManager(Manager):
    def __init__(self, rules: DesiredState, callbacks: Callbacks) -> None:
        self._rules = rules
        self._callbacks = callbacks
        self._policies: dict[bytes, tuple[pb.PolicyID, pb.Policy | None]] = {}
        self._profiles: dict[str, pb.Profile | None] = {}

    def on_update(self, update: object) -> None:
        match update:
            case pb.PolicyUpdate():
                self._policies[update.id.SerializeToString()] = update.id, update.policy
            case pb.PolicyRemove():
                self._policies[update.id.SerializeToString()] = update.id, None
            case pb.ProfileUpdate():
                self._profiles[update.id.name] = update.profile
            case pb.ProfileRemove():
                self._profiles[update.id.name] = None

    def complete_deferred_work(self) -> None:
        for policy_id, policy in self._policies.values():
            if policy is None:
                self._rules.remove_policy(policy_id)
            else:
                self._rules.set_policy(policy_id, policy)
            self._callbacks.policy.emit(policy_id, policy)
        self._policies.clear()
        for name, profile in self._profiles.items():
            if profile is None:
                self._rules.remove_profile(name)
            else:
                self._rules.set_profile(name, profile)
            self._callbacks.profile.emit(name, profile)
        self._profiles.clear()


class IPSetManager(Manager):
    def __init__(self, rules: DesiredState, callbacks: Callbacks) -> None:
        self._rules = rules
        self._callbacks = callbacks
        self._pending: dict[str, list[pb.IPSetUpdate | pb.IPSetDeltaUpdate | pb.IPSetRemove]] = {}

    def on_update(self, update: object) -> None:
        match update:
            case pb.IPSetUpdate() | pb.IPSetRemove() if update.id not in RESOLVER_SETS:
                self._pending[update.id] = [update]
            case pb.IPSetDeltaUpdate() if update.id not in RESOLVER_SETS:
                self._pending.setdefault(update.id, []).append(update)

    def complete_deferred_work(self) -> None:
        for updates in self._pending.values():
            for update in updates:
                match update:
                    case pb.IPSetUpdate():
                        self._rules.set_ip_set(update)
                    case pb.IPSetDeltaUpdate():
                        self._rules.change_ip_set(update)
                    case pb.IPSetRemove():
                        self._rules.remove_ip_set(update.id)
                self._callbacks.ip_set.emit(update)
        self._pending.clear()
