"""The results of `ripstop test`: for a terminal, as JSON, and as JUnit XML."""

from collections.abc import Callable, Sequence
from typing import Any
from xml.etree import ElementTree

import click

from ripstop.analysis.possible.wording import describe
from ripstop.analysis.results import Result
from ripstop.cli.reports.explain import flow_as_json, in_brief, spell_flow, verdict_word
from ripstop.plumbing.text import printable
from ripstop.policy.cluster import Cluster
from ripstop.policy.possible import PossiblePod
from ripstop.policy.verdict import verdict


class ResultsReport:
    def __init__(
        self,
        cluster: Cluster,
        table: str,
        results: Sequence[Result],
        by_packets: bool,
        place_of: Callable[[int], str],
    ) -> None:
        self._place_of = place_of
        self._cluster, self._table, self._by_packets = cluster, printable(table), by_packets
        self._results = results
        self.failures = [result for result in results if not result.passed]
        self.passed = len(results) - len(self.failures)

    def last_line(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed"

    def failures_as_text(self) -> list[str]:
        lines = []
        for result in self.failures:
            place = printable(self._place_of(result.row.line))
            failed = click.style("FAIL", fg="red", bold=True)
            lines.append(f"{failed} {place}: {spell_flow(result.flow)}: {_outcome(result)}")
            lines += [*(f"  {line}" for line in self._why(result)), ""]
        return lines

    def as_json(self) -> dict[str, Any]:
        failures = [
            {
                "line": result.row.line,
                **flow_as_json(result.flow),
                "expected": verdict_word(result.row.allowed),
                "got": _got(result),
                "why": self._why(result),
            }
            for result in self.failures
        ]
        return {"passed": self.passed, "failed": len(failures), "failures": failures}

    def as_junit(self, notes: Sequence[str]) -> bytes:
        errors = sum(result.answer.allowed is None for result in self.failures)
        counts = {
            "tests": str(len(self._results)),
            "failures": str(len(self.failures) - errors),
            "errors": str(errors),
        }
        root = ElementTree.Element("testsuites", counts, name="ripstop test")
        suite = ElementTree.SubElement(root, "testsuite", counts, name=self._table)
        for result in self._results:
            row = result.row
            place = {"classname": self._table, "file": self._table, "line": str(row.line)}
            case = ElementTree.SubElement(suite, "testcase", place, name=printable(str(row)))
            if not result.passed:
                tag = "error" if result.answer.allowed is None else "failure"
                fault = ElementTree.SubElement(case, tag, message=_outcome(result))
                fault.text = "\n".join([spell_flow(result.flow), *self._why(result)])
        if notes:
            ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, notes))
        ElementTree.indent(root)
        text: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return text

    def _why(self, result: Result) -> list[str]:
        evaluated = verdict(self._cluster, result.flow)
        lines = [f"lab: {printable(result.answer.detail)}"] if result.answer.detail else []
        for end in {
            end.name: end for end in (result.flow.source, result.flow.destination)
        }.values():
            if pod := PossiblePod.parse(end.name):
                lines.append(printable(f"{end.name} is not in the files: it is {describe(pod)}"))
        if self._by_packets and evaluated.allowed is not result.answer.allowed:
            lines.append(f"by the files alone, the verdict is {verdict_word(evaluated.allowed)}:")
        return lines + in_brief(self._cluster, evaluated)


def _got(result: Result) -> str | None:
    return None if result.answer.allowed is None else verdict_word(result.answer.allowed)


def _outcome(result: Result) -> str:
    return f"expected {verdict_word(result.row.allowed)}, got {_got(result) or 'no verdict'}"
