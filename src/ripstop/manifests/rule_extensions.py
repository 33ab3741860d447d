"""What a rule can say in Ripstop, and not in Calico.

An API server prunes the fields that it does not know, which would widen a rule. It refuses an
apiVersion that it does not know, so these are read only under Ripstop's own.
"""

import re
from dataclasses import replace

from ripstop.manifests.fields import Field
from ripstop.manifests.problems import quoted
from ripstop.policy.policies import RATE_UNITS, Action, RateLimit, Rule

API_VERSION = "ripstop/v1"
FIELDS = ("interfaces", "notInterfaces", "rateLimit")
REJECT = "Reject"
MAX_RATE = 10_000
MAX_INTERFACES = 8

_INTERFACE = re.compile(r"(?!\.\.?$)(?!.{16})[A-Za-z0-9_.][A-Za-z0-9_.-]*\*?")
_RATE = re.compile(rf"([0-9]{{1,9}}) ?/ ?({'|'.join(RATE_UNITS)})")


def extended(rule: Rule, field: Field) -> Rule:
    rejects = field["action"].text() == REJECT
    used = [field[name] for name in FIELDS if name in field.mapping()]
    used += [field["action"]] * rejects
    if not used:
        return rule
    document = field
    while document.parent is not None:
        document = document.parent
    if document["apiVersion"].text() != API_VERSION:
        cure = f"change the apiVersion to {API_VERSION}, which keeps the file from Calico"
        what = f"{REJECT} is" if used[0].name == "action" else "is"
        used[0].error(f"{what} Ripstop's own, and Calico cannot enforce it", cure)
        return rule
    _check_stage(rule, field, document["spec"], rejects)
    return replace(
        rule,
        rejects=rejects,
        interfaces=_interfaces(field["interfaces"]),
        not_interfaces=_interfaces(field["notInterfaces"]),
        rate_limit=_rate_limit(field["rateLimit"]),
    )


def _check_stage(rule: Rule, field: Field, spec: Field, rejects: bool) -> None:
    if field["rateLimit"] and rule.action is not Action.ALLOW:
        field["rateLimit"].error("needs action: Allow", "put it on the rule that allows this")
    elif field["rateLimit"] and spec["doNotTrack"].boolean():
        field["rateLimit"].error("counts connections, which need tracking", "remove doNotTrack")
    for option in ("doNotTrack", "preDNAT") if rejects else ():
        if spec[option].boolean():
            field["action"].error(f"the kernel cannot reject with {option}", "use Deny")


def _interfaces(field: Field) -> tuple[str, ...]:
    items = field.items()
    if field.node and not items:
        field.error("is empty", "name an interface, as in [wg0], or remove it")
    if len(items) > MAX_INTERFACES:
        field.error(f"has more than {MAX_INTERFACES} names", 'use a prefix, as in "wg*"')
    cure = "use at most 15 letters, digits, '-', '_' and '.', with a final * for a prefix"
    return tuple(item.matching(_INTERFACE, "an interface name", cure) for item in items)


def _rate_limit(field: Field) -> RateLimit | None:
    if not field.node:
        return None
    if isinstance(field.node.value, str):
        field.error("needs a rate", "write it as in rateLimit: {rate: 12/minute, burst: 6}")
        return None
    rate = field.only("rate", "burst")["rate"].required("12/minute")
    text = rate.text()
    found = _RATE.fullmatch(text.strip().lower())
    if not found or not 1 <= int(found[1]) <= MAX_RATE:
        cure = f"write 1 to {MAX_RATE} per second, minute, hour or day, as in 12/minute"
        rate.error(f"{quoted(text)} is not a rate", cure)
        return None
    count, unit = int(found[1]), found[2]
    rate.normalize(f"{count}/{unit}")
    burst = field["burst"].integer(1, MAX_RATE) or count
    # iptables' arithmetic overflows beyond that.
    if burst > (daily := count * RATE_UNITS["day"] // RATE_UNITS[unit]):
        field["burst"].error("is more than the rate gives in a day", f"use at most {daily}")
    return RateLimit(count, unit, burst)
