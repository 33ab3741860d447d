"""What the driver reads: Docker's files, and its calls."""

import asyncio
import gzip
import hashlib
import json
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.integrations.containers import bolt
from ripstop.integrations.containers.labels import BadLabel, identity_of
from ripstop.integrations.docker import server
from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.images import image_labels
from ripstop.integrations.docker.restarts import sharers, stranded
from ripstop.integrations.docker.storage import Container, Storage
from tests.support.docker import bolt_file

NETWORK = "2169427830ede181ee3bb7915c990454f0af97ce21e62e61b3bc8bf45b8f161f"
ENDPOINT = "0522284d26da969e4c5c106bd0f235f4260a7610deab87c9f10c88110ddde539"


def blob(root, text):
    folder = root / "containerd/daemon/io.containerd.content.v1.content/blobs/sha256"
    folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(text.encode()).hexdigest()
    (folder / digest).write_text(text)
    return f"sha256:{digest}"


@pytest.mark.parametrize(
    "manifest",
    [
        '{"config": {"digest": "REAL"}}',
        '{"config": {"digest": "DECOY"}, "CONFIG": {"Digest": "REAL"}}',
        '{"config": {"digest": "REAL", "digest": "DECOY"}}',
    ],
)
def test_an_images_labels_are_found_in_containerds_store(tmp_path, manifest):
    real, decoy = blob(tmp_path, '{"config": {"Labels": {"app": "web"}}}'), blob(tmp_path, "{}")
    pulled = blob(tmp_path, manifest.replace("REAL", real).replace("DECOY", decoy))
    platforms = [{"digest": f"sha256:{'0' * 64}"}, {"digest": pulled}]
    for image in (pulled, blob(tmp_path, json.dumps({"manifests": platforms}))):
        assert image_labels(tmp_path, image) == {("app", "web")}


@pytest.mark.parametrize(
    "manifest", ["{}", "[", '{"config": {"digest": "sha256:../x"}}', '{"config": {"digest": 1}}']
)
def test_an_image_that_cannot_be_read_is_not_taken_to_have_no_labels(tmp_path, manifest):
    with pytest.raises(DockerError, match="labels"):
        image_labels(tmp_path, blob(tmp_path, manifest))


def test_composes_names_count_only_if_compose_made_the_container():
    built = {"com.docker.compose.project": "shop", "com.docker.compose.service": "db"}
    made = built | {"com.docker.compose.config-hash": "1234"}
    assert identity_of("c", made, built.items()).labels == made
    assert identity_of("c", built, built.items()).labels == {}
    assert identity_of("c", made, made.items()).labels == {}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ripstop/namspace", "prod", "did you mean 'ripstop/namespace'"),
        ("ripstop.namespace", "prod", "did you mean 'ripstop/namespace'"),
        ("Ripstop/Keep", "role", "did you mean 'ripstop/keep'"),
        ("ripstop/namespace", "", "is empty"),
        ("ripstop/keep", "rol", "did you mean 'role'"),
    ],
)
def test_a_slip_in_one_of_our_labels_is_refused(key, value, message):
    with pytest.raises(BadLabel, match=message):
        identity_of("c", {"role": "jailed", key: value}, [("role", "jailed")])


def test_a_label_that_is_no_slip_is_taken():
    labels = {"role": "jailed", "ripstop/keep": "role, roles, zone", "ripstop/owner": "ann"}
    assert identity_of("c", labels, [("role", "jailed")]).labels == labels


def test_the_records_of_a_real_docker_are_read(tmp_path):
    """Docker 20.10 wrote the file, for the compose file of the guests' test."""
    content = gzip.decompress((Path(__file__).parent / "local-kv.db.gz").read_bytes())
    (tmp_path / "network/files").mkdir(parents=True)
    (tmp_path / "network/files/local-kv.db").write_bytes(content)
    storage = Storage(tmp_path)
    assert storage.network(NETWORK)["name"] == "ripstop"
    endpoint = storage.endpoint(NETWORK, ENDPOINT)
    assert endpoint["name"] == "shop_web_1" and "web" in endpoint["myAliases"]
    assert not storage.has_endpoint(NETWORK, "0" * 64)


