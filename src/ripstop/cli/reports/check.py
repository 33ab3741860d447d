"""Errors and warnings: for a terminal, as JSON, and as SARIF 2.1.0."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import click

from ripstop import __version__
from ripstop.analysis.warnings.findings import MEANINGS, Finding
from ripstop.analysis.wording import count
from ripstop.cli.reports import unjudged
from ripstop.manifests import Manifests, Problem
from ripstop.plumbing.text import printable
from ripstop.policy.base import Origin

MAX_KINDS_NAMED = 6
INVALID, UNSUPPORTED = "invalid-manifest", "unsupported"
_MEANINGS: dict[str, str] = {
    INVALID: "A manifest cannot be read, or is not valid.",
    UNSUPPORTED: "A policy says something that Ripstop cannot enforce.",
    **{code.value: meaning for code, meaning in MEANINGS.items()},
}


class Diagnostic(NamedTuple):
    origin: Origin
    level: str
    code: str
    message: str
    cure: str


def from_finding(finding: Finding) -> Diagnostic:
    return Diagnostic(finding.origin, "warning", finding.code, finding.message, finding.cure)


def from_problem(problem: Problem, level: str, code: str = "") -> Diagnostic:
    message = f"{problem.field}: {problem.message}" if problem.field else problem.message
    code = code or (UNSUPPORTED if problem.unsupported else INVALID)
    return Diagnostic(problem.origin, level, code, message, problem.cure)


def as_text(manifests: Manifests, warnings: Sequence[Diagnostic]) -> str:
    lines = []
    for origin, level, code, message, cure in warnings:
        label = click.style(f"{level}:", fg="yellow", bold=True)
        lines.append(f"{printable(str(origin))}: {label} {printable(message)} [{code}]")
        lines += [f"  {printable(cure)}", ""]
    summary = (
        f"{count(len(manifests.documents), 'object')} in {count(len(manifests.files), 'file')}"
    )
    if manifests.ignored:
        most = sorted(manifests.ignored.most_common(MAX_KINDS_NAMED))
        kinds = ", ".join(f"{number} {kind}" for kind, number in most)
        if others := len(manifests.ignored) - len(most):
            kinds += f" and {count(others, 'other kind')}"
        summary += f"; ignored, as they filter no traffic: {printable(kinds)}"
    incomplete = "" if manifests.is_complete else f", but {unjudged.lacking(manifests)}"
    notes = unjudged.about_selections(manifests) + unjudged.about_conditions(manifests)
    lines += [f"note: {printable(note)}" for note in notes]
    found = count(len(warnings), "warning") if warnings else "no warnings"
    return "\n".join([*lines, summary, f"valid, with {found}{incomplete}"])


def as_json(manifests: Manifests, diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    def of_level(wanted: str) -> list[dict[str, Any]]:
        return [
            {**origin._asdict(), "code": code, "message": message, "cure": cure}
            for origin, level, code, message, cure in diagnostics
            if level == wanted
        ]

    return {
        "valid": not of_level("error"),
        "complete": manifests.is_complete,
        "read": [root for each in manifests.selections for root in each.roots],
        "unrendered": [
            {**each.origin._asdict(), "name": each.name, "reason": each.reason}
            for each in manifests.unrendered
        ],
        "objects": Counter(document.key.kind for document in manifests.documents),
        "ignored": manifests.ignored,
        "errors": of_level("error"),
        "warnings": of_level("warning"),
    }


def as_sarif(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    rules = [{"id": code, "shortDescription": {"text": text}} for code, text in _MEANINGS.items()]
    results = [
        {
            "ruleId": code,
            "level": level,
            "message": {"text": _sarif_text(f"{message}; {cure}")},
            "locations": [{"physicalLocation": _location(origin)}],
        }
        for origin, level, code, message, cure in diagnostics
    ]
    driver = {"name": "ripstop", "version": __version__, "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }


def _sarif_text(text: str) -> str:
    """Square brackets would make a link."""
    return printable(text).replace("[", "\\[").replace("]", "\\]")


def _location(origin: Origin) -> dict[str, Any]:
    """Code scanning finds a file by its path from the checkout's root."""
    path = Path(origin.file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="replace")
    return {"artifactLocation": {"uri": uri}, "region": {"startLine": origin.line or 1}}
