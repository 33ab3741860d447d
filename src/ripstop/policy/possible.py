"""A pod that is not in the files, known only by its namespace and labels."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import ip_address

from ripstop.policy import labels
from ripstop.policy.base import Key, Lookup
from ripstop.policy.entities import entity_of
from ripstop.policy.flow import End
from ripstop.policy.inventory import POSSIBLE_POD, Workload
from ripstop.policy.labels import NO_LABELS, Labels
from ripstop.policy.network import MAX_PORT, PORT_PROTOCOLS, NamedPort, protocol_number
from ripstop.policy.profiles import namespace_profile, service_account_profile

OTHER = "*"
"""A namespace or a service account that nothing names."""
PORT_PREFIX, ADDRESS = "port:", "address:"
"""Written among the labels, which cannot hold a colon."""
NAME = re.compile(r"([\w-]*)(?:\{([^{}]*)\})?/\{([^{}]*)\}")

_LABEL = re.compile(r"\s*([\w./:-]+)\s*=\s*([\w./:-]*)\s*")


def parse_labels(text: str) -> dict[str, str] | None:
    """Reads `app=api,tier=web`."""
    found = [_LABEL.fullmatch(part) for part in text.split(",")] if text.strip() else []
    return {match[1]: match[2] for match in found if match} if all(found) else None


@dataclass(frozen=True)
class PossiblePod:
    namespace: str = OTHER
    labels: Labels = NO_LABELS
    """Those of its namespace and its service account have their prefixes."""

    @classmethod
    def parse(cls, text: str) -> "PossiblePod | None":
        """Reads what `name` gives."""
        if not (match := NAME.fullmatch(text)):
            return None
        outer, own = parse_labels(match[2] or ""), parse_labels(match[3])
        if outer is None or own is None:
            return None
        pod = cls(match[1] or OTHER, Labels(labels.prefixed(labels.NAMESPACE_PREFIX, outer) | own))
        with suppress(ValueError):
            pod.end(lambda _: None)
            return pod
        return None

    @cached_property
    def own_labels(self) -> str:
        own = (item for item in self.labels.items() if item[0] not in self._outer)
        return ",".join(f"{key}={value}" for key, value in sorted(own))

    @cached_property
    def namespace_labels(self) -> str:
        start = len(labels.NAMESPACE_PREFIX)
        return ",".join(f"{key[start:]}={self.labels[key]}" for key in self._outer)

    @cached_property
    def _outer(self) -> list[str]:
        return sorted(key for key in self.labels if key.startswith(labels.NAMESPACE_PREFIX))

    @cached_property
    def key(self) -> Key:
        place = "" if self.namespace == OTHER else self.namespace
        place += f"{{{self.namespace_labels}}}" if self.namespace_labels or not place else ""
        return Key(POSSIBLE_POD, place, f"{{{self.own_labels}}}")

    @property
    def name(self) -> str:
        """`shop/{app=api}`, or `{team=ops}/{}` in some other namespace."""
        return self.key.path

    def end(self, lookup: Lookup) -> End:
        own = {key: value for key, value in self.labels.items() if ":" not in key}
        account = own.get(labels.SERVICE_ACCOUNT, OTHER)
        workload = Workload(
            self.key._replace(namespace=self.namespace),
            Labels(own),
            (ip_address(self.labels[ADDRESS]),) if ADDRESS in self.labels else (),
            tuple(_port(*item) for item in self.labels.items() if item[0].startswith(PORT_PREFIX)),
            (namespace_profile(self.namespace), service_account_profile(self.namespace, account)),
            service_account=account,
            orchestrator=own.get(labels.ORCHESTRATOR, labels.KUBERNETES),
        )
        entity = entity_of(workload, lookup)
        assert entity
        entity = replace(entity, key=self.key, labels=Labels(own | entity.labels))
        return End(self.name, workload.addresses, entity)


def _port(key: str, value: str) -> NamedPort:
    protocol, _, number = value.partition("/")
    port = NamedPort(key.removeprefix(PORT_PREFIX), protocol_number(protocol), int(number))
    if port.protocol not in PORT_PROTOCOLS or not 1 <= port.port <= MAX_PORT:
        raise ValueError(f"{value} is not a port")
    return port
