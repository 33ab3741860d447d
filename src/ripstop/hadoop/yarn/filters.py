"""Reading a listing's filters. YARN takes an empty one for none, and drops what it cannot read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import TypeVar

StateT = TypeVar("StateT", bound=Enum)


def read_names(values: str | Iterable[str] | None) -> list[str] | None:
    if values is None:
        return None
    return [values] if isinstance(values, str) else list(values)


def read_states(
    kind: type[StateT], values: StateT | str | Iterable[StateT | str] | None
) -> list[StateT] | None:
    if values is None:
        return None
    listed = [values] if isinstance(values, str | Enum) else values
    return [read_state(kind, value) for value in listed]


def state_names(states: Iterable[Enum] | None) -> list[str]:
    """For the request. UNKNOWN is our name for a newer YARN's states, so it cannot be asked for."""
    names = [state.name for state in states or ()]
    return [] if "UNKNOWN" in names else names


def read_state(kind: type[StateT], value: object) -> StateT:
    state = kind.__members__.get(value.upper()) if isinstance(value, str) else value
    if not isinstance(state, kind):
        raise ValueError(f"{value!r} is no {kind.__name__}; use {', '.join(kind.__members__)}")
    return state


def queue_paths(names: Iterable[str], paths: Collection[str]) -> list[str]:
    """Takes a queue's last part for its path, as a submission does. Unknown names stay."""
    found = []
    for name in names:
        matches = [path for path in paths if name in (path, path.rpartition(".")[2])]
        if len(matches) > 1:
            raise ValueError(f"several queues are called {name}; write {' or '.join(matches)}")
        found += [name, *matches]
    return found


def is_in_queues(queue: str, paths: Iterable[str]) -> bool:
    return any(f"{queue}.".startswith(f"{path}.") for path in paths)


@dataclass(frozen=True)
class Period:
    """Both ends count. A time with no zone is local."""

    after: datetime | None
    before: datetime | None

    def __post_init__(self) -> None:
        for end in self.after, self.before:
            if end is not None and not isinstance(end, datetime):
                raise ValueError(f"{end!r} is not a datetime")

    def holds(self, moment: datetime | None) -> bool:
        """YARN itself takes an unfinished application to have finished in 1970."""
        if moment is None:
            return self.after is None and self.before is None
        return (self.after is None or self.after.timestamp() <= moment.timestamp()) and (
            self.before is None or moment.timestamp() <= self.before.timestamp()
        )

    def milliseconds(self) -> tuple[int | None, int | None]:
        """For the request, as a range that YARN accepts and that leaves out nothing wanted."""
        if self.after is None and self.before is None:
            return None, None
        begin = max(int(self.after.timestamp() * 1000) - 1, 0) if self.after else 0
        end = int(self.before.timestamp() * 1000) + 1 if self.before else 2**63 - 1
        return begin, max(begin, end)
