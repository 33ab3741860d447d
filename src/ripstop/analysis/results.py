"""Compares expected verdicts with those of the evaluator or of a lab."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from ripstop.analysis.counterexamples import Claim, Counterexamples, claims_of, is_over_sets
from ripstop.analysis.expectations import TableError
from ripstop.analysis.questions import Questions
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.policy_tests import Row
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


def flows_of(
    rows: Iterable[Row], cluster: Cluster, ip_version: int | None = None
) -> list[tuple[Row, Flow]]:
    """The flows that settle each row. For one over sets, that is a counter-example if there is one.

    Raises one TableError for all the rows that make no sense in this cluster.
    """
    questions = Questions(cluster, ip_version)
    asked, problems = [], []
    claims: dict[Row, list[Claim]] = {}
    for row in rows:
        try:
            if is_over_sets(row):
                claims[row] = claims_of(row, cluster, questions)
            else:
                flows = questions.flows(row.source, row.destination, row.protocol, row.port)
                asked += [(row, flow) for flow in flows]
        except ValueError as error:
            problems.append((row.line, str(error)))
    if claims:
        finder = Counterexamples(cluster, chain(*claims.values()), ip_version)
    for row, parts in claims.items():
        try:
            found = (finder.find(c, each) for each in (not row.allowed, row.allowed) for c in parts)
            if not (flow := next(filter(None, found), None)):
                raise ValueError("these ends make no pair that policy judges, so nothing is tested")
            asked.append((row, flow))
        except ValueError as error:
            problems.append((row.line, str(error)))
    if problems:
        raise TableError(sorted(problems))
    return sorted(asked, key=lambda pair: pair[0].line)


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
