"""Reading the manifests that a command is given, or else the live cluster."""

import functools
import glob
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import click
from click.shell_completion import CompletionItem

from ripstop.analysis.possible.examples import has_pods
from ripstop.cli.options.common import each_of
from ripstop.cli.options.target import ControllerTarget
from ripstop.cli.output import BadInput
from ripstop.cli.progress import progress
from ripstop.cli.reports import unjudged
from ripstop.manifests import Document, ManifestError, Manifests, Problem, ReadOptions, load
from ripstop.manifests.document import refuse_unenforceable
from ripstop.plumbing.text import printable
from ripstop.policy.base import Origin
from ripstop.policy.cluster import Cluster


def _namespace(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9][a-z0-9-]{0,62})?", text):
        raise ValueError(f"{text!r} is not a namespace; use lower-case letters, digits and '-'")
    return text


_SKIP_UNSUPPORTED = click.option(
    "--skip-unsupported",
    is_flag=True,
    help="Go on without the policies that Ripstop cannot enforce, and say so.",
)
_FOLDER_OPTIONS = (
    click.option(
        "--environment",
        "--env",
        metavar="NAME",
        multiple=True,
        help="Read only this overlay, cluster or folder of a repository. May repeat.",
    ),
    click.option(
        "--namespace",
        type=_namespace,
        default="",
        metavar="NAME",
        help="The namespace of objects that name none.  [default: default]",
    ),
    click.option(
        "--exclude",
        metavar="PATTERN",
        multiple=True,
        help="Leave out the files and folders of this name or path. May repeat.",
    ),
    click.option("--fetch", is_flag=True, help="Let kustomize fetch remote resources and charts."),
)


def read_options(*, may_skip: bool = True) -> Callable[[Any], Any]:
    """Gives the command `how`, a `ReadOptions`."""

    def decorate(command: Callable[..., Any]) -> Any:
        @each_of([*_FOLDER_OPTIONS, *[_SKIP_UNSUPPORTED] * may_skip])
        @functools.wraps(command)
        def with_options(*args: Any, **given: Any) -> Any:
            how = {name: given.pop(name) for name in ReadOptions.__annotations__ if name in given}
            return command(*args, how=how, **given)

        return with_options

    return decorate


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


def read_manifests(paths: Sequence[str], how: ReadOptions) -> Manifests:
    try:
        with reading(paths):
            return load(*paths, **how)
    except ManifestError as error:
        refuse(error.problems)


def read_sides(sides: Sequence[Sequence[str]], how: ReadOptions) -> list[Manifests]:
    """The sides of a comparison."""
    try:
        return without_orphans([read_manifests(paths, how) for paths in sides], sides, how)
    except ManifestError as error:
        refuse(error.problems)


def without_orphans(
    given: Sequence[Manifests], sides: Sequence[Sequence[str]], how: ReadOptions
) -> list[Manifests]:
    """What was read from the sides' paths, made fit to compare. Raises ManifestError.

    A folder that one side includes and the other does not would pass there for a root of its
    own, and hide the change. It is taken as not deployed.
    """
    read = list(given)
    selections = [each.selections[0] for each in read if each.selections]
    if len(selections) != 2:
        return read
    for index, (own, other) in enumerate((selections, selections[::-1])):
        orphans = sorted((set(own.roots) - set(other.roots)) & other.included)
        if orphans and set(other.roots) <= set(own.roots):
            exclude = [*how.get("exclude", ()), *(f"./{glob.escape(each)}" for each in orphans)]
            narrower: ReadOptions = {**how, "exclude": exclude}
            read[index] = load(*sides[index], **narrower)
            cure = "the other side does, so it is taken as not deployed"
            read[index].unread += [
                Problem(Origin(f"{own.folder}/{each}"), "", "nothing includes this", cure)
                for each in orphans
            ]
    return read


def read_documents(paths: Sequence[str], how: ReadOptions | None = None) -> list[Document]:
    """To be enforced."""
    manifests = read_manifests(paths, how or {})
    try:
        refuse_unenforceable(manifests.documents)
    except ManifestError as error:
        refuse(error.problems)
    for note in unjudged.notes(manifests):
        click.echo(f"note: {printable(note)}", err=True)
    return manifests.documents


def read_or_fetch(
    paths: Sequence[str], how: ReadOptions, controller: ControllerTarget
) -> Manifests:
    if paths:
        return read_manifests(paths, how)
    if given := [name for name, value in how.items() if value and name != "skip_unsupported"]:
        raise click.UsageError(f"--{given[0]} is about files; add -f PATH")
    try:
        return fetch(controller)
    except BadInput as error:
        raise BadInput(f"{error.message}\nTo ask about files instead, give -f PATH.") from None


def fetch(controller: ControllerTarget) -> Manifests:
    """The live cluster: its objects, and what its hosts have reported."""
    # With files, a command loads no RPC.
    from ripstop.cli.connection import connect
    from ripstop.controller.facts import facts_of

    with connect(controller) as client:
        documents = [Document.from_json(each.document) for each in client.get().objects]
        return Manifests(documents, facts=facts_of(client.status(sockets=True).nodes))


def populated_cluster(
    manifests: Manifests, paths: Sequence[str], compared: Sequence[Manifests] = ()
) -> Cluster:
    """With nothing to police, every answer would be empty, and would look like good news.

    Where charts that are not rendered hold the workloads, policies are judged for possible pods.
    """
    cluster = manifests.cluster()
    if manifests.unrendered and not cluster.workloads:
        clusters = [side.cluster() for side in compared] or [cluster]
        if has_pods(clusters) and any(each.policies for each in clusters):
            return cluster
    if not cluster.workloads and not any(host.entity for host in cluster.hosts.values()):
        if not paths:
            raise BadInput("the live cluster has no workloads")
        raise BadInput(
            f"no workloads in {printable(', '.join(paths))}, so there is nothing to judge; add "
            "the files with your pods, controllers or endpoints with -f PATH"
            + "".join(f"\nnote: {printable(note)}" for note in unjudged.notes(manifests))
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
