"""etcd as people run it: from a file, with TLS, and with users."""

import asyncio
import base64
import json
import subprocess

import pytest

from ripstop.controller.store import Batch, Snapshot
from ripstop.controller.store.backup import encode_backup
from ripstop.controller.store.etcd.member import Login
from ripstop.controller.store.etcd.store import EtcdStore
from ripstop.protocols.trust.files import write_secret
from tests.support.etcd import Etcd, Member
from tests.support.peers import program
from tests.support.secure import run_command

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("netns")]

SECURE = "https://127.0.0.1:2479"
QUICK_PASSWORDS = "--bcrypt-cost=4"


def certificate(folder, name, usage):
    """Self-signed, so it is its own CA."""
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command = [program("openssl"), *request.split(), "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", f"extendedKeyUsage={usage}"]
    subprocess.run([*command, "-out", paths[0], "-keyout", paths[1]], check=True)
    return paths


def enable_auth(etcd):
    call = etcd.members[0].call
    for name in ("root", "ripstop"):
        call("auth/user/add", name=name, password=f"{name}'s word")
        call("auth/role/add", name=name)
        call("auth/user/grant", user=name, role=name)
    key, end = (base64.b64encode(each).decode() for each in (b"/ripstop/", b"/ripstop0"))
    permission = {"permType": "READWRITE", "key": key, "range_end": end}
    call("auth/role/grant", name="ripstop", perm=permission)
    call("auth/enable")


@pytest.fixture
def restore(tmp_path):
    file = tmp_path / "backup"
    file.write_bytes(encode_backup(Snapshot(3, {"a": b"1"})))
    return lambda options, status=0: run_command(
        f"restore {file} --replace {options}", status=status
    )


async def test_an_etcd_that_was_given_a_file_of_settings(tmp_path):
    member = Member(tmp_path, "one", "127.0.0.1", 2379)
    settings = dict(option.removeprefix("--").split("=") for option in member.options)
    (tmp_path / "etcd.yaml").write_text(json.dumps(settings | {"enable-grpc-gateway": False}))
    member.options = [f"--config-file={tmp_path}/etcd.yaml"]
    store = EtcdStore([member.url], "/ripstop", patience=60)
    member.start()
    try:
        await store.commit(Batch(1, {"a": b"1"}))
        assert await store.snapshot() == Snapshot(1, {"a": b"1"})
    finally:
        await store.close()
        member.kill()


def test_a_certificate_for_servers_only_and_a_user_named_by_its_certificate(tmp_path, restore):
    server, server_key = certificate(tmp_path, "etcd", "serverAuth")
    client, key = certificate(tmp_path, "ripstop", "clientAuth")
    options = [
        f"--listen-client-urls=http://127.0.0.1:2379,{SECURE}",
        *(f"--cert-file={server}", f"--key-file={server_key}", f"--trusted-ca-file={client}"),
        *("--client-cert-auth", QUICK_PASSWORDS),
    ]
    with Etcd(tmp_path, options=options) as etcd:
        mine = f"--etcd {SECURE} --etcd-certificate {client} --etcd-key {key}"
        restore(f"{mine} --etcd-ca {server}")
        assert "check --etcd-ca" in restore(f"{mine} --etcd-ca {client}", status=2)
        assert "check --etcd-certificate" in restore(f"--etcd {SECURE} --etcd-ca {server}", 2)
        assert "check for https://" in restore("--etcd http://127.0.0.1:2479", status=2)
        enable_auth(etcd)
        restore(f"{mine} --etcd-ca {server}")


def test_a_user_with_a_password(tmp_path, restore):
    password = tmp_path / "password"
    with Etcd(tmp_path, options=[QUICK_PASSWORDS]) as etcd:
        enable_auth(etcd)
        login = f"--etcd {etcd.urls[0]} --etcd-user ripstop --etcd-password-file {password}"
        assert "give --etcd-user" in restore(f"--etcd {etcd.urls[0]}", status=2)
        write_secret(password, "a guess")
        refusal = restore(login, status=2)
        assert "check --etcd-user" in refusal and "a guess" not in refusal
        write_secret(password, "\ufeffripstop's word\r\n")
        restore(login)
        assert "grant the user a role" in restore(f"{login} --etcd-prefix /other", status=2)


async def test_a_running_store_logs_in_when_etcd_begins_to_ask_and_after_it_forgets(tmp_path):
    with Etcd(tmp_path, options=[QUICK_PASSWORDS]) as etcd:
        login, [member] = Login("ripstop", "ripstop's word"), etcd.members
        store = EtcdStore(etcd.urls, "/ripstop", login=login, patience=60)
        try:
            await store.commit(Batch(1, {"a": b"1"}))
            enable_auth(etcd)
            await store.commit(Batch(2, {"a": b"2"}))
            assert await store.urls() == {member.url, member.peer_url}
            member.kill()
            member.start()
            await store.commit(Batch(3, {"a": b"3"}))
            watch = asyncio.create_task(store.watch(3, 200))
            await asyncio.sleep(0.2)
            await store.commit(Batch(4, {"a": b"4"}))
            assert await asyncio.wait_for(watch, 60) == [Batch(4, {"a": b"4"})]
        finally:
            await store.close()
