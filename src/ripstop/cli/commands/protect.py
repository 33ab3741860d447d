"""`ripstop protect`"""

import click

from ripstop.analysis.exposure import exposed
from ripstop.cli import one_line
from ripstop.cli.changes import ChangeOptions, change_options
from ripstop.cli.output import BadInput, aligned, print_notes
from ripstop.cli.progress import progress
from ripstop.cli.reports import exposed as report
from ripstop.manifests import Manifests
from ripstop.manifests.one_line_words import End
from ripstop.manifests.rule_list.plan import Plan
from ripstop.plumbing.text import printable
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.protection import closed_by_default


@click.command()
@one_line.ports_argument
@one_line.end_option("--to", "destination", "What to protect: KEY=VALUE, host:NAME or hosts.")
@one_line.out_option
@one_line.end_option("--from", "source", "With --out, in place of --to.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@one_line.yaml_option
@change_options
def command(
    words: tuple[str, ...],
    destination: End | None,
    out: bool,
    source: End | None,
    yes: bool,
    output: str | None,
    options: ChangeOptions,
) -> None:
    """Deny what no rule allows, but for SSH, ping and the PORTS that you give.

    It first shows what listens and what will close, and asks. On a fresh install it starts the
    service.

    \b
    Examples:
      ripstop protect 80,443/tcp
      ripstop protect --to app=db --dry-run
    """
    written = one_line.Written("allow", words, source, destination, out)
    if written.peer is not None or (written.local and written.local.nets):
        raise click.UsageError(
            f"protect takes only {'--from' if out else '--to'} with labels, host:NAME or hosts; "
            "first give other conditions to `ripstop allow`"
        )
    written.rule()
    plan = Plan(Manifests() if output else one_line.read_cluster(options.controller))
    one_line.require_clear_target(plan.cluster, written)
    rule = written.rule_in(plan)
    if rule.ports:
        plan.add(rule)
    plan.protect(rule.local, out=out)
    if output:
        one_line.print_objects(plan)
        return
    endpoints = [each.endpoint for each in plan.selected(rule)]
    if not endpoints:
        raise BadInput(
            f"nothing matches {rule.local.text}; `ripstop get all -A` shows what there is"
            if rule.local
            else "no host would be protected; `ripstop enforce` puts a joined host under policy"
        )
    hosts = [each.node for each in endpoints if isinstance(each, HostEndpoint)]
    closed = closed_by_default(plan.outcome().objects.values(), rule.direction)
    if left_open := sorted(set(hosts) - closed):
        raise BadInput(
            f"{left_open[0]} would stay open: a policy allows everything there, or an interface "
            "has an endpoint that this does not select; `ripstop exposed` shows what decides"
        )
    question = "This closes every connection that no rule allows; --dry-run lists them."
    if len(hosts) == len(endpoints) and not out:
        question = _show_ports(plan, hosts, options.as_json)
    if question and plan.documents and not (yes or options.dry_run):
        if not one_line.is_interactive():
            raise BadInput(f"{question} If that is meant, add --yes. Nothing was changed.")
        one_line.confirm(f"{question} Go on?")
    one_line.carry_out(plan, options)


def _show_ports(plan: Plan, hosts: list[str], to_stderr: bool) -> str:
    """Returns what the user must agree to, if anything."""
    with progress("judging every port"):
        before, after = exposed(plan.cluster, hosts), exposed(plan.outcome(), hosts)
    rows, closing = report.as_change(before, after)
    lines = aligned([list(map(printable, row)) for row in (report.CHANGE_HEADER, *rows)])
    if rows:
        click.echo("\n".join(lines) + "\n", err=to_stderr)
    facts = plan.cluster.facts
    problems = {
        host: facts[host].problem if host in facts else "it has not joined" for host in hosts
    }
    print_notes(f"{host}: {problem}" for host, problem in problems.items() if problem)
    if closing:
        return f"This closes {', '.join(closing)}."
    return "This may close ports that are not listed." if any(problems.values()) else ""
