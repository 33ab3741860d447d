"""The manual's links lead somewhere, and its reference follows the source."""

import pkgutil
import re
from functools import cache
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

from ripstop.cli.main import cli
from tests.support.peers import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
SOURCE = ROOT / "src/ripstop"
REFERENCE = (ROOT / "docs/reference.md").read_text()
MIB, DAY = 1 << 20, 86_400
# The words of a row, a constant below `ripstop`, and the row's unit.
LIMITS = [
    ("a file", "manifests.files:MAX_FILE_BYTES", MIB),
    ("nesting of values", "manifests.tree:MAX_DEPTH", 1),
    ("aliases add", "manifests.yaml_reader:MAX_ALIAS_VALUES", 1),
    ("nesting of brackets", "policy.selector_parser:MAX_NESTING", 1),
    ("a label's key", "policy.selector_parser:MAX_KEY_LENGTH", 1),
    ("expectations", "analysis.expectations:MAX_BYTES", MIB),
    ("the search for", "analysis.possible.search:MAX_STEPS", 1),
    ("the search for", "analysis.possible.search:MAX_STEPS_PER_RULE", 1),
    ("the search for", "analysis.possible.witnesses:MAX_STEPS_FOR_MORE", 1),
    ("examples of one selector", "analysis.possible.examples:MAX_COPIES", 1),
    ("pods of a StatefulSet", "manifests.kubernetes_inventory:MAX_ORDINALS", 1),
    ("size of a lab", "lab.plan:MAX_HOSTS", 1),
    ("size of a lab", "lab.plan:MAX_WORKLOADS", 1),
    ("demo's tour", "lab.tour:MAX_WORKLOADS", 1),
    ("`history`", "controller.history:MAX_CHANGES", 1),
    ("`silent`", "controller.nodes:LIVE_SECONDS", 1),
    ("sockets that a host", "agent.facts:MAX_LISTENERS", 1),
    ("one block list", "manifests.address_list:MAX_NETWORKS", 1),
    ("as logged in", "agent.facts:MAX_LOGINS", 1),
    ("another firewall", "manifests.importing.firewall:MAX_BYTES", MIB),
    ("imported rules", "manifests.importing.firewall:MAX_RULES", 1),
    ("iptables' jumps", "manifests.importing.iptables_chains:MAX_DEPTH", 1),
    ("a freed address", "controller.ipam.quarantine:QUARANTINE_SECONDS", 1),
    ("stopped workloads and spares", "controller.ipam.reservations:MAX_RESERVATIONS", 1),
    ("agent's socket", "agent.local.call:MAX_REQUEST", MIB),
    ("Felix", "integrations.felix.wire:MAX_FRAME", MIB),
    ("a domain's addresses", "kernel.firewall.expiring:MAX_MEMBERS", 1),
    ("names in `interfaces`", "manifests.rule_extensions:MAX_INTERFACES", 1),
    ("number and burst", "manifests.rule_extensions:MAX_RATE", 1),
    ("number and burst", "host.policies:MAX_RATE", 1),
    ("a rate limit remembers", "rules.form:MAX_METERED_SOURCES", 1),
    ("a TTL", "agent.names.learner:MAX_TTL", DAY),
    ("a host's records", "agent.flows.aggregator:MAX_RECORDS_PER_SECOND", 1),
    ("a host's records", "agent.flows.aggregator:MAX_WAITING", 1),
    ("whose bytes", "agent.flows.conntrack_scanner:MAX_TRACKED", 1),
    ("wait for a controller", "agent.flows.uploader:MAX_BACKLOG_BYTES", MIB),
    ("`learn --internet`", "analysis.learning.needs:MAX_ADDRESSES", 1),
    ("drawn at once", "web.layout:MAX_EDGES", 1),
    ("drawn at once", "web.layout:MAX_GROUPS", 1),
    ("drawn at once", "web.layout:MAX_ROWS_IN_GROUP", 1),
    ("flows kept", "web.recent_flows:MAX_FLOWS", 1),
    ("open connections", "daemons.monitor.server:MAX_CONNECTIONS", 1),
    ("a message, by default", "rpc.transport.frames:MAX_FRAME_SIZE", MIB),
    ("`String`", "rpc.serialization.streams:MAX_STRING_UNITS", 1),
    ("token file", "rpc.security.tokens:MAX_TOKEN_FILE_SIZE", MIB),
    ("a site file", "hadoop.conf.site_file:MAX_BYTES", MIB),
]


def name_of(page):
    return str(page.relative_to(ROOT))


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline))


def anchors(page):
    """As GitHub makes them from the headings."""
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            yield re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_relative_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


@pytest.mark.parametrize("index", [ROOT / "README.md", ROOT / "docs/README.md"], ids=name_of)
def test_the_index_leads_to_every_page(index):
    linked = {(index.parent / urlsplit(link).path).resolve() for link in links(index)}
    assert [page.name for page in MANUAL if page not in {index, *linked}] == []


def source_paths(page):
    """What is written as code, and is a source file's name or a path into the tree."""
    folders = {"src", "tests", "tools", "benchmarks", "deploy", "examples", "packaging"}
    folders |= {package.parent.name for package in SOURCE.glob("*/__init__.py")}
    inline = (child for token in tokens(page) for child in token.children or ())
    for text in (each.content for each in inline if each.type == "code_inline"):
        is_source_file = re.fullmatch(r"[\w/]+\.py|[\w/]+/\w+\.proto", text)
        is_in_tree = re.fullmatch(r"\w+/[\w./-]*", text) and text.partition("/")[0] in folders
        if is_source_file or is_in_tree:
            yield text


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_source_path_exists(page):
    missing = {
        path
        for path in source_paths(page)
        if not (ROOT / path).exists() and not (SOURCE / path).exists()
    }
    assert missing == set()


def test_the_architecture_lists_exactly_the_packages():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    packages = [each.name for each in pkgutil.iter_modules([str(SOURCE)])]
    assert sorted(listed) == sorted(set(packages) - {"__main__"})


def commands(group=cli, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name


def rows(section):
    text = REFERENCE.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("|")]


def test_the_reference_lists_exactly_the_commands():
    listed = [name for first, *_ in rows("Commands") for name in re.findall("`(.+?)`", first)]
    assert sorted(listed) == sorted(commands())


@pytest.mark.parametrize(("words", "constant", "unit"), LIMITS)
def test_the_reference_states_the_limit_that_the_source_has(words, constant, unit):
    stated = next(limit for _, what, limit in rows("Limits") if words in what)
    numbers = [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", stated)]
    assert pkgutil.resolve_name(f"ripstop.{constant}") / unit in numbers
