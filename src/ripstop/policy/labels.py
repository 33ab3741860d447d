"""Label maps, and the labels through which scoping works."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NoReturn

from ripstop.plumbing.sharing import shared
from ripstop.policy.selector import equals

KUBERNETES = "k8s"

NAME = "projectcalico.org/name"
NAMESPACE = "projectcalico.org/namespace"
ORCHESTRATOR = "projectcalico.org/orchestrator"
SERVICE_ACCOUNT = "projectcalico.org/serviceaccount"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
NAMESPACE_PREFIX = "pcns."
SERVICE_ACCOUNT_PREFIX = "pcsa."

# Nodes and service backends are selectable too, but only by the peers made for them. No key that
# a user can write holds a colon, so these can be neither forged nor selected by accident.
ROLE = "ripstop:role"
BACKEND_OF = "ripstop:service"
NODE_PREFIX = "node:"

IS_POD = equals(ORCHESTRATOR, KUBERNETES)


class Labels(dict[str, str]):
    """A dict that cannot change, and so can be hashed."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type["Labels"], tuple[dict[str, str]]]:
        return Labels, (dict(self),)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("labels cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


NO_LABELS = Labels()


def shared_labels(labels: Mapping[str, str]) -> Labels:
    """The same object as for equal labels a short while ago, so that replicas have one copy."""
    return _labels_of(*labels, *labels.values())


@lru_cache(maxsize=4096)
def _labels_of(*keys_then_values: str) -> Labels:
    texts, count = list(map(shared, keys_then_values)), len(keys_then_values) // 2
    return Labels(zip(texts[:count], texts[count:], strict=True))


def of_ordinal(stateful_set: str, ordinal: int) -> dict[str, str]:
    return {POD_NAME: f"{stateful_set}-{ordinal}", POD_INDEX: str(ordinal)}


def prefixed(prefix: str, labels: Mapping[str, str]) -> Labels:
    return Labels({prefix + key: value for key, value in labels.items()})
