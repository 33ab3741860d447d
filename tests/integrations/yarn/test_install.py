"""What the install command and the launcher refuse before they do anything."""

import os
import sys

import pytest

from ripstop.integrations.yarn import YarnSetupError, launch
from ripstop.integrations.yarn.account import Account
from tests.support.hadoop import site_xml
from tests.support.secure import run_command

CONTAINER = "container_1_0001_01_000001"


@pytest.fixture
def conf(tmp_path):
    (folder := tmp_path / "conf").mkdir(0o755)
    (folder / "yarn-site.xml").write_text(site_xml({"yarn.resourcemanager.hostname": "localhost"}))
    (folder / "yarn-site.xml").chmod(0o644)
    return folder


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--user root", "as an ordinary user"),
        ("--user no-such-user", "there is no user 'no-such-user'"),
        ("--user nobody --conf {tmp}/absent", "is not a directory"),
        ("--user nobody --conf {tmp}", "yarn.resourcemanager.address"),
        ("--user nobody --folder '{tmp}/out, ALL'", "cannot go in a sudo rule"),
    ],
)
def test_a_bad_install_writes_nothing(tmp_path, conf, options, said):
    line = f"install yarn --conf {conf} --folder {tmp_path}/out {options.format(tmp=tmp_path)}"
    assert said in run_command(line, status=2)
    assert list(tmp_path.iterdir()) == [conf]


def test_kerberos_without_its_library_is_refused_at_once(tmp_path, conf, monkeypatch):
    monkeypatch.setitem(sys.modules, "gssapi", None)
    (conf / "core-site.xml").write_text(site_xml({"hadoop.security.authentication": "kerberos"}))
    line = f"install yarn --user nobody --conf {conf} --folder {tmp_path}/out"
    assert "install.sh --kerberos" in run_command(line, status=2)


@pytest.mark.parametrize("loose", ["yarn-site.xml", ".", ".."])
def test_the_launcher_trusts_no_site_file_that_its_caller_can_change(
    conf, loose, monkeypatch, capsys
):
    (conf / loose).chmod(0o777)
    monkeypatch.setenv("SUDO_USER", "nobody")
    assert launch.main(str(conf), str(conf / "no.sock"), CONTAINER, "--", "false") == 125
    assert f"nobody can change {(conf / loose).resolve()}," in capsys.readouterr().err


def test_the_launcher_starts_nothing_as_root(conf, monkeypatch, capsys):
    monkeypatch.delenv("SUDO_USER", raising=False)
    assert launch.main(str(conf), str(conf / "no.sock"), CONTAINER, "--", "false") == 125
    assert "ordinary user" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [[CONTAINER], [CONTAINER, "--"], ["../x", "--", "a"], [CONTAINER, "--conf=x", "--", "a"]],
)
def test_the_launcher_takes_no_other_words(conf, words):
    with pytest.raises(SystemExit, match="2"):
        launch.main(str(conf), str(conf / "no.sock"), *words)


def test_a_file_is_changeable_by_its_owner_its_group_and_through_a_link(conf, tmp_path):
    site = conf / "yarn-site.xml"
    (link := tmp_path / "link").symlink_to(site)
    member = Account("member", 61001, 61001, (os.getgid(),))
    member.require_cannot_change([site, link])
    site.chmod(0o664)
    for account in (member, Account("owner", os.getuid(), 61001, ())):
        with pytest.raises(YarnSetupError, match=f"{account.name} can change"):
            account.require_cannot_change([link])
