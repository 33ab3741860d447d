"""A matrix as a table, as JSON, and as expectations for `ripstop test`."""

from collections.abc import Iterator
from typing import Any

from ripstop.analysis.expectations import COLUMNS
from ripstop.analysis.matrix import Matrix
from ripstop.analysis.samples import samples
from ripstop.cli.reports import edges
from ripstop.policy.network import protocol_name


def as_text(matrix: Matrix) -> str:
    lines = ["Nothing is allowed."]
    if matrix.edges:
        lines = [
            *edges.table(edges.word_rows(matrix, matrix.edges)),
            "",
            "Everything else is denied.",
        ]
    if matrix.possible_edges:
        rows = edges.word_rows(matrix, matrix.possible_edges)
        lines[-1:] = ["With pods that are not in the files", *edges.table(rows), ""]
        lines.append("Everything else is denied.")
    return "\n".join(lines)


def as_json(matrix: Matrix) -> dict[str, Any]:
    return {
        "ends": [end.name for end in matrix.ends],
        "allowed": list(edges.as_json(matrix.edges)),
        "possible_allowed": list(edges.as_json(matrix.possible_edges)),
    }


def as_tsv(matrix: Matrix) -> Iterator[str]:
    yield "\t".join(COLUMNS) + "\n"
    for source, destination, protocol, port, allowed in samples(matrix):
        verdict = "allow" if allowed else "deny"
        yield f"{source}\t{destination}\t{protocol_name(protocol)}\t{port}\t{verdict}\n"
