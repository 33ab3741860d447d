"""The manager of policies, profiles and IP sets."""

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.manager import Manager
from ripstop.host.state import DesiredState
from ripstop.host.updates import IpSetDelta, IpSetUpdate, PolicyUpdate
from ripstop.messages.names import WORKLOAD_NAMES


class PolicyManager(Manager):
    """Defers nothing, since an edit to the desired state only records."""

    def __init__(self, rules: DesiredState, callbacks: Callbacks) -> None:
        self._rules = rules
        self._callbacks = callbacks

    def on_update(self, update: object) -> None:
        match update:
            case PolicyUpdate(key, policy):
                self._rules.set_policy(key, policy)
                if key.is_profile:
                    self._callbacks.profile.emit(key.name, policy)
                else:
                    self._callbacks.policy.emit(key, policy)
            case IpSetUpdate(name, members, has_ports) if name != WORKLOAD_NAMES:
                if members is None:
                    self._rules.remove_ip_set(name)
                else:
                    self._rules.set_ip_set(name, members, has_ports)
                self._callbacks.ip_set.emit(update)
            case IpSetDelta(name, added, removed) if name != WORKLOAD_NAMES:
                self._rules.change_ip_set(name, added, removed)
                self._callbacks.ip_set.emit(update)
