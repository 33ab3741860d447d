"""Reading the manifests that a command is given, or else the live cluster."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import click
from click.shell_completion import CompletionItem

from ripstop.cli.options.target import ControllerTarget
from ripstop.cli.output import BadInput
from ripstop.cli.progress import progress
from ripstop.manifests import Document, ManifestError, Manifests, load
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster

skip_unsupported_option = click.option(
    "--skip-unsupported",
    is_flag=True,
    help="Go on without the policies that Ripstop cannot enforce, and say so.",
)


def complete_path(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    return click.Path().shell_complete(ctx, param, typed)


def files_option(required: bool = True, help_text: str = "") -> Callable[[Any], Any]:
    return click.option(
        "-f",
        "--file",
        "paths",
        metavar="PATH",
        multiple=True,
        required=required,
        shell_complete=complete_path,
        help=help_text or "Manifests: a file, a folder, or - for standard input. May repeat.",
    )


def refuse(problems: Iterable[object]) -> NoReturn:
    """Each starts with its file and line, as editors and CI logs expect."""
    lines = [printable(str(problem)) for problem in problems]
    if len(lines) > 1:
        lines.append(f"{len(lines)} errors")
    click.echo("\n".join(lines), err=True)
    raise SystemExit(BadInput.exit_code)


def reading(paths: Sequence[str]) -> AbstractContextManager[None]:
    """Progress, unless somebody may be typing the manifests."""
    return nullcontext() if "-" in paths else progress(f"reading {', '.join(paths)}")


def read_manifests(paths: Sequence[str], skip_unsupported: bool = False) -> Manifests:
    try:
        with reading(paths):
            return load(*paths, skip_unsupported=skip_unsupported)
    except ManifestError as error:
        refuse(error.problems)


def read_documents(paths: Sequence[str]) -> list[Document]:
    return read_manifests(paths).documents


def read_or_fetch(
    paths: Sequence[str], skip_unsupported: bool, controller: ControllerTarget
) -> Manifests:
    if paths:
        return read_manifests(paths, skip_unsupported)
    # With files, a command loads no RPC.
    from ripstop.cli.connection import connect

    try:
        with connect(controller) as client:
            return Manifests([Document.from_json(each.document) for each in client.get().objects])
    except BadInput as error:
        raise BadInput(f"{error.message}\nTo ask about files instead, give -f PATH.") from None


def populated_cluster(manifests: Manifests, paths: Sequence[str]) -> Cluster:
    """With nothing to police, every answer would be empty, and would look like good news."""
    cluster = manifests.cluster()
    if not cluster.workloads and not any(host.entity for host in cluster.hosts.values()):
        if not paths:
            raise BadInput("the live cluster has no workloads")
        raise BadInput(
            f"no workloads in {printable(', '.join(paths))}, so there is nothing to judge; add "
            "the files with your pods, controllers or endpoints with -f PATH"
        )
    return cluster


def complete_end(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """The workloads and hosts in the files that -f has named. A controller is never asked."""
    paths = ctx.params.get("paths")
    if not isinstance(paths, tuple) or not paths or "-" in paths:
        return []
    try:
        cluster = load(*paths, skip_unsupported=True).cluster()
    except ManifestError:
        return []
    names = sorted([*cluster.workloads, *cluster.hosts])
    return [name for name in names if name.startswith(typed) and name.isprintable()]
