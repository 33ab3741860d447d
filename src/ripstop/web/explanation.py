"""The answers of `ripstop explain` and `ripstop exposed`, for the page."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ripstop.analysis.diff import Diff
from ripstop.analysis.exposure import Exposure, exposed
from ripstop.analysis.questions import Questions
from ripstop.policy.cluster import Cluster, UnknownEnd
from ripstop.policy.flow import Flow
from ripstop.policy.network import MAX_PORT
from ripstop.policy.trace import Verdict
from ripstop.policy.verdict import verdict


class Wording(NamedTuple):
    """The command line's own words, so that the page cannot tell a thing differently."""

    sections: Callable[[Cluster, Verdict], Sequence[tuple[str, str, Sequence[str]]]]
    """A verdict as sections, each with a title, an outcome and its steps."""
    notes: Callable[[Cluster, Verdict, Sequence[Flow]], Sequence[str]]
    """On a verdict that stands for several flows, such as those to a Service."""
    change: Callable[[Diff], str]
    exposures: Callable[[Iterable[Exposure]], Iterable[Sequence[str]]]
    """The rows of `ripstop exposed`."""
    inputs: Sequence[Sequence[str]] = ((), ())
    """For each side, the options with which `ripstop explain` reads what the page shows."""


FIELDS = "source", "destination", "traffic", "source_port", "ip_version", "via", "interface"


def explanation(
    clusters: Sequence[Cluster], question: Mapping[str, str], wording: Wording
) -> dict[str, Any]:
    """An answer from each cluster. Raises ValueError, unless only one side lacks an end."""
    values = [question.get(name, "").strip() for name in FIELDS]
    source, destination, traffic, port, version, via, interface = values
    if version not in ("", "4", "6"):
        raise ValueError("the IP version is 4 or 6")
    if port and not (port.isascii() and port.isdigit() and 0 < int(port) <= MAX_PORT):
        raise ValueError(f"the source port is a number from 1 to {MAX_PORT}")
    typed = source, destination, traffic, int(port) if port else None
    options = {
        "--source-port": port,
        "--ip-version": version,
        "--via": via,
        "--interface": interface,
    }
    words = [*values[:3], *(word for option in options.items() if option[1] for word in option)]
    answers: list[dict[str, Any]] = []
    for side, inputs in zip(clusters, wording.inputs, strict=False):
        cluster = side.on_interface(interface) if interface else side
        try:
            questions = Questions(cluster, int(version) if version else None, via)
            flow = questions.typed(*typed)
        except UnknownEnd as error:
            answers.append({"error": str(error)})
            continue
        answer = verdict(cluster, flow)
        sections = [
            {"title": title, "outcome": outcome, "steps": steps}
            for title, outcome, steps in wording.sections(cluster, answer)
        ]
        answers.append(
            {
                "allowed": answer.allowed,
                "sections": sections,
                "notes": wording.notes(cluster, answer, questions.each_typed(*typed)),
                "command": shlex.join(["ripstop", "explain", *inputs, *words]),
            }
        )
    if all("error" in answer for answer in answers):
        raise ValueError(answers[-1]["error"])
    return {"answers": answers}


def exposure(cluster: Cluster, host: str, wording: Wording) -> dict[str, Any]:
    """Raises ValueError."""
    if host not in cluster.facts:
        raise ValueError(f"there is no live host {host!r}")
    rows = wording.exposures(exposed(cluster, [host]))
    return {"rows": list(rows), "problem": cluster.facts[host].problem}
