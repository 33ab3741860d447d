"""What `allow`, `deny`, `reject`, `limit`, `protect` and `rules` share."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import click

from ripstop.analysis.diff import diff
from ripstop.analysis.wording import some_of
from ripstop.cli import units
from ripstop.cli.changes import ChangeOptions, change_options, make_change, preview
from ripstop.cli.inputs import fetch
from ripstop.cli.local_service import fresh_host, is_fresh, is_stopped, start_if_fresh
from ripstop.cli.options.common import each_of, pick
from ripstop.cli.options.target import ControllerTarget
from ripstop.cli.output import BadInput, as_bad_input, print_notes
from ripstop.cli.reports.rule_notes import caveats
from ripstop.controller.catalog import key_message
from ripstop.manifests import ManifestError, Manifests, to_yaml
from ripstop.manifests.one_line import OneLineRule
from ripstop.manifests.one_line_words import ANYONE, End, end, ports
from ripstop.manifests.rule_list.listing import Listed
from ripstop.manifests.rule_list.overlap import covers
from ripstop.manifests.rule_list.plan import Plan
from ripstop.messages.admin_pb2 import ApplyResponse, ObjectChange
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint

_ENDS = "addresses or networks with commas between, KEY=VALUE labels, host:NAME, hosts or any"


def _read_end(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> End | None:
    """Each repeat adds to the list, where click would keep only the last."""
    try:
        if len(texts) > 1 and not all(end(text).nets for text in texts):
            raise ValueError("only addresses can be repeated; make a rule for each of these")
        return end(",".join(texts)) if texts else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def end_option(flag: str, name: str, help_text: str) -> Callable[[Any], Any]:
    return click.option(
        flag, name, metavar="WHO", multiple=True, callback=_read_end, help=help_text
    )


ports_argument = click.argument("words", metavar="[PORTS]...", nargs=-1)
out_option = click.option("--out", is_flag=True, help="It is about outgoing connections.")
yaml_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["yaml"]),
    help="Change nothing; print the objects, for `ripstop apply` or git.",
)
rule_options = each_of(
    [
        ports_argument,
        end_option("--from", "source", f"The senders: {_ENDS}."),
        end_option("--to", "destination", "The receivers, likewise."),
        out_option,
        click.option(
            "--on", "interface", metavar="INTERFACE", help="Only by this interface of the host."
        ),
        click.option("--comment", default="", help="Shown by `ripstop rules`."),
        click.option(
            "--before", type=click.IntRange(1), metavar="NUMBER", help="Put it before that rule."
        ),
        click.option("--delete", is_flag=True, help="Delete this rule."),
        yaml_option,
        change_options,
    ]
)


@dataclass(frozen=True)
class Written:
    """A rule as it was typed. An end is None if its option was not given."""

    action: str
    words: Sequence[str] = ()
    source: End | None = None
    destination: End | None = None
    out: bool = False
    interface: str | None = None
    rate: str | None = None
    comment: str = ""

    @property
    def local(self) -> End | None:
        return self.source if self.out else self.destination

    @property
    def peer(self) -> End | None:
        return self.destination if self.out else self.source

    def rule(self, ssh_ports: Collection[int] = (22,)) -> OneLineRule:
        # An empty word is usually a shell variable that was not set. It must not mean "all".
        given = (each for each in (*self.words, self.interface, self.rate) if each is not None)
        if not all(map(str.strip, given)):
            raise BadInput("an argument is empty; give it a value, or leave it out")
        with as_bad_input(ValueError):
            rule = OneLineRule(
                self.action,
                ports(" ".join(self.words), ssh_ports),
                self.source or ANYONE,
                self.destination or ANYONE,
                self.out,
                self.interface or "",
                self.rate or "",
                self.comment,
            )
            try:
                rule.document(0)
            except ManifestError as error:
                raise BadInput(f"{error.problems[0].message}; {error.problems[0].cure}") from None
        return rule

    def rule_in(self, plan: Plan) -> OneLineRule:
        """`ssh` is the port on which the hosts' servers listen."""
        rules = {self.rule(each) for each in _ssh_ports(plan, self.rule())} or {self.rule()}
        if len(rules) > 1:
            raise BadInput("SSH listens on different ports on these hosts; give a port's number")
        return rules.pop()


def _ssh_ports(plan: Plan, rule: OneLineRule) -> set[frozenset[int]]:
    endpoints = (each.endpoint for each in plan.selected(rule) if not rule.out)
    nodes = {each.node for each in endpoints if isinstance(each, HostEndpoint)}
    facts = (host for node, host in plan.cluster.facts.items() if node in nodes)
    found = {frozenset(each.port for each in host.failsafes if each.is_ssh) for host in facts}
    return found - {frozenset()}


