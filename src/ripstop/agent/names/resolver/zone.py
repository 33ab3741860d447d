"""The names of the cluster's workloads."""

from collections.abc import Collection, Iterable

from ripstop.agent.names.domains import ZONE


class WorkloadZone:
    def __init__(self) -> None:
        self._addresses: dict[str, set[str]] = {}

    def change(self, added: Iterable[str], removed: Iterable[str]) -> None:
        """Each is like `db.shop=10.0.0.1`."""
        for name, _, address in (member.partition("=") for member in removed):
            if rest := self._addresses.pop(name, set()) - {address}:
                self._addresses[name] = rest
        for name, _, address in (member.partition("=") for member in added):
            self._addresses.setdefault(name, set()).add(address)

    def find(self, name: str, namespace: str) -> Collection[str] | None:
        """None if the name is for another server; empty if it is ours, and nobody has it."""
        if f".{name}".endswith(f".{ZONE}"):
            return self._addresses.get(name.removesuffix(f".{ZONE}"), ())
        return self._addresses.get(f"{name}.{namespace}") or self._addresses.get(name)
