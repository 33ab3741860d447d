"""Each optional dependency stays unloaded until it is needed, and is named when it is missing."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.peers import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
COMMAND = "from ripstop.cli.main import cli; cli({!r}.split())"
NEEDED_BY = {
    "etcd": COMMAND.format("backup saved --offline --data . --etcd http://127.0.0.1:1"),
    "hdfs": "from ripstop.hadoop.hdfs.contents import *; open_hdfs(None, None, '', '').__enter__()",
    "kerberos": "from ripstop.rpc.security import KerberosService; KerberosService('nn/a', 'k')",
    "kubernetes": COMMAND.format("snapshot saved --kubeconfig none"),
    "proto": COMMAND.format("rpc call 127.0.0.1:1 a.B c --proto empty.proto"),
    "web": COMMAND.format("web -f . --listen 0"),
}


def modules_of(extra):
    names = (re.match(r"[\w-]+", requirement)[0] for requirement in EXTRAS[extra])
    return [{"grpcio-tools": "grpc_tools"}.get(name, name.replace("-", "_")) for name in names]


def run(program, folder, without=()):
    blocking = f"import sys; sys.modules.update(dict.fromkeys({without!r}))\n"
    environment = {"PATH": "", "RIPSTOP_CONFIG": os.devnull, "HOME": str(folder)}
    command = [sys.executable, "-c", blocking + program]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"fast"}))
def test_a_missing_extra_is_named_with_its_command(extra, tmp_path):
    (tmp_path / "empty.proto").touch()
    done = run(NEEDED_BY[extra], tmp_path, without=modules_of(extra)[-1:])
    assert f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]
    assert done.returncode == (1 if extra in ("hdfs", "kerberos") else 2)
    assert f"| `{extra}` |" in (ROOT / "docs/operations.md").read_text()


def test_a_server_runs_where_uvloop_is_not_installed(tmp_path):
    program = """
from ripstop import rpc
class Quiet(rpc.Protocol, name="Quiet"): ...
with rpc.ServerBuilder().add(Quiet, object()).listen("127.0.0.1:0").build() as server:
    print(server.metrics().open_connections)
"""
    done = run(program, tmp_path, without=modules_of("fast"))
    assert (done.stdout, done.stderr) == ("0\n", "")


@pytest.mark.parametrize(
    ("program", "also_unloaded"),
    [
        (
            "import ripstop.rpc",
            {"asyncio", "click", "cryptography", "google.protobuf", "yaml", "fastavro"},
        ),
        (
            "from ripstop.rpc import *",
            {"click", "cryptography", "yaml", "dns", "pyroaring", "fastavro"},
        ),
        ("import ripstop.cli.commands.agent", {"fastavro"}),
        ("import ripstop.cli.commands.up", set()),
    ],
    ids=["rpc", "all of rpc", "the agent", "both daemons"],
)
def test_importing_loads_nothing_heavy(program, also_unloaded, tmp_path):
    done = run(f"{program}\nprint(*sys.modules)", tmp_path)
    heavy = {name for extra in EXTRAS for name in modules_of(extra)} | also_unloaded
    assert done.returncode == 0, done.stderr
    assert not (heavy | {"prometheus_client"}) & set(done.stdout.split())
