"""Help, completion, colour and progress."""

import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.peers import ROOT

SHOP = ROOT / "examples/shop"
EXPLAIN = ["-m", "ripstop", "explain", "-f", SHOP, "shop/web", "shop/api", "8080"]
SLOW = """
import os
from ripstop.cli.progress import progress
with progress("too quick to show"):
    pass
with progress("waiting for\\a a key"):
    os.read(0, 1)
print("done")
"""


def commands(command=cli, path=("ripstop",)):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


def parse(words):
    """Only the syntax, since an example's files do not exist. Returns the command's path."""
    command, path = cli, ["ripstop"]
    while True:
        context = click.Context(command, **command.context_settings)
        values, words, _ = command.make_parser(context).parse_args(words)
        if not isinstance(command, click.Group) or not words:
            break
        path.append(words[0])
        _, command, words = command.resolve_command(context, words)
    assert not words or command.context_settings.get("allow_extra_args")
    for param in command.params:
        assert not param.required or isinstance(values.get(param.name), str | list | tuple)
    return tuple(path)


def test_every_command_has_an_example_that_parses():
    for path, command in commands():
        if command.hidden:
            continue
        result = CliRunner().invoke(cli, [*path[1:], "--help"], prog_name="ripstop")
        examples = re.search(r"Examples?:\n(.*?)(\n\n|\Z)", result.stdout, re.S)
        assert examples, f"{' '.join(path)} has no example"
        shown = []
        for line in examples[1].replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            for start in (i for i, word in enumerate(words) if word == "ripstop"):
                if start == 0 or words[start - 1] in ("|", "&&", "sudo"):
                    rest = takewhile(lambda word: word[0] not in "|&<>", words[start + 1 :])
                    shown.append(parse(list(rest)))
        assert any(each[: len(path)] == path for each in shown), path


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_script(shell):
    assert (
        f"_RIPSTOP_COMPLETE={shell}_complete"
        in CliRunner().invoke(cli, ["completion", shell]).stdout
    )


def test_bash_completes_commands_options_and_workloads():
    script = f"""
    source <(ripstop completion bash)
    offer() {{
        COMP_WORDS=(ripstop "$@") COMP_CWORD=$# COMPREPLY=()
        _ripstop_completion ripstop
        echo "${{COMPREPLY[*]}}"
    }}
    offer matr
    offer agent --log-f
    offer explain -f {shlex.quote(str(SHOP))} shop/web shop/d
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    offers = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert offers.splitlines() == ["matrix", "--log-format", "shop/db"]


def test_paths_are_left_to_the_shell():
    asking = {"_RIPSTOP_COMPLETE": "bash_complete", "COMP_WORDS": "ripstop matrix -f ex"}
    result = CliRunner().invoke(cli, env=asking | {"COMP_CWORD": "3"}, prog_name="ripstop")
    assert result.stdout == "file,ex\n"


def on_terminal(arguments, press_after=None, **variables):
    """All that the terminal is sent."""
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", sys.executable, *arguments]
    shown = b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "r+b", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
                if press_after and press_after in shown:
                    press_after = not terminal.write(b"\n")
    return shown


def test_colour_is_for_terminals_that_want_it():
    assert b"\x1b[32m" in on_terminal(EXPLAIN)
    for variables in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        shown = on_terminal(EXPLAIN, **variables)
        assert b"ALLOW" in shown
        assert not re.search(rb"\x1b\[\d*m", shown)
    assert b"\x1b" not in subprocess.check_output([sys.executable, *EXPLAIN])


def test_progress_shows_on_a_terminal_and_is_erased():
    shown = on_terminal(["-c", SLOW], press_after=rb"waiting for\x07 a key (")
    assert shown.endswith(b"\r\x1b[Kdone\r\n")
    assert b"too quick" not in shown


def test_progress_sets_no_timer_without_a_terminal():
    script = SLOW.replace("os.read(0, 1)", "import signal; print(signal.getitimer(0))")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"(0.0, 0.0)\ndone\n", b"")


def test_the_list_of_commands_imports_none_of_them():
    script = "from ripstop.cli.main import cli; cli(['--help'], standalone_mode=False); "
    script += "import sys; print(*sys.modules)"
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.search(r"remove-host +Forget a host", shown)
    assert "ripstop.cli.commands." not in shown
