"""Finding the policies that made a write fail, by writing them where no packet goes."""

from collections.abc import Iterator, Sequence

from ripstop.host.policies import PolicyKey
from ripstop.kernel.firewall.tables import Tables
from ripstop.rules.compiler.compiler import Compiler
from ripstop.rules.form import Chain, Stage
from ripstop.rules.ruleset import Changes, Ruleset

_PREFIX = "t-"
"""Of neither bank. Should anything be left under it, the banks' next comparison removes that."""


def find_refused(
    tables: Tables, compiler: Compiler, keys: Sequence[PolicyKey]
) -> dict[PolicyKey, str]:
    """Each with the kernel's error. None is to blame if the kernel takes nothing at all."""
    nothing = Ruleset(tables.family)
    nothing.put("nothing", Chain(Stage.FILTER, ()))
    try:
        tables.read()
        refused = {} if _error(tables, nothing) else dict(_bisect(tables, compiler, keys))
        return {} if refused and _error(tables, nothing) else refused
    except OSError:
        return {}


def _bisect(
    tables: Tables, compiler: Compiler, keys: Sequence[PolicyKey]
) -> Iterator[tuple[PolicyKey, str]]:
    if not (error := _error(tables, compiler.policy_rules(keys))):
        return
    if len(keys) == 1:
        yield keys[0], error
    elif half := len(keys) // 2:
        yield from _bisect(tables, compiler, keys[:half])
        yield from _bisect(tables, compiler, keys[half:])


def _error(tables: Tables, ruleset: Ruleset) -> str:
    everything, error = Changes(set(ruleset.items)), ""
    try:
        tables.write(_PREFIX, ruleset, everything)
    except OSError as refusal:
        error = str(refusal)
        tables.read()
    tables.write(_PREFIX, Ruleset(tables.family), everything)
    return error
