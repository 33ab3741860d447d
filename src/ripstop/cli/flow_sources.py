"""Reading the flow log that a command is given: files, or else the cluster's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ripstop.analysis.observed import passed
from ripstop.analysis.wording import first_few
from ripstop.cli.connection import as_messages, resolve
from ripstop.cli.options.target import ControllerTarget
from ripstop.cli.output import BadInput
from ripstop.cli.progress import progress
from ripstop.flows.archive import Archive
from ripstop.flows.reader import FlowReader, Source
from ripstop.flows.record import FlowRecord
from ripstop.plumbing.text import printable
from ripstop.protocols.flows import FlowsClient


def start_of(since: float | None) -> int:
    return 0 if since is None else max(0, int((time.time() - since) * 1000))


@contextmanager
def open_flows(log: Path | None, controller: ControllerTarget) -> Iterator[Source]:
    if log:
        try:
            is_empty = log.is_dir() and not any(each.suffix == ".avro" for each in log.iterdir())
        except OSError as error:
            raise BadInput(printable(f"cannot read {log}: {error.strerror}")) from None
        if is_empty:
            cure = "a daemon keeps them in flows/ or cluster-flows/, under its --data"
            raise BadInput(printable(f"{log} has no .avro files; {cure}"))
        yield Archive(log)
        return
    target = resolve(controller)
    with as_messages(target.addresses), FlowsClient(target) as client:
        yield client


def gaps(source: Source, reader: FlowReader, need_allowed: bool) -> list[str]:
    """What the log that was read does not show."""
    if reader.problems and not reader.has_read:
        raise BadInput(printable(f"cannot read {reader.problems[0]}"))
    notes = [f"cannot read all of {problem}" for problem in reader.problems]
    if silent := getattr(source, "silent_hosts", ()):
        notes.append(
            f"no flows come from {first_few(silent)}; start the agent with --flow-log all, "
            "and give it every controller's address"
        )
    if need_allowed and (partial := getattr(source, "denied_only_hosts", ())):
        notes.append(
            f"only denied flows come from {first_few(partial)}, so staged policies are not judged "
            "there either; use --flow-log all"
        )
    if skipped := reader.skipped:
        notes.append(f"{skipped:,} packets were over the log's rate limit, and are only counted")
    return notes


def passed_flows(
    log: Path | None, controller: ControllerTarget, since: float | None
) -> tuple[list[FlowRecord], list[str]]:
    """Those that got all the way, and notes on what is missing. None at all is an error."""
    with open_flows(log, controller) as source, progress("reading the flow log"):
        reader = FlowReader(source, start_of(since))
        flows = passed(reader.read())
    notes = gaps(source, reader, need_allowed=True)
    if not flows:
        lines = ["the flow log has no traffic that got through in that time", *notes]
        raise BadInput("\n".join(map(printable, lines)))
    return flows, notes
