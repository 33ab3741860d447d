"""Which labels are a container's own, and the plugin's answers that need no podman."""

import base64
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.integrations.containers.bolt import read_value
from ripstop.integrations.containers.labels import usable
from ripstop.integrations.launcher import write_launcher
from ripstop.integrations.podman.container import identify
from ripstop.integrations.podman.storage import PodmanError
from ripstop.manifests import Document
from tests.support.documents import workload


def store(folder, labels, image=b"{}", words=("podman", "system", "service")):
    record = {"name": "c", "labels": labels, "rootfsImageID": "1234", "RawImageName": "image"}
    with closing(sqlite3.connect(folder / "db.sql")) as database, database:
        database.execute("CREATE TABLE ContainerConfig (ID, JSON)")
        text = json.dumps({**record, "CreateCommand": words})
        database.execute("INSERT INTO ContainerConfig VALUES ('id', ?)", [text])
    if image:
        (folder / "vfs-images/1234").mkdir(parents=True)
        (folder / f"vfs-images/1234/={base64.b64encode(b'sha256:1234').decode()}").write_bytes(
            image
        )
    return str(folder)


def image_with(labels):
    return json.dumps({"config": {"Labels": labels}}).encode()


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("--label app=web image", True),
        ("--label=app=web image", True),
        ("-dl app=web image", True),
        ("-lapp=web image", True),
        ("image", False),
        ("-e app=web image", False),
        ("image serve --label app=web", False),
    ],
)
def test_a_label_that_the_image_has_too_counts_only_if_typed(tmp_path, line, counts):
    words = ["podman", "run", *line.split()]
    folder = store(tmp_path, {"app": "web", "own": "1"}, image_with({"app": "web"}), words)
    assert identify("id", folder).labels == {"own": "1", **({"app": "web"} if counts else {})}


@pytest.mark.parametrize(
    ("image", "value"),
    [
        (b'{"CONFIG": {"labels": {"app": "web"}}}', "web"),
        (b'{"config": {"Labels": {"app": "web"}, "Labels": {}}, "config": {}}', "web"),
        (b'{"config": {"Labels": {"app": null}}}', ""),
        (b'{"config": {"Labels": {"app": "web\\ud800"}}}', "web\ufffd"),
    ],
)
def test_an_images_label_is_known_however_it_is_spelt(tmp_path, image, value):
    assert identify("id", store(tmp_path, {"app": value}, image)) == ("c", {}, ["app"])


def test_keep_claims_a_label_that_the_image_has_too(tmp_path):
    folder = store(tmp_path, {"jail": "1", "ripstop/keep": "x, jail"}, image_with({"jail": "1"}))
    assert identify("id", folder).as_workload("podman", "", [])["labels"] == {"jail": "1"}


def test_an_image_with_one_of_our_labels_is_refused(tmp_path):
    labels = {"ripstop/namespace": "prod"}
    with pytest.raises(PodmanError, match="only a container may have"):
        identify("id", store(tmp_path, labels, image_with(labels)))


def test_what_cannot_be_read_is_refused(tmp_path):
    with pytest.raises(PodmanError, match="no record"):
        identify("id", str(tmp_path))
    with pytest.raises(PodmanError, match="cannot be told from"):
        identify("id", store(tmp_path, {"app": "web"}, image=None))
    (tmp_path / "db.sql").write_text("not a database" * 100)
    with pytest.raises(PodmanError, match="cannot read"):
        identify("id", str(tmp_path))


@given(st.dictionaries(st.text("a/[ ", max_size=3), st.text("a${%( \né", max_size=4) | st.text()))
def test_whatever_the_labels_those_passed_on_are_valid(labels):
    body = workload("w", "here", "10.0.0.1")
    body["metadata"]["labels"] = usable(labels)
    assert Document.from_dict(body).object.labels == usable(labels)


@given(st.binary(max_size=200))
def test_a_damaged_bolt_file_is_an_error_and_no_crash(tmp_path, tail):
    meta = bytes(16) + bytes.fromhex("edda0ced 02000000 48000000 00000000 02") + bytes(39)
    (tmp_path / "bolt").write_bytes(meta * 2 + tail)
    try:
        assert read_value(tmp_path / "bolt", [b"", b"config"]) is None
    except ValueError as error:
        assert "damaged" in str(error)


def netavark(folder, given, *arguments):
    write_launcher(folder / "ripstop", "ripstop.integrations.netavark.plugin")
    command = [folder / "ripstop", *arguments]
    done = subprocess.run(command, input=json.dumps(given).encode(), capture_output=True)
    reply = json.loads(done.stdout or "{}")
    assert bool(done.returncode) == ("error" in reply)
    return reply


@pytest.mark.parametrize(
    ("network", "said"),
    [
        ({"internal": True}, "egress policy"),
        ({"subnets": [{"subnet": "10.0.0.0/24"}]}, "pools="),
        ({"options": {"pool": "a"}}, "no option 'pool'"),
        ([], "not what podman sends"),
    ],
)
def test_netavark_refuses_a_network_that_it_cannot_honour(tmp_path, network, said):
    assert said in netavark(tmp_path, network, "create")["error"]


def test_netavark_sets_up_repeats_and_tears_down(tmp_path, host):
    options = {"socket": str(host.socket), "storage": store(tmp_path, {"app": "web"})}
    given = {"container_id": "id", "network": {"name": "n", "options": options}}
    given["network_options"] = {"interface_name": "eth0"}
    assert "/nowhere" in netavark(tmp_path, given, "setup", "/nowhere")["error"]
    path = host.new_namespace().path
    status = netavark(tmp_path, given, "setup", path)
    assert (netavark(tmp_path, given, "setup", path), host.stored()) == (status, ["c"])
    assert (netavark(tmp_path, given, "teardown", path), host.stored()) == ({}, [])
