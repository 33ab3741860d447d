"""The Java program in docs/rpc.md, against the server at the top of that page."""

import re
import subprocess

import pytest

from ripstop import rpc
from tests.support.hadoop import JVM_FLAGS, TIMEOUT, classpath
from tests.support.peers import ROOT, program

pytestmark = pytest.mark.heavy


def test_java_calls_the_guides_server(tmp_path):
    guide = (ROOT / "docs/rpc.md").read_text()
    java, python = (
        re.search(rf"```{name}\n(.*?)```", guide, re.S)[1] for name in ("java", "python")
    )
    (tmp_path / "Greet.java").write_text(java)
    command = [program("java"), *JVM_FLAGS, "-cp", classpath(), tmp_path / "Greet.java"]
    exec(python, names := {})
    try:
        output = subprocess.check_output([*command, str(names["server"].address)], timeout=TIMEOUT)
    finally:
        rpc.stop_proxy(names["greeter"])
        names["server"].stop()
    assert output == b"Hello, Java\n"
