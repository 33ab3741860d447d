"""Compares expected verdicts with those of the evaluator or of a lab."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ripstop.analysis.expectations import Row, TableError
from ripstop.analysis.questions import Questions
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.verdict import verdict


class Answer(NamedTuple):
    allowed: bool | None
    """None if it could not be found out, which fulfils no expectation."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Result:
    row: Row
    flow: Flow
    """Of a row that stands for several flows, the first that failed."""
    answer: Answer

    @property
    def passed(self) -> bool:
        return self.answer.allowed is self.row.allowed


def flows_of(rows: Iterable[Row], questions: Questions) -> list[tuple[Row, Flow]]:
    """Raises one TableError for all the rows that make no sense in this cluster."""
    asked, problems = [], []
    for row in rows:
        try:
            flows = questions.flows(row.source, row.destination, row.protocol, row.port)
            asked += [(row, flow) for flow in flows]
        except ValueError as error:
            problems.append((row.line, str(error)))
    if problems:
        raise TableError(problems)
    return asked


def evaluate(cluster: Cluster, flows: Iterable[Flow]) -> list[Answer]:
    return [Answer(verdict(cluster, flow).allowed) for flow in flows]


def results(asked: Iterable[tuple[Row, Flow]], answers: Iterable[Answer]) -> list[Result]:
    """One for each row."""
    by_line: dict[int, Result] = {}
    for (row, flow), answer in zip(asked, answers, strict=True):
        result = Result(row, flow, answer)
        if by_line.setdefault(row.line, result).passed and not result.passed:
            by_line[row.line] = result
    return list(by_line.values())
