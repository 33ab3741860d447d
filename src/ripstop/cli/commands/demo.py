"""`ripstop demo`: the main job, from files to filtered packets, in a few seconds."""

import click

from ripstop.cli.inputs import read_documents
from ripstop.cli.options.lab import backend_option, hosts_option, lab_errors
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.cli.progress import progress
from ripstop.policy.cluster import Cluster


@click.command("demo")
@click.argument("path", required=False)
@hosts_option
@backend_option
@json_option
def command(path: str | None, hosts: int, backend: str, as_json: bool) -> None:
    """See who reaches whom, by real packets, and a label flip a verdict.

    Runs a small shop, or the manifests at PATH, in a throw-away cluster that has no link to this
    machine's network. Exits with 1 if the packets and the policy disagree.

    \b
    Example:
      ripstop demo
      ripstop demo deploy/
    """
    with lab_errors():
        from ripstop.cli.reports.demo import as_data, print_plan, print_tour
        from ripstop.lab.one_shot import in_lab
        from ripstop.lab.plan import plan_lab
        from ripstop.lab.tour import flows_to_try, shop_folder, take_tour

        folder = path or str(shop_folder())
        documents = read_documents([folder])
        cluster = Cluster(document.object for document in documents)
        flows = flows_to_try(cluster)
        if not flows:
            raise BadInput(f"{folder} has no workloads; add the pods, deployments or endpoints")
        plan = plan_lab(documents, hosts, flows)
        if not as_json:
            print_plan(folder, cluster, plan, backend)
        with progress(f"building the lab and sending {len(flows)} flows"):
            tour = in_lab(plan, backend, lambda lab: take_tour(lab, flows))
    if as_json:
        print_json(as_data(tour))
    else:
        print_tour(folder, tour)
    if tour.surprises:
        raise SystemExit(1)
