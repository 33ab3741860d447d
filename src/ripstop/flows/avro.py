"""Records as Avro: in containers for files, and bare for the wire."""

import io
import json
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import IO, Any

import fastavro
from fastavro.write import Writer

from ripstop.flows.record import TIMES, FlowRecord
from ripstop.messages.admin_pb2 import HistoryEntry

FORMAT_VERSION = 2
SYNC_BYTES = 16

_VERSION_KEY = "ripstop.version"
_ONLY_ON_FLUSH = 1 << 30
_DOMAINS: Any = {"type": "array", "items": {"type": "array", "items": "string"}}
"""On the wire they follow all the records, where an agent or controller of 0.1.0 does not look."""


class FlowLogError(Exception):
    """The data cannot be read. The message says why."""


@cache
def _schema(name: str) -> Any:
    return json.loads(files("ripstop.flows").joinpath(f"{name}.avsc").read_text())


@cache
def _batch_schema() -> Any:
    """With times as plain numbers, which are the same bytes and faster to read."""
    fields = [f | {"type": "long"} if f["name"] in TIMES else f for f in _schema("flow")["fields"]]
    fields = [f for f in fields if f["name"] != "domains"]
    return fastavro.parse_schema({"type": "array", "items": _schema("flow") | {"fields": fields}})


def start_container(file: IO[bytes], schema: str = "flow") -> Writer:
    """Each `flush` ends a block."""
    metadata = {_VERSION_KEY: str(FORMAT_VERSION if schema == "flow" else 1)}
    return Writer(file, _schema(schema), "deflate", _ONLY_ON_FLUSH, metadata)


def read_header(file: IO[bytes]) -> bytes:
    """It ends with the marker that also ends each block."""
    try:
        reader: Any = fastavro.reader(file)
        name, version = reader.writer_schema["name"], reader.metadata[_VERSION_KEY]
    except Exception as error:  # fastavro raises whatever the bytes lead it to.
        raise FlowLogError("it is not a flow log") from error
    if name != "ripstop.Flow":
        raise FlowLogError(f"it holds {name} records, not flows")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise FlowLogError(f"its format is version {version}; read it with a newer Ripstop")
    length = file.tell()
    file.seek(0)
    return file.read(length)


def read_container(data: bytes) -> Iterator[FlowRecord]:
    read_header(io.BytesIO(data))
    try:
        records: Any = fastavro.reader(io.BytesIO(data))
        yield from map(FlowRecord.from_dict, records)
    except Exception as error:
        raise FlowLogError(f"a block is damaged ({error})") from error


def encode(records: Iterable[FlowRecord]) -> bytes:
    data = io.BytesIO()
    fields = [record.as_dict() for record in records]
    fastavro.schemaless_writer(data, _batch_schema(), fields)
    if any(domains := [each["domains"] for each in fields]):
        fastavro.schemaless_writer(data, _DOMAINS, domains)
    return data.getvalue()


def decode(data: bytes) -> list[FlowRecord]:
    try:
        records: Any = fastavro.schemaless_reader(file := io.BytesIO(data), _batch_schema())
        if file.tell() < len(data):
            domains: Any = fastavro.schemaless_reader(file, _DOMAINS)
            records = [each | {"domains": own} for each, own in zip(records, domains, strict=True)]
        return list(map(FlowRecord.from_dict, records))
    except Exception as error:
        raise FlowLogError(f"these are not flow records ({error})") from error


def history_container(entries: Iterable[HistoryEntry]) -> bytes:
    file = io.BytesIO()
    writer = start_container(file, "change")
    for entry in entries:
        fields = {name: getattr(entry, name) for name in ("revision", "caller", "user", "action")}
        changes = [
            {"action": c.action, "kind": c.key.kind, "namespace": c.key.namespace}
            | {"name": c.key.name}
            for c in entry.changes
        ]
        writer.write(fields | {"time": entry.time_ms, "changes": changes})
    writer.flush()
    return file.getvalue()
