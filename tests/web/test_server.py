"""The real command, over HTTP."""

import base64
import os
import shutil
import signal
import socket
import ssl
import tempfile

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ripstop.cli.main import cli
from ripstop.protocols.admin import AdminClient
from ripstop.web.guard import Guard
from tests.support.controller import eventually
from tests.support.documents import allow, texts, workload
from tests.support.http import fetch
from tests.support.peers import ROOT
from tests.support.processes import descendants, ended
from tests.support.self_signed import self_signed
from tests.support.web import serving

SHOP = ROOT / "examples/shop"
PASSWORD = "correct horse: battery"
QUESTION = "/api/explain?source=shop/web&destination=shop/db&traffic="


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = shutil.copytree(SHOP, tmp_path_factory.mktemp("web") / "shop")
    with serving("web", "-f", folder, "--listen=0", "--allow-host=Map.example") as served:
        served.folder = folder
        served.status()
        yield served


def secret(path, text, mode=0o600):
    path.write_text(text)
    path.chmod(mode)
    return path


def test_only_its_own_names_are_served(page):
    for name in ("localhost:1", "127.0.0.1", "[::1]:80", "MAP.example."):
        assert fetch(page.port, "/api/status", Host=name).status == 200
    for name in (
        "other.example",
        "localhost.example",
        "a@localhost",
        "localhost/a",
        "localhost:a",
        "",
    ):
        assert fetch(page.port, "/", Host=name).status in (400, 421)


def socket_of(user, family=socket.AF_INET):
    try:
        os.seteuid(user)
    except OSError:
        pytest.skip("only root can make another user's socket")
    try:
        return socket.socket(family)
    finally:
        os.seteuid(os.getuid())


@pytest.mark.parametrize("path", ["/", "/api/map"])
def test_another_user_of_the_machine_is_refused(page, path):
    for user, status in ((12345, b"403"), (0, b"200")):
        with socket_of(user) as client:
            client.connect(("127.0.0.1", page.port))
            client.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            assert client.recv(100).split()[1] == status


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_its_own_user_is_admitted_and_others_need_the_password(address, monkeypatch):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with (
        socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as listener,
        socket_of(12345, family) as client,
    ):
        client.connect((address, listener.getsockname()[1]))
        with listener.accept()[0] as accepted:
            ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
            assert Guard().user_refusal(*ends)[0] == 403
            assert not Guard(password=PASSWORD).user_refusal(*ends)
            monkeypatch.setattr(os, "geteuid", lambda: 12345)
            assert not Guard().user_refusal(*ends)
            client.close()
            assert Guard().user_refusal(*ends)


@given(st.text(), st.text())
def test_no_header_passes_or_breaks_the_guard(name, authorization):
    headers = {"Host": name, "Authorization": f"Basic {authorization}"}
    assert Guard(password=PASSWORD).refusal("GET", "/", headers)
    assert Guard(password=PASSWORD).refusal("GET", "/", headers | {"Host": "localhost"})[0] == 401


def test_it_is_read_only_and_closed_to_other_sites(page):
    refused = [
        fetch(page.port, "/api/status", "POST"),
        fetch(page.port, "/api/map", Sec_Fetch_Site="cross-site"),
        fetch(page.port, "/../server.py"),
    ]
    assert [answer.status for answer in refused] == [405, 403, 404]
    for answer in (*refused, fetch(page.port, "/")):
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert "unsafe" not in answer.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (QUESTION + "tcp/99999", "is not a port"),
        (QUESTION + "80&ip_version=5", "4 or 6"),
        (QUESTION + "80&source_port=0", "from 1 to"),
        ("/api/explain", "no workload"),
        ("/api/edge?from=a&to=b", "no longer"),
        ("/api/map?focus=" + "a" * 3000, "longer than"),
    ],
    ids=range(6),
)
def test_a_bad_question_gets_its_reason(page, path, cause):
    answer = fetch(page.port, path)
    assert (answer.status, cause in answer.text) == (400, True)


def test_it_follows_the_files_and_keeps_the_last_good_map(page):
    assert not fetch(page.port, QUESTION + "5432").json()["answers"][0]["allowed"]
    (page.folder / "policies.yaml").write_text("kind: [")
    assert "policies.yaml:" in page.status(lambda status: status["problems"])["problems"][0]
    assert not fetch(page.port, QUESTION + "5432").json()["answers"][0]["allowed"]
    (page.folder / "policies.yaml").unlink()
    page.status(lambda status: not status["problems"] and status["policies"] == 0)
    assert fetch(page.port, QUESTION + "5432").json()["answers"][0]["allowed"]


def test_beyond_loopback_it_asks_for_the_password_over_tls(netns, tmp_path):
    (certificate := self_signed(tmp_path, "localhost")).chmod(0o600)
    options = "--certificate", certificate, "--password-file", secret(tmp_path / "p", PASSWORD)
    tls = ssl.create_default_context(cafile=certificate)
    tls.check_hostname = False
    with serving("web", "-f", SHOP, "--listen=0.0.0.0:0", *options) as served:
        for password, status in ((PASSWORD, 200), (PASSWORD[:-1], 401), ("", 401)):
            header = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
            assert fetch(served.port, "/api/status", tls=tls, Authorization=header).status == status
        assert "Basic" in fetch(served.port, "/", tls=tls).headers["WWW-Authenticate"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("web -f {shop} --listen 0.0.0.0:0", "give both --password-file"),
        ("web -f {shop} --listen 0.0.0.0:0 --password-file {good}", "give both"),
        ("controller --data {tmp} --listen unix:{tmp}/s --web [::]:0", "both --web-password-file"),
        ("web -f {shop} --password-file {short}", "at least 16"),
        ("web -f {shop} --password-file {open}", "chmod 600"),
        ("web -f {shop} --certificate {good}", "needs a key"),
        ("web -f {shop} --allow-host a:80", "not a name"),
        ("web --controller unix:{tmp}/none", "give -f PATH"),
    ],
)
def test_an_unsafe_or_broken_start_is_refused(netns, tmp_path, line, cause):
    files = {"good": secret(tmp_path / "good", PASSWORD), "short": secret(tmp_path / "short", "a")}
    files["open"] = secret(tmp_path / "open", PASSWORD, mode=0o644)
    result = CliRunner().invoke(
        cli,
        line.format(shop=SHOP, tmp=tmp_path, **files).split(),
        env={"RIPSTOP_CONFIG": os.devnull},
    )
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output


def test_a_controller_serves_it_from_a_process_that_cannot_hold_it_up(netns):
    with (
        tempfile.TemporaryDirectory() as data,
        serving(
            "controller", "--data", data, f"--listen=unix:{data}/controller.sock", "--web=0"
        ) as served,
        AdminClient([f"unix:{data}/controller.sock"]) as admin,
    ):
        assert served.status()["workloads"] == 0
        (child,) = descendants(served.process.pid)
        os.kill(child, signal.SIGSTOP)
        try:
            pods = [workload(app, "a", f"10.0.0.{n}", app=app) for n, app in enumerate(["a", "b"])]
            revision = admin.apply(texts(*pods, allow("guard", "a", "b"))).revision
        finally:
            os.kill(child, signal.SIGCONT)
        status = served.status(lambda status: status["map_revision"] == revision)
        assert (status["workloads"], status["problems"]) == (2, [])

        os.kill(child, signal.SIGKILL)
        served.port = eventually(lambda: served.ports()[1:])[0]
        assert served.status()["workloads"] == 2
        children = descendants(served.process.pid)
        served.process.kill()
        assert children and ended(children)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", served.port))
