"""`ripstop rules`"""

import re
from collections.abc import Sequence

import click

from ripstop.cli import one_line
from ripstop.cli.changes import ChangeOptions, change_options
from ripstop.cli.output import print_json, print_notes, print_table
from ripstop.cli.reports import rules as report
from ripstop.manifests import to_yaml
from ripstop.manifests.rule_list.listing import listed_rules
from ripstop.manifests.rule_list.plan import Plan
from ripstop.plumbing.text import printable
from ripstop.policy.one_line import ONE_LINE_TIERS
from ripstop.policy.policies import tier_key


@click.command()
@click.argument("words", metavar="[delete NUMBER...]", nargs=-1)
@click.option("-y", "--yes", is_flag=True, help="Do not ask before deleting.")
@one_line.yaml_option
@change_options
def command(
    words: Sequence[str],
    yes: bool,
    output: str | None,
    options: ChangeOptions,
) -> None:
    """List the one-line rules in the order of judgement, with their hits, or delete some.

    \b
    Examples:
      ripstop rules
      ripstop rules delete 2 5
      ripstop rules -o yaml > rules.yaml
    """
    if words and (output or not re.fullmatch(r"delete( [0-9]{1,9})+", " ".join(words))):
        raise click.UsageError("`rules delete` takes the numbers that `rules` shows, and no -o")
    present = one_line.read_cluster(options.controller)
    if words:
        numbers = [int(each) for each in " ".join(words).split()[1:]]
        _delete(Plan(present), numbers, options, ask=not (yes or options.dry_run))
        return
    listed, cluster = listed_rules(present.documents), present.cluster()
    if output:
        tiers = [each for each in present.documents if each.key in map(tier_key, ONE_LINE_TIERS)]
        documents = [*tiers, *(each.document for each in listed)]
        click.echo(to_yaml((each.body for each in documents), compact=True), nl=False)
        return
    if options.as_json:
        print_json({"rules": [report.as_json(cluster, each) for each in listed]})
    elif listed:
        print_table(report.HEADER, report.as_rows(cluster, listed))
    else:
        click.echo("there are no one-line rules; `ripstop allow` and `ripstop protect` make them")
    print_notes(report.notes(cluster, listed))


def _delete(plan: Plan, numbers: Sequence[int], options: ChangeOptions, *, ask: bool) -> None:
    gone = [one_line.numbered_rule(plan, number) for number in sorted(set(numbers))]
    # Another admin may have changed the numbers since they were listed.
    if ask and one_line.is_interactive():
        one_line.confirm(printable(f"Delete {', '.join(map(str, gone))}?"))
    plan.remove(gone)
    one_line.carry_out(plan, options)
