"""The Avro files: what is written is read, by us and by Java, whatever happens to the writer."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.flows import avro
from ripstop.flows.archive import Archive
from ripstop.flows.reader import FlowReader
from ripstop.flows.writer import FlowWriter, Retention
from ripstop.messages.admin_pb2 import HistoryEntry
from tests.support.flows import NOON, flow, pod, read_all
from tests.support.hadoop import classpath
from tests.support.peers import ROOT, program

WEB, DB = pod("shop/web", app="web", note="näive ☃"), pod("shop/db", app="db")


def numbered(first, count):
    return [flow(WEB, DB, count=number) for number in range(first, first + count)]


def test_a_reader_follows_the_writer_from_file_to_file(tmp_path):
    writer, reader = FlowWriter(tmp_path, Retention(size=1 << 16)), FlowReader(Archive(tmp_path))
    for first in range(0, 300, 3):
        writer.write(numbered(first, 3))
        assert list(reader.read()) == numbered(first, 3)
        assert list(reader.read()) == []
    assert len(list(tmp_path.iterdir())) > 1
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.iterdir())


def test_the_folder_keeps_within_its_size_and_age_and_spares_other_files(tmp_path):
    (mine := tmp_path / "mine.avro").write_text("not a flow log")
    os.utime(mine, (0, 0))
    writer = FlowWriter(tmp_path, Retention(size=1 << 16, seconds=3600))
    for first in range(2000):
        writer.write(numbered(first, 1))
    files = sorted(tmp_path.glob("flows-*"))
    assert 1 << 15 < sum(path.stat().st_size for path in files) <= 1 << 16
    counts = [record.count for path in files for record in read_all(path)]
    assert counts == list(range(counts[0], 2000))

    for path in files:
        os.utime(path, (0, 0))
    writer.prune()
    assert list(tmp_path.iterdir()) == [mine]
    writer.write(numbered(0, 1))
    reader = FlowReader(Archive(tmp_path))
    assert list(reader.read()) == numbered(0, 1)
    assert reader.problems == ["mine.avro: it is not a flow log"]


def test_a_file_cut_anywhere_gives_its_whole_blocks(tmp_path):
    writer, ends = FlowWriter(tmp_path), []
    for first in range(3):
        writer.write(numbered(first, 1))
        [path] = tmp_path.iterdir()
        ends.append(path.stat().st_size)
    for length in reversed(range(ends[0], ends[-1])):
        os.truncate(path, length)
        assert read_all(path) == numbered(0, sum(end <= length for end in ends))


WRITE_FOR_EVER = """
import itertools, pathlib, sys
from ripstop.flows.record import FlowRecord
from ripstop.flows.writer import FlowWriter
writer = FlowWriter(pathlib.Path(sys.argv[1]))
for block in itertools.count():
    writer.write([FlowRecord(host=sys.argv[2], count=block)] * 20)
    print(block, flush=True)
"""


def test_kill_9_loses_at_most_the_block_in_hand(tmp_path):
    for run in "abc":
        command = [sys.executable, "-c", WRITE_FOR_EVER, tmp_path, run]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            done = [writer.stdout.readline() for _ in range(random.Random(run).randint(5, 50))]
            writer.kill()
            done += writer.stdout.readlines()
        blocks = [record.count for record in read_all(tmp_path) if record.host == run]
        assert len(blocks) >= 20 * len(done)
        assert blocks == [block for block in range(len(blocks) // 20) for _ in range(20)]
    assert {record.host for record in read_all(tmp_path)} == set("abc")


def test_damage_and_a_newer_format_are_named_and_the_rest_is_read(tmp_path, monkeypatch):
    for first in range(3):
        with monkeypatch.context() as patched:
            patched.setattr(avro, "FORMAT_VERSION", 3 if first == 1 else 2)
            FlowWriter(tmp_path).write(numbered(first, 1))
    damaged = min(tmp_path.iterdir())
    data = damaged.read_bytes()
    damaged.write_bytes(data[:-90] + b"\xff" * 60 + data[-30:])
    reader = FlowReader(Archive(tmp_path))
    assert list(reader.read()) == numbered(2, 1)
    assert "a block is damaged" in reader.problems[0]
    assert "version 3; read it with a newer Ripstop" in reader.problems[1]


@given(st.integers(0, 150), st.binary(max_size=12))
def test_any_bytes_on_the_wire_are_records_or_a_clear_error(place, noise):
    data = avro.encode(numbered(0, 1))
    try:
        records = avro.decode(data[:place] + noise + data[place + len(noise) :])
    except avro.FlowLogError:
        return
    assert all(isinstance(record.source.name, str) for record in records)


def test_format_1_is_read():
    """Never write that file again: every release must open it."""
    allowed, denied, skipped = read_all(ROOT / "tests" / "formats" / "1" / "flows.avro")
    assert (allowed.source.labels["app"], allowed.traffic, allowed.last) == ("web", "tcp/80", NOON)
    assert (denied.reason, denied.origin) == ("rule 2 of NetworkPolicy shop/db", "db.yaml:9")
    assert (skipped.verdict, skipped.count) == ("skipped", 7)


@pytest.mark.heavy
def test_java_reads_flows_a_torn_file_and_the_history(tmp_path):
    writer = FlowWriter(tmp_path)
    for first in (0, 2, 4):
        writer.write(numbered(first, 2))
    [flows] = tmp_path.iterdir()
    os.truncate(flows, flows.stat().st_size - 40)
    change = {"action": "created", "key": {"kind": "Tier", "name": "low"}}
    entry = HistoryEntry(revision=3, time_ms=NOON, user="ann", action="apply", changes=[change])
    (history := tmp_path / "history").write_bytes(avro.history_container([entry]))

    source = Path(__file__).with_name("ReadAvro.java")
    command = [program("java"), "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
    command += ["-cp", classpath().strip(), source, flows, history]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    *read, exported = map(json.loads, lines)
    assert read == json.loads(json.dumps([record.as_dict() for record in numbered(0, 4)]))
    assert (exported["revision"], exported["time"], exported["user"]) == (3, NOON, "ann")
    assert exported["changes"] == [change["key"] | {"action": "created", "namespace": ""}]


def test_version_2_has_domains():
    named, unnamed = read_all(ROOT / "tests" / "formats" / "2" / "flows.avro")
    assert (named.destination.address, named.domains) == ("203.0.113.9", ("api.example.com",))
    assert unnamed.domains == ()


def test_domains_follow_the_records_on_the_wire_so_that_older_peers_read_them():
    plain = [flow("10.0.0.1", "203.0.113.9"), flow("10.0.0.1", "203.0.113.8")]
    named = [flow("10.0.0.1", "203.0.113.9", domains=("a.example", "b.example")), plain[1]]
    assert avro.encode(named).startswith(avro.encode(plain))
    assert [avro.decode(avro.encode(each)) for each in (plain, named)] == [plain, named]
