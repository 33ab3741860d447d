"""The labels of a host's own HostEndpoint."""

from collections.abc import Sequence

import click

from ripstop.manifests import ManifestError
from ripstop.manifests.hosts import wildcard_host_endpoint


def _read_labels(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in (pair for text in texts for pair in text.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise click.BadParameter(f"{pair!r} is not a label; write KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values; keep one")
    try:
        wildcard_host_endpoint("host", labels, (), "")
    except ManifestError as error:
        raise click.BadParameter(f"{error.problems[0].message}; {error.problems[0].cure}") from None
    return labels


label_option = click.option(
    "--label",
    "labels",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_read_labels,
    help="A label for this host's HostEndpoint; may be repeated.",
)
