"""The result of `ripstop exposed`, as a table and as JSON."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ripstop.analysis.exposure import Decision, Exposure
from ripstop.analysis.wording import count, some_of
from ripstop.manifests.rule_list.listing import Listed
from ripstop.policy.facts import Listener
from ripstop.policy.network import protocol_name

_MAX_BANS = 3
_CITED = re.compile(r"rule \d+ of (GlobalNetworkPolicy [^\s,]+)")
HEADER = "HOST", "PORT", "ADDRESS", "OWNER", "REACHABLE BY", "DECIDED BY"
CHANGE_HEADER = "HOST", "PORT", "ADDRESS", "OWNER", "REACHABLE BY", "AFTERWARDS"


def as_rows(
    exposures: Iterable[Exposure], rules: Iterable[Listed] = ()
) -> Iterator[tuple[str, ...]]:
    """A port that several rules decide has a row for each.

    A one-line rule has the number that `ripstop rules` shows, not that within its policy.
    """
    one_line = {str(each.policy.key): str(each) for each in rules if each.rule}
    for exposure in exposures:
        start = _socket(exposure)
        for who, decision in _lines(exposure):
            origin = decision.origin if decision.origin and decision.origin.line else None
            reason = _CITED.sub(lambda found: one_line.get(found[1], found[0]), decision.reason)
            yield *start, who, reason + (f" ({origin})" if origin else "")
            start = "", "", "", ""


def as_change(
    before: Iterable[Exposure], after: Iterable[Exposure]
) -> tuple[list[tuple[str, ...]], list[str]]:
    """The rows, and the ports that close to somebody."""
    old: dict[tuple[str, Listener], set[object]] = defaultdict(set)
    shown: dict[tuple[str, Listener], dict[str, None]] = defaultdict(dict)
    for each in before:
        old[each.host, each.listener] |= _admitted(each)
        shown[each.host, each.listener][_who(each)] = None
    rows: list[tuple[str, ...]] = []
    closing: dict[str, None] = {}
    for each in after:
        key, start = (each.host, each.listener), _socket(each)
        closes = each.reach != "everyone" and not old[key] <= _admitted(each)
        rows.append((*start, " or ".join(shown[key]), _who(each) + " (closes)" * closes))
        if closes:
            closing[start[1]] = None
    return rows, list(closing)


def _admitted(exposure: Exposure) -> set[object]:
    ends = (end for each in exposure.decisions if each.allowed for end in each.ends)
    return {*exposure.networks, *ends}


def _who(exposure: Exposure) -> str:
    if exposure.reach != "some":
        return exposure.reach
    return some_of(sorted(map(str, _admitted(exposure))))


def _socket(exposure: Exposure) -> tuple[str, str, str, str]:
    listener = exposure.listener
    address = "*" if listener.is_dual_stack else str(listener.address)
    if exposure.interfaces:
        address += f" on {some_of(exposure.interfaces)}"
    port = f"{protocol_name(listener.protocol)}/{listener.port}"
    return exposure.host, port, address, _owner(exposure)


def _lines(exposure: Exposure) -> Iterator[tuple[str, Decision]]:
    decisions = exposure.decisions
    if exposure.reach in ("nobody", "this host"):
        yield exposure.reach, max(decisions, key=lambda each: bool(each.networks))
        return
    allowing = [each for each in decisions if each.allowed]
    if exposure.reach == "everyone":
        allowing = [each for each in allowing if each.networks]
        if len(allowing) == 1:
            yield "everyone", allowing[0]
            yield from _bans(decisions)
            return
    yield from ((_senders(each), each) for each in allowing)
    yield from ((f"not {_senders(each)}", each) for each in decisions if _is_exception(each))
    yield from _bans(decisions)


def _bans(decisions: Iterable[Decision]) -> Iterator[tuple[str, Decision]]:
    bans = [each for each in decisions if each.by_ban]
    yield from ((f"not {_senders(each)}", each) for each in bans[:_MAX_BANS])
    if rest := bans[_MAX_BANS:]:
        yield "not others", Decision(False, count(len(rest), "more ban"))


def _is_exception(decision: Decision) -> bool:
    """A Deny for all the rest says nothing that the lines before it did not."""
    is_rest = any(net.startswith(("0.0.0.0/0", "::/0")) for net in decision.networks)
    return not decision.allowed and decision.by_rule and bool(decision.networks) and not is_rest


def _senders(decision: Decision) -> str:
    if decision.selector:
        return f"{decision.selector} ({some_of(decision.networks + decision.ends)})"
    return some_of(decision.networks or decision.ends)


def _owner(exposure: Exposure) -> str:
    listener = exposure.listener
    if exposure.is_published:
        return f"workload {listener.container}"
    if listener.forwards_to:
        return "Docker container {} port {}".format(*listener.forwards_to)
    if not listener.pid:
        return "the kernel" if listener.serves else "unknown"
    container = f" in container {listener.container}" if listener.container else ""
    return f"{listener.process}[{listener.pid}]{container}"


def as_json(exposure: Exposure) -> dict[str, object]:
    listener, target = exposure.listener, exposure.listener.forwards_to
    return {
        "host": exposure.host,
        "protocol": protocol_name(listener.protocol),
        "port": listener.port,
        "address": "*" if listener.is_dual_stack else str(listener.address),
        "interfaces": list(exposure.interfaces),
        "process": listener.process or None,
        "pid": listener.pid or None,
        "container": listener.container or None,
        "published": exposure.is_published or target is not None,
        "forwards_to": target and {"address": str(target[0]), "port": target[1]},
        "reach": exposure.reach,
        "networks": list(exposure.networks),
        "decisions": [
            {
                "verdict": "allow" if each.allowed else "deny",
                "reason": each.reason,
                "origin": str(each.origin) if each.origin else None,
                "selector": each.selector or None,
                "networks": list(each.networks),
                "ends": list(each.ends),
            }
            for each in exposure.decisions
        ],
    }
