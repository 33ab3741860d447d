"""The sandbox forks, so each case runs in a Python of its own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.processes import descendants, ended, unprivileged

PRELUDE = """
import os, socket, subprocess, sys, time
from ripstop.lab import LabError
from ripstop.lab.sandbox import SCRATCH, run_sandboxed
"""
STAY = """
def stay():
    (SCRATCH / "file").write_text("x")
    subprocess.run("setsid sleep 600 &", shell=True)
    print("ready", flush=True)
    sys.stdin.read()
run_sandboxed(stay)
"""


def python(code):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]


def output(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(params=["privileged", "unprivileged"])
def prefix(request, netns):
    return unprivileged() if request.param == "unprivileged" else []


def test_it_returns_the_result_and_sees_no_network(prefix):
    subprocess.run(["ip", "link", "add", "real0", "type", "veth"], check=True)
    code = "print(run_sandboxed(lambda: (socket.if_nameindex(), 'x' * 10**6))[0])"
    names = output(prefix + python(code))
    assert "'lo'" in names
    assert "real0" not in names


def test_an_exception_reaches_the_caller(netns):
    code = """
        try:
            run_sandboxed(lambda: 1 / 0)
        except ZeroDivisionError as error:
            print(error.__notes__[0])
    """
    assert "<lambda>" in output(python(code))


def test_a_killed_worker_is_an_error(netns):
    code = """
        try:
            run_sandboxed(lambda: os.kill(os.getpid(), 9))
        except LabError as error:
            print(error)
    """
    assert "was killed" in output(python(code))


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL], ids=str)
def test_nothing_is_left(prefix, ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(prefix + python(STAY), start_new_session=True, **pipes) as caller:
        assert caller.stdout.readline() == b"ready\n"
        started = descendants(caller.pid)
        assert len(started) == 4
        assert not os.path.exists("/dev/shm/ripstop-lab")  # noqa: PTH110
        if ending == signal.SIGINT:
            os.killpg(caller.pid, ending)
        elif ending:
            caller.send_signal(ending)
        else:
            caller.stdin.close()
        caller.wait(60)
        assert ended(started, patience=60 if ending == signal.SIGKILL else 0)


def test_without_user_namespaces_it_says_what_to_do(netns):
    code = """
        try:
            run_sandboxed(print)
        except LabError as error:
            print(error)
    """
    # The limit belongs to the user namespace that is made here, and ends with it.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    limited = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]
    no_rights = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    assert "Run it as root" in output(limited + no_rights + python(code))
