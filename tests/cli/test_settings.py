import json

import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ripstop.cli.commands import agent, controller, up
from ripstop.cli.main import cli
from ripstop.cli.options.controller import read_controller_options
from ripstop.cli.settings import TABLES
from tests.support.peers import ROOT
from tests.support.secure import SecureCluster, run_command

COMMANDS = {"agent": agent.command, "controller": controller.command, "up": up.command}
SETTINGS = """\
# a comment
[agent]
name = "from-file"
data = "state"
mark-mask = 0xff000000
optimiser = false  # a remark
controller = ["192.0.2.1", "192.0.2.2:1"]
failsafe-inbound = "tcp:9100"
backend = "auto"

[up]
file = ["policies"]
label = { role = "web" }
"""


def read(folder, text, table="agent", *flags):
    path = folder / "ripstop.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return COMMANDS[table].make_context(table, [f"--config={path}", *flags]).params


def test_values_arrive_as_flags_would_give_them(tmp_path):
    flags = ["--name=from-file", f"--data={tmp_path}/state", "--mark-mask=ff000000"]
    flags += ["--no-optimiser", "--controller=192.0.2.1,192.0.2.2:1", "--failsafe-inbound=tcp:9100"]
    assert read(tmp_path, SETTINGS) == read(tmp_path, "", "agent", *flags)
    assert read(tmp_path, SETTINGS, "up")["labels"] == {"role": "web"}


@pytest.mark.parametrize(
    ("flags", "listen"),
    [
        ("", "unix:/run/ripstop/controller.sock"),
        ("--data=/srv/a", "unix:/srv/a/controller.sock"),
        ("--data=/srv/a --listen=0.0.0.0", "unix:/srv/a/controller.sock 0.0.0.0:7643"),
        ("--data=/srv/a --listen=unix:/srv/b.sock", "unix:/srv/b.sock"),
    ],
)
def test_the_controllers_socket_follows_its_data(tmp_path, flags, listen):
    given = read(tmp_path, "", "controller", *flags.split())
    assert read_controller_options(given).listen == tuple(listen.split())


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("RIPSTOP_NAME", "from-environment")
    assert read(tmp_path, SETTINGS)["name"] == "from-environment"
    assert read(tmp_path, SETTINGS, "agent", "--name=from-flag")["name"] == "from-flag"


@pytest.mark.parametrize(
    "variant",
    [
        SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
        SETTINGS.encode("utf-16"),
        SETTINGS.replace("mark-mask", "Mark_Mask")
        .replace("auto", "AUTO")
        .replace("[agent]", "[ Agent ]"),
    ],
    ids=["windows", "utf-16", "spelling"],
)
def test_ordinary_variants_mean_the_same(tmp_path, variant):
    assert read(tmp_path, variant) == read(tmp_path, SETTINGS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name =", "nme =", ":3: agent.nme: there is no such setting; did you mean name?"),
        ('"from-file"', "from-file", ":3: name: not TOML"),
        ('"from-file"', '["a", "b"]', ":3: agent.name: it takes one value"),
        ('"from-file"', '"two words"', ":3: agent.name: 'two words' is not a name"),
        ("false", '"no"', ":6: agent.optimiser: it is a switch"),
        ("0xff000000", "0x1", ":5: agent.mark-mask: "),
        ("tcp:9100", "tcp:http", ":8: agent.failsafe-inbound: 'tcp:http' is not a failsafe"),
        ("[agent]", "[agents]", ":2: agents: there is no such table"),
        ("[agent]", "", ":3: name: it is not in a table"),
        ("data =", "NAME =", ":4: agent.NAME: it is given twice"),
    ],
)
def test_an_error_names_file_line_field_and_cure(tmp_path, old, new, message):
    with pytest.raises(click.ClickException) as refusal:
        read(tmp_path, SETTINGS.replace(old, new))
    assert f"{tmp_path}/ripstop.toml{message}" in refusal.value.message


def test_an_error_in_the_environment_names_the_variable():
    environment = {"RIPSTOP_BACKEND": "pf", "RIPSTOP_CONFIG": "/dev/null"}
    result = CliRunner().invoke(agent.command, env=environment)
    assert "RIPSTOP_BACKEND" in result.output


@given(st.integers(0, len(SETTINGS)), st.integers(0, 9), st.text('[]"=.\n,{}ax1- \\', max_size=4))
def test_any_damage_gives_settings_or_a_message(tmp_path_factory, start, length, junk):
    try:
        read(tmp_path_factory.getbasetemp(), SETTINGS[:start] + junk + SETTINGS[start + length :])
    except click.ClickException as error:
        assert "ripstop.toml:" in error.message


@pytest.mark.parametrize("table", TABLES)
def test_the_shipped_file_is_valid_with_its_examples(tmp_path, table):
    lines = (ROOT / "packaging/ripstop.toml").read_text().splitlines()
    assert read(tmp_path, "\n".join(x.lstrip("# ") if " = " in x else x for x in lines), table)


def test_contexts_keep_the_address_and_the_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with SecureCluster(tmp_path) as cluster:
        run_command(f"context add prod {cluster.issue('reader')}")
        run_command(f"context add local --controller {cluster.local}")
        run_command("status")
        assert "needs the role admin" in run_command("invite", status=2)
        run_command("invite --context local", RIPSTOP_CONTROLLER="unix:/nowhere")
        run_command("context use local")
        run_command("invite")
    run_command("context remove local")
    assert list(json.loads(run_command("context list --json"))["contexts"]) == ["prod"]
    assert "no context 'local'" in run_command("status --context local", status=2)
    (tmp_path / "ripstop/contexts.json").write_text("{")
    assert "contexts.json:1: damaged" in run_command("status", status=2)


# The same word for another thing: the lab's backend, a HostEndpoint's address, the page's port,
# and the name or labels of something other than this host.
OTHER_MEANINGS = {
    "--backend": {"demo", "lab", "test"},
    "--address": {"join"},
    "--listen": {"web"},
    "--label": {"run"},
    "--name": {"invite", "run"},
}


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_a_daemons_option_is_read_alike_by_every_command_that_has_it(name):
    def reading(option):
        parse = getattr(option.type, "func", None) or option.type.to_info_dict()
        return parse, option.callback, option.multiple, option.default

    settings = {flag: option for option in up.command.params for flag in option.opts}
    del settings["--config"], settings["--file"], settings["-f"], settings["--socket"]
    for option in cli.get_command(None, name).params:
        flag = max(option.opts, key=len)
        if flag in settings and name not in OTHER_MEANINGS.get(flag, ()):
            assert reading(option) == reading(settings[flag]), flag


@pytest.mark.parametrize("name", ["agent", "doctor"])
@pytest.mark.parametrize("mask", ["ffff0000", "0xffff0000", "FFFF0000"])
def test_a_mark_mask_is_hexadecimal(name, mask):
    context = cli.get_command(None, name).make_context(name, ["--mark-mask", mask])
    assert context.params["mark_mask"] == 0xFFFF0000
