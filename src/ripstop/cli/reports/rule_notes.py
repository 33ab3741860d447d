"""Where a change of one-line rules does less, or more, than its author may think."""

import shlex
from collections.abc import Iterator

from ripstop.analysis.wording import some_of
from ripstop.cli.reports.policy_notes import about_interface, overtaken_denies
from ripstop.cli.reports.published_notes import overruled
from ripstop.manifests.one_line import OneLineRule, protection
from ripstop.manifests.one_line_words import PING, Ports, ports_as_text
from ripstop.manifests.rule_list.listing import Listed
from ripstop.manifests.rule_list.overlap import covers, may_overlap, ports_overlap
from ripstop.manifests.rule_list.plan import Plan
from ripstop.manifests.rule_list.restrictions import open_ssh_failsafes
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.network import PORT_PROTOCOLS, PortRange


def caveats(plan: Plan) -> Iterator[str]:
    yield from plan.notes
    outcome = plan.outcome()
    for rule in plan.asked:
        if listed := plan.find(rule):
            yield from _about_labels(plan, rule)
            if rule.interface:
                yield from about_interface(plan.cluster, plan.selected(rule), rule.interface)
            yield from _about_order(plan, rule, listed)
            yield from _about_failsafes(plan, outcome, rule)
            if rule.ports != PING and (later := overtaken_denies(outcome, [listed.policy])):
                yield f"this comes before the Deny rules of {some_of(later)}"
    yield from _about_ssh(plan.cluster, outcome)
    known = set(
        overruled(plan.cluster, (each for each in plan.listed if each.rule not in plan.asked))
    )
    yield from (each for each in overruled(outcome, plan.listed) if each not in known)
    for rule in plan.asked:
        if rule.admits and plan.selected(rule) and not _closes_the_rest(plan, rule):
            option = " --out" * rule.out
            if rule.local.selector:
                option += f" {'--from' if rule.out else '--to'} {shlex.quote(rule.local.text)}"
            yield f"what no rule names is still open; to close it, run: ripstop protect{option}"


def _closes_the_rest(plan: Plan, rule: OneLineRule) -> bool:
    (rest,) = (each for each in protection(rule.local, out=rule.out) if each.is_default)
    return plan.is_denied_by_default(rest)


def _about_labels(plan: Plan, rule: OneLineRule) -> Iterator[str]:
    if not plan.selected(rule):
        what = f"matches {rule.local.text}" if rule.local.selector else "is an enforced host"
        yield f"nothing {what} at present, so nothing enforces this rule yet"
    selector = rule.peer.selector
    if selector and not any(selector.matches(each.labels) for each in plan.cluster.entities):
        yield f"nothing matches {rule.peer.text} at present"


def _about_order(plan: Plan, rule: OneLineRule, own: Listed) -> Iterator[str]:
    partly, needless = [], []
    for listed in plan.listed:
        other = listed.rule
        if other is None or listed is own or other.is_default or rule.is_default:
            continue
        is_earlier, is_alike = listed.number < own.number, other.action == rule.action
        if covers(other, rule) and is_alike:
            yield f"rule {own.number} adds nothing to {listed}; to narrow that one, delete it"
        elif covers(other, rule) and is_earlier:
            yield f"rule {own.number} is shadowed: {listed} comes first, and matches all of it"
        elif covers(other, rule) and other.admits and rule.admits and other.peer != rule.peer:
            yield f"{listed} still lets the others in; to keep them out, delete it"
        elif covers(rule, other) and not is_earlier:
            yield f"{listed} is now shadowed: rule {own.number} comes first, and matches all of it"
        elif covers(rule, other) and is_alike:
            needless.append(str(listed))
        elif is_earlier and not is_alike and may_overlap(rule, other) and plan.meet(rule, other):
            partly.append(str(listed))
    if needless:
        yield f"rule {own.number} is wider than {some_of(needless)}"
    if partly:
        yield f"part of the traffic of rule {own.number} is first decided by {some_of(partly)}"


def _about_failsafes(plan: Plan, outcome: Cluster, rule: OneLineRule) -> Iterator[str]:
    if rule.admits or rule.is_default:
        return
    hosts = (each for each in plan.selected(rule) if isinstance(each.endpoint, HostEndpoint))
    kept = set()
    for failsafe in {each for host in hosts for each in outcome.failsafes_of(host)}:
        port = Ports(failsafe.protocol, PortRange(failsafe.port, failsafe.port))
        names_source = rule.source and all(net.prefixlen for net in rule.source.nets)
        gives_way = failsafe.is_ssh and (port in rule.ports or names_source)
        is_met = failsafe.direction is rule.direction and ports_overlap(rule.ports, [port])
        if is_met and not gives_way and port.protocol in PORT_PROTOCOLS:
            kept.add(port)
    # Whoever denies an address does not expect to hear about DHCP.
    if kept and (rule.ports or rule.out or not rule.source):
        yield f"a failsafe keeps {ports_as_text(kept)} open all the same"


def _about_ssh(before: Cluster, after: Cluster) -> Iterator[str]:
    def open_hosts(cluster: Cluster) -> set[str]:
        return {host.endpoint.node for host, _ in open_ssh_failsafes(cluster) if host.endpoint}

    if hosts := sorted(open_hosts(after) - open_hosts(before)):
        yield (
            f"no rule allows SSH to {some_of(hosts)} any more, so its failsafe is back: SSH is "
            "open to all whom no rule denies"
        )
