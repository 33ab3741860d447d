"""Expected verdicts, which no change to a cluster's policy may break."""

from dataclasses import dataclass

from ripstop.policy.base import Object


@dataclass(frozen=True, slots=True)
class Row:
    """One expectation, still as text: only a cluster can say what its names mean."""

    line: int
    source: str
    destination: str
    protocol: str
    port: str
    allowed: bool

    def __str__(self) -> str:
        traffic = "/".join(filter(None, (self.protocol, self.port)))
        return (
            f"{'allow' if self.allowed else 'deny'} {self.source} -> {self.destination} {traffic}"
        )


@dataclass(frozen=True, slots=True)
class PolicyTest(Object):
    rows: tuple[Row, ...] = ()
    """Their lines are their places in the list, from 1."""
