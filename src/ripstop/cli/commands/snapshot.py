"""`ripstop snapshot`"""

import asyncio
import os
from pathlib import Path

import click

from ripstop.cli.options.common import FILE
from ripstop.cli.output import BadInput, json_option, print_json, print_table
from ripstop.cli.progress import progress
from ripstop.integrations.kubernetes.errors import KubernetesError, require_extra


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--kubeconfig",
    type=FILE,
    show_default="$KUBECONFIG, else ~/.kube/config",
    help="The cluster to read.",
)
@click.option(
    "--context", metavar="NAME", help="A context other than the kubeconfig's current one."
)
@json_option
def command(folder: Path, kubeconfig: Path | None, context: str | None, as_json: bool) -> None:
    """Save a Kubernetes cluster's workloads and policies as files for the offline commands.

    It only reads, and the cluster need not run Ripstop.

    \b
    Example:
      ripstop snapshot live/ && ripstop matrix -f live/
    """
    try:
        with progress("reading the cluster"):
            counts = asyncio.run(_save(folder, kubeconfig or _usual_kubeconfig(), context))
    except KubernetesError as error:
        raise BadInput(str(error)) from error
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error}") from error
    if as_json:
        print_json({"folder": str(folder), "files": counts})
    else:
        print_table(("FILE", "OBJECTS"), ((folder / name, n) for name, n in counts.items()))


def _usual_kubeconfig() -> Path:
    files = list(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep)))
    if len(files) > 1:
        raise BadInput("KUBECONFIG names several files; choose one with --kubeconfig")
    return Path(files[0] if files else "~/.kube/config")


async def _save(folder: Path, kubeconfig: Path, context: str | None) -> dict[str, int]:
    require_extra()
    from ripstop.integrations.kubernetes.access import Access, Kubeconfig
    from ripstop.integrations.kubernetes.api import Api
    from ripstop.integrations.kubernetes.snapshot import save_snapshot

    async with Api(Access(Kubeconfig(kubeconfig, context))) as api:
        return await save_snapshot(api, folder)