def test_a_value_that_is_read_during_a_commit_is_read_again(tmp_path, monkeypatch):
    path, value = tmp_path / "db", bolt._Tree.value
    path.write_bytes(bolt_file({b"key": b"torn"}))

    def overtaken(*arguments):
        found = value(*arguments)
        path.write_bytes(bolt_file({b"key": b"good"}, commit=2))
        return found

    monkeypatch.setattr(bolt._Tree, "value", overtaken)
    assert bolt.read_value(path, [b"libnetwork", b"key"]) == b"good"


def test_only_containers_that_docker_meant_to_restart_are_started(tmp_path):
    def container(name, error, policy="always", has_run=True, mode="ripstop"):
        (tmp_path / name).mkdir()
        settings = {"RestartPolicy": {"Name": policy}, "NetworkMode": mode}
        (tmp_path / name / "hostconfig.json").write_text(json.dumps(settings))
        record = {"Name": f"/{name}", "State": {"Error": error}, "HasBeenStartedBefore": has_run}
        return Container(tmp_path / name, record)

    away = (
        'failed to create endpoint web on network ripstop: Post "http://plugin.moby.localhost/'
        'NetworkDriver.CreateEndpoint": dial unix /run/ripstop/agent.sock.docker: connect: no such '
        "file or directory"
    )
    shares = "cannot join network of a non running container: away"
    containers = [
        container("away", away),
        container("early", f"remote: ripstop: gave up waiting {server.TEMPORARY}"),
        container("refused", "remote: ripstop: the image has the label 'ripstop/keep'"),
        container("stopped", ""),
        container("once", away, policy="no"),
        container("new", away, has_run=False),
        container("sidecar", shares, mode="container:away"),
        container("another", shares, mode="container:stopped"),
    ]
    containers.append(container("damaged", away))
    (tmp_path / "damaged/hostconfig.json").write_text("{")
    assert stranded(containers, Path("/run/ripstop/agent.sock.docker")) == containers[:2]
    assert [each.name for each in sharers(containers, containers[0])] == ["sidecar"]


def answer_to(request):
    async def echo(arguments):
        return arguments

    docker, agent = socket.socketpair()
    with docker, docker.makefile("rb") as stream:
        docker.sendall(request)
        docker.shutdown(socket.SHUT_WR)
        asyncio.run(server._answer(agent, {"Echo": echo}))
        return stream.read()


@pytest.mark.parametrize(
    ("path", "length", "body", "status", "reply"),
    [
        (b"Echo", 8, b'{"a": 1}', b"200", b'{"a": 1}'),
        (b"Echo", 0, b"", b"200", b"{}"),
        (b"Other", 0, b"", b"404", b"there is no method Other"),
        (b"Echo", 9, b"{}", b"400", b"did not arrive whole"),
        (b"Echo", 3, b"[1]", b"400", b"not a JSON object"),
        (b"Echo", 1 << 40, b"", b"400", b"its length"),
        (b"Echo", -1, b"{}", b"400", b"its length"),
    ],
)
def test_a_call_is_answered_or_told_what_is_wrong(path, length, body, status, reply):
    answer = answer_to(b"POST /%s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path, length, body))
    assert answer.split()[1] == status and reply in answer


@given(st.binary(max_size=30), st.integers(-2, 40) | st.text(max_size=3), st.binary(max_size=30))
def test_any_bytes_get_an_answer(path, length, body):
    head = b"POST /x%s HTTP/1.1\r\n" % path + f"Content-Length: {length}\r\n\r\n".encode()
    answer = answer_to(head + body)
    assert b"ripstop: " in answer or b"Error code: " in answer
