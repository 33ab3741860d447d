"""Reading a listing's filters. YARN takes an empty one for none, and drops what it cannot read."""

from collections.abc import Iterable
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
    return [_read_state(kind, value) for value in listed]


def state_names(states: Iterable[Enum] | None) -> list[str]:
    """For the request. UNKNOWN is our name for a newer YARN's states, so it cannot be asked for."""
    names = [state.name for state in states or ()]
    return [] if "UNKNOWN" in names else names


def _read_state(kind: type[StateT], value: object) -> StateT:
    state = kind.__members__.get(value.upper()) if isinstance(value, str) else value
    if not isinstance(state, kind):
        raise ValueError(f"{value!r} is no {kind.__name__}; use {', '.join(kind.__members__)}")
    return state
