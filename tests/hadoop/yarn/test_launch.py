"""What is checked and quoted before anything reaches YARN."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripstop import hadoop
from ripstop.hadoop.yarn.launch import launch_context
from ripstop.hadoop.yarn.staging import plan_shipments

PIECES = [*"\"'$`\\{}<> \n!é", "{{", "}}", "<LOG_DIR>", "<CPS>", "$HOME", "a"]


def as_yarn_expands(text, log_dir):
    for old, new in {"<LOG_DIR>": str(log_dir), "<CPS>": ":", "{{": "$", "}}": ""}.items():
        text = text.replace(old, new)
    return text


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_text_stays_text(tmp_path_factory, text):
    logs = tmp_path_factory.mktemp("logs")
    command = ["bash", "-c", 'printf "%s|%s" "$1" "$TEXT"', "bash", text]
    context = launch_context(command, {"TEXT": text})
    value = as_yarn_expands(context.environment[0].value, logs)
    script = f'export TEXT="{value}"\nexec bash -c "{as_yarn_expands(context.command[0], logs)}"'
    subprocess.run(["bash", "-c", script], check=True)
    assert (logs / "stdout").read_text() == f"{text}|{text}"


def test_a_shipped_script_imports_a_shipped_module(tmp_path):
    for name, text in {"job.py": "import helper", "helper.py": "print('found')"}.items():
        cached = tmp_path / f"cache-{name}" / name
        cached.parent.mkdir()
        cached.write_text(text)
        (tmp_path / name).symlink_to(cached)
    command = as_yarn_expands(launch_context([sys.executable, "job.py"], {}).command[0], tmp_path)
    subprocess.run(["bash", "-c", f'exec bash -c "{command}"'], cwd=tmp_path, check=True)
    assert (tmp_path / "stdout").read_text() == "found\n"


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (" ", {}, "is empty"),
        ([], {}, "is empty"),
        ("a\0", {}, "no NUL"),
        ("a", {"env": {"A B": ""}}, "cannot name a variable"),
        ("a", {"env": {"A": 1}}, "value of A must be text"),
        ("a", {"resource": 1024}, "not a size"),
        ("a", {"resource": hadoop.Resource(-1, 1)}, "not a size"),
        ("a", {"max_attempts": 0}, "at least 1"),
        ("a", {"files": "/no/such/file"}, "No such file"),
        ("a", {"files": "/"}, "is a directory"),
        ("a", {"files": {"$(id)": __file__}}, "cannot name a file"),
        ("a", {"files": {"../up": __file__}}, "cannot name a file"),
        ("a", {"files": ["hdfs:///a/x", "hdfs:///b/x"]}, "both be called x"),
        ("a", {"archives": __file__}, "list it in files"),
    ],
)
def test_a_mistake_is_refused_before_any_call(tmp_path, command, options, message):
    with (
        hadoop.YarnClient(f"unix:{tmp_path}/nobody") as yarn,
        pytest.raises((ValueError, FileNotFoundError), match=message),
    ):
        yarn.submit(command, **options)


def test_names_in_the_container():
    planned = plan_shipments(["hdfs:///a/x.zip"] * 2, "hdfs:///env-3.11.TAR.GZ")
    assert [each.name for each in planned] == ["x.zip", "env-3.11"]


def test_a_master_outside_yarn_says_so(monkeypatch):
    monkeypatch.delenv("HADOOP_TOKEN_FILE_LOCATION", raising=False)
    with pytest.raises(hadoop.ConfigurationError, match="runs only in the command"):
        hadoop.ApplicationMaster()