def add_rule(action: str, given: dict[str, Any]) -> None:
    written, options = pick(Written, given | {"action": action}), given["options"]
    rule = written.rule()
    if not (rule.ports or rule.peer or rule.local or rule.interface):
        cure = f"to deny whatever no rule allows, run: ripstop protect{' --out' * rule.out}"
        raise click.UsageError(
            f"say what to {action}: ports such as 443/tcp, --from or --to"
            + f"; {cure}" * (not rule.admits)
        )
    if given["output"] and (given["delete"] or given["before"]):
        raise click.UsageError("-o prints one rule; `ripstop rules -o yaml` prints them in order")
    plan = Plan(Manifests() if given["output"] else read_cluster(options.controller))
    rule = written.rule_in(plan)
    if given["delete"]:
        if not (found := plan.find(rule)):
            raise BadInput(printable(f"there is no rule `{rule.text}`; {_instead(plan, rule)}"))
        plan.remove([found])
    else:
        require_clear_target(plan.cluster, written)
        before = numbered_rule(plan, given["before"]) if given["before"] else None
        is_for_those_allowed = action == "limit" and written.peer is None and not before
        with as_bad_input(ValueError):
            if not (is_for_those_allowed and plan.limit_those_allowed(rule)):
                plan.add_and_restrict(rule, before)
    if given["output"]:
        print_objects(plan)
    else:
        carry_out(plan, options)


def _instead(plan: Plan, missing: OneLineRule) -> str:
    for listed in plan.listed:
        rule = listed.rule
        if rule and rule.admits == missing.admits and not rule.is_default and covers(rule, missing):
            return (
                f"it is part of {listed}, so add a rule for what should stay, and delete that one"
            )
    return "`ripstop rules` lists them"


def read_cluster(controller: ControllerTarget) -> Manifests:
    try:
        return fresh_host() if is_fresh(controller) else fetch(controller)
    except BadInput:
        if is_stopped(controller):
            raise BadInput(
                f"{units.UP} is stopped, and has policy from before that may close ports; "
                f"to go on with that, first run: systemctl enable --now {units.UP}"
            ) from None
        raise


def require_clear_target(cluster: Cluster, written: Written) -> None:
    option, hosts = "--from" if written.out else "--to", sorted(cluster.facts)
    if written.local is None and len(hosts) > 1:
        raise BadInput(
            f"this cluster has the hosts {some_of(hosts)}; say where the rule holds: "
            f"{option} host:{hosts[0]}, {option} KEY=VALUE, or for all of them {option} hosts"
        )
    own = [address for facts in cluster.facts.values() for address in facts.interfaces]
    local = written.local or ANYONE
    is_received = (net.is_multicast or each in net for net in local.nets for each in own)
    if own and local.nets and not any(is_received):
        cure = "leave out --out" if written.out else "add --out"
        raise BadInput(
            f"{option} {local.text}: no host has such an address; for another machine, {cure}, "
            "and for a workload, give its labels"
        )


def numbered_rule(plan: Plan, number: int) -> Listed:
    if not 0 < number <= len(plan.listed):
        raise BadInput(f"there is no rule {number}; `ripstop rules` lists them")
    return plan.listed[number - 1]


def print_objects(plan: Plan) -> None:
    click.echo(to_yaml((each.body for each in plan.documents), compact=True), nl=False)


def carry_out(plan: Plan, options: ChangeOptions) -> None:
    """On a single host it returns once the rules are in force."""
    if options.dry_run and is_fresh(options.controller):
        keys = sorted(each.key for each in plan.documents)
        created = [ObjectChange(key=key_message(key), action="created") for key in keys]
        preview(ApplyResponse(changes=created), diff(plan.cluster, plan.outcome()), options.as_json)
    else:
        start_if_fresh(options)
        texts = [each.to_json() for each in plan.documents]
        deleted = [key_message(key) for key in plan.deleted]
        make_change(
            replace(options, wait=options.wait or len(plan.cluster.facts) == 1),
            lambda client, **how: client.apply(texts, delete=deleted, **how),
        )
    for line in _summary(plan, options.dry_run):
        click.echo(printable(line), err=options.as_json)
    print_notes(caveats(plan))


def _summary(plan: Plan, is_dry: bool) -> Iterator[str]:
    yield from (f"{'would delete' if is_dry else 'deleted'} {gone}" for gone in plan.removed)
    changed = {each.key for each in plan.documents}
    for listed in filter(None, map(plan.find, plan.asked)):
        state = "" if listed.policy.key in changed else " (is there already)"
        yield f"{'would be ' * is_dry}rule {listed.number}: {listed.text}{state}"


def is_interactive() -> bool:
    return sys.stdin.isatty()


def confirm(question: str) -> None:
    if not click.confirm(question, err=True):
        raise BadInput("nothing was changed")
