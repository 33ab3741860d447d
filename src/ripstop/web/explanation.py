"""The answers of `ripstop explain` and `ripstop exposed`, for the page."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ripstop.analysis.diff import Diff
from ripstop.analysis.exposure import Exposure, exposed
from ripstop.analysis.questions import Questions
from ripstop.policy.cluster import Cluster, UnknownEnd
from ripstop.policy.network import MAX_PORT
from ripstop.policy.trace import Verdict
from ripstop.policy.unaddressed import depends_on_address
from ripstop.policy.verdict import verdict


class Wording(NamedTuple):
    """The command line's own words, so that the page cannot tell a thing differently."""

    sections: Callable[[Cluster, Verdict], Sequence[tuple[str, str, Sequence[str]]]]
    """A verdict as sections, each with a title, an outcome and its steps."""
    change: Callable[[Diff], str]
    exposures: Callable[[Iterable[Exposure]], Iterable[Sequence[str]]]
    """The rows of `ripstop exposed`."""


FIELDS = "source", "destination", "traffic", "source_port", "ip_version", "via"


def explanation(
    clusters: Sequence[Cluster], question: Mapping[str, str], wording: Wording
) -> dict[str, Any]:
    """An answer from each cluster. Raises ValueError, unless only one side lacks an end."""
    values = [question.get(name, "").strip() for name in FIELDS]
    source, destination, traffic, port, version, via = values
    if version not in ("", "4", "6"):
        raise ValueError("the IP version is 4 or 6")
    if port and not (port.isascii() and port.isdigit() and 0 < int(port) <= MAX_PORT):
        raise ValueError(f"the source port is a number from 1 to {MAX_PORT}")
    answers: list[dict[str, Any]] = []
    for cluster in clusters:
        try:
            questions = Questions(cluster, int(version) if version else None, via)
            flow = questions.typed(source, destination, traffic, int(port) if port else None)
        except UnknownEnd as error:
            answers.append({"error": str(error)})
            continue
        answer = verdict(cluster, flow)
        sections = [
            {"title": title, "outcome": outcome, "steps": steps}
            for title, outcome, steps in wording.sections(cluster, answer)
        ]
        hangs_on = [end.name for end in depends_on_address(cluster, flow)]
        answers.append({"allowed": answer.allowed, "sections": sections, "hangs_on": hangs_on})
    if all("error" in answer for answer in answers):
        raise ValueError(answers[-1]["error"])
    options = {"--source-port": port, "--ip-version": version, "--via": via}
    words = [word for option in options.items() if option[1] for word in option]
    command = shlex.join(["ripstop", "explain", source, destination, traffic, *words])
    return {"answers": answers, "command": command}


def exposure(cluster: Cluster, host: str, wording: Wording) -> dict[str, Any]:
    """Raises ValueError."""
    if host not in cluster.facts:
        raise ValueError(f"there is no live host {host!r}")
    rows = wording.exposures(exposed(cluster, [host]))
    return {"rows": list(rows), "problem": cluster.facts[host].problem}
