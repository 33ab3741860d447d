"""Which rule decided, in the 63 characters of an NFLOG prefix."""

from typing import NamedTuple

from ripstop.rules.names import sanitise

_VERDICTS = {"A": "allow", "D": "deny", "P": "pass", "W": "would-deny"}
_DIRECTIONS = {"I": "ingress", "E": "egress", "-": ""}
_MAX_OWNER = 48


def owner_label(kind: str, name: str, namespace: str = "") -> str:
    """How a policy (by its kind), a "Profile" or a "Tier" appears in a `Decision`."""
    initials = "".join(filter(str.isupper, kind)) if kind.endswith("Policy") else kind
    return sanitise("/".join(filter(None, (initials, namespace, name))), _MAX_OWNER)


class Decision(NamedTuple):
    verdict: str
    direction: str
    """Empty for a drop that is not policy's. Then the owner is its reason."""
    owner: str
    """Empty when nothing allowed the packet."""
    rule: int
    """Counting from 1; 0 for the end of a tier."""

    @property
    def prefix(self) -> str:
        head = self.verdict[0] + (self.direction[:1] or "-")
        return f"{head.upper()}{self.rule}|{self.owner}"

    @classmethod
    def parse(cls, prefix: str) -> "Decision":
        head, bar, owner = prefix.partition("|")
        if not bar or head[:1] not in _VERDICTS or head[1:2] not in _DIRECTIONS:
            raise ValueError(f"{prefix!r} does not describe a decision")
        return cls(_VERDICTS[head[0]], _DIRECTIONS[head[1]], owner, int(head[2:]))
