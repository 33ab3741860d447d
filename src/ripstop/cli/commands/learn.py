"""`ripstop learn`"""

from pathlib import Path

import click

from ripstop.analysis.learning.learn import LearnOptions, learn
from ripstop.cli.flow_sources import passed_flows
from ripstop.cli.inputs import files_option, read_or_fetch, refuse
from ripstop.cli.options.common import choice_option, log_option, since_option
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json, print_notes
from ripstop.manifests import Document, ManifestError, ReadOptions, to_yaml
from ripstop.policy.policies import Direction


@click.command()
@since_option("all")
@click.option("-n", "--namespace", "namespaces", multiple=True, help="Only for these. May repeat.")
@click.option("--hosts", is_flag=True, help="Also write policy for host endpoints.")
@click.option("--internet", is_flag=True, help="Open a port with many public peers to them all.")
@choice_option("--form", choices=["calico", "kubernetes"], help_text="Whose kinds to write.")
@click.option("--staged", is_flag=True, help="Write staged policies, which only log.")
@choice_option(
    "--direction", choices=["both", "ingress", "egress"], help_text="Which traffic to govern."
)
@click.option(
    "--ignore-label",
    "ignored",
    metavar="KEY",
    multiple=True,
    help="One more label that changes with each roll-out; * stands for any text. May repeat.",
)
@log_option
@files_option(required=False, help_text="The workloads that exist, in place of the cluster's.")
@controller_options
@json_option
def command(
    since: float | None,
    namespaces: tuple[str, ...],
    hosts: bool,
    internet: bool,
    form: str,
    staged: bool,
    direction: str,
    ignored: tuple[str, ...],
    log: Path | None,
    paths: tuple[str, ...],
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Write policies that allow the recorded traffic, and deny the rest.

    Read them before you apply them: whatever got through is learned, wanted or not.

    \b
    Example:
      ripstop learn --since 7d -n shop --staged > staged.yaml
    """
    if hosts and form == "kubernetes":
        raise click.UsageError("Kubernetes has no policy for hosts; leave out --hosts or --form")
    flows, notes = passed_flows(log, controller, since)
    how = ReadOptions(skip_unsupported=True)
    inventory = read_or_fetch(paths, how, controller).cluster() if paths or not log else None
    directions = [way for way in Direction if direction in ("both", way)]
    options = LearnOptions(
        form == "kubernetes", staged, namespaces, hosts, directions, ignored, internet
    )
    learned = learn(flows, inventory, options)
    notes += learned.notes
    if not learned.manifests:
        print_notes(notes)
        where = f" in {', '.join(namespaces)}" if namespaces else ""
        if form == "kubernetes":
            raise BadInput(f"the flow log has no traffic of pods{where}; try --form calico")
        where = where or "; for hosts, give --hosts"
        raise BadInput(f"the flow log has no traffic of workloads{where}")
    try:
        for body in learned.manifests:
            Document.from_dict(body, f"(learned {body['metadata']['name']})")
    except ManifestError as error:  # Such as a label value that only Calico's form can hold.
        refuse(error.problems)
    if as_json:
        print_json({"manifests": learned.manifests, "flows": len(flows), "notes": notes})
    else:
        click.echo(to_yaml(learned.manifests, compact=True), nl=False)
        print_notes(notes)
