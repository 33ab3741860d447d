"""The installed plugin, called as a runtime calls it, on a real agent and kernel."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ripstop.cli.main import cli
from ripstop.integrations.cni.install import install_plugin
from tests.support.cni import CniFailure, call_plugin
from tests.support.documents import allow, manifest


def address_of(result):
    return result["ips"][0]["address"].removesuffix("/32")


def failure(call, *arguments, **options):
    with pytest.raises(CniFailure) as caught:
        call(*arguments, **options)
    return caught.value.code, str(caught.value)


def test_the_first_packet_is_judged_by_the_labels(host):
    host.apply(allow("web-to-db", "web", "db"))
    inside = host.new_namespace()
    database = address_of(host.cni("ADD", "db", inside, labels={"app": "db"})), 5432
    with host.socket_in(inside) as listener:
        listener.bind(database)
        for name in ("stranger", "web"):
            sender = host.new_namespace()
            host.cni("ADD", name, sender, args={"cni": {"labels": [{"key": "app", "value": name}]}})
            with host.socket_in(sender) as out:
                out.sendto(name.encode(), database)
        assert listener.recv(100) == b"web"


@pytest.mark.parametrize("version", ["0.4.0", "1.0.0", "1.1.0"])
def test_a_whole_life_in_each_version(host, version):
    inside = host.new_namespace()
    result = host.cni("ADD", "c1", inside, cniVersion=version)
    assert host.cni("ADD", "c1", inside, cniVersion=version) == result
    (ip,), (outer, inner) = result["ips"], result["interfaces"]
    assert (result["cniVersion"], ip["interface"], inner["sandbox"]) == (version, 1, inside.path)
    assert ("version" in ip, "mtu" in inner) == (version == "0.4.0", version == "1.1.0")
    assert host.links() == [outer["name"]]
    assert ip["address"] in host.shell("ip addr show eth0", inside)
    host.cni("CHECK", "c1", inside, cniVersion=version, prevResult=result)
    for _ in range(2):
        host.cni("DEL", "c1", cniVersion=version)
        assert (host.links(), host.stored()) == ([], [])


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("ip route del default", "default route"),
        ("ip addr add 10.9.9.9 dev eth0; ip addr del {address} dev eth0", "lost the address"),
        ("ip link del eth0", "no interface eth0"),
    ],
)
def test_check_notices_damage(host, damage, said):
    inside = host.new_namespace()
    result = host.cni("ADD", "c1", inside)
    host.shell(damage.format(address=result["ips"][0]["address"]), inside)
    code, message = failure(host.cni, "CHECK", "c1", inside, prevResult=result)
    assert code == 101
    assert said in message


def test_gc_removes_only_this_networks_forgotten_attachments(host):
    for name, network in (("kept", "net"), ("lost", "net"), ("other", "net2")):
        host.cni("ADD", name, host.new_namespace(), name=network)
    assert failure(host.cni, "GC")[0] == 7
    host.cni("GC", **{"cni.dev/valid-attachments": [{"containerID": "kept", "ifname": "eth0"}]})
    assert (sorted(host.stored()), len(host.links())) == (["kept", "other"], 2)


def test_an_earlier_result_a_fixed_address_and_dns_carry_over(host):
    earlier = {"interfaces": [{"name": "lo"}], "ips": [{"address": "127.0.0.1/8", "interface": 0}]}
    dns = {"nameservers": ["192.0.2.53"]}
    options = {"prevResult": earlier, "runtimeConfig": {"ips": ["10.146.7.7/16"]}, "dns": dns}
    result = host.cni("ADD", "c1", host.new_namespace(), **options)
    assert [(ip["address"], ip["interface"]) for ip in result["ips"]] == [
        ("127.0.0.1/8", 0),
        ("10.146.7.7/32", 2),
    ]
    assert result["dns"] == dns


def test_a_pod_is_attached_as_the_cluster_declares_it(host):
    spec = {"nodeName": "here", "containers": [{"name": "c"}]}
    host.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
    inside = host.new_namespace()
    assert failure(host.cni, "ADD", "c1", inside, runtime="kubernetes")[0] == 4
    variables = {
        "CNI_ARGS": "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=p;K8S_POD_UID=u1"
    }
    host.cni("ADD", "c1", inside, variables, runtime="kubernetes")
    (attachment,) = host.admin.get("Attachment").objects
    annotations = json.loads(attachment.document)["body"]["metadata"]["annotations"]
    assert (attachment.key.name, annotations["ripstop/pod-uid"], host.stored()) == ("p", "u1", [])


@pytest.mark.parametrize(
    ("variables", "config", "code", "said"),
    [
        ({"CNI_NETNS": "/nowhere"}, {}, 3, "/nowhere"),
        ({"CNI_NETNS": ""}, {}, 4, "CNI_NETNS"),
        ({"CNI_NETNS": "/dev/null"}, {}, 100, "not a network namespace"),
        ({"CNI_NETNS": "/proc/self/ns/uts"}, {}, 100, "not a network namespace"),
        ({"CNI_CONTAINERID": "a/b"}, {}, 4, "CNI_CONTAINERID"),
        ({"CNI_IFNAME": "far-too-long-a-name"}, {}, 4, "CNI_IFNAME"),
        ({"CNI_IFNAME": "lo"}, {}, 100, "already has an interface"),
        ({"CNI_COMMAND": "MOVE"}, {}, 4, "CNI_COMMAND"),
        ({"CNI_COMMAND": "STATUS"}, {"cniVersion": "1.0.0"}, 1, "1.1.0"),
        ({}, {"cniVersion": "9.0.0"}, 1, "9.0.0"),
        ({}, {"lables": {"app": "db"}}, 2, "did you mean labels"),
        ({}, {"ipam": {"type": "host-local"}}, 2, "ipam"),
        ({}, {"labels": ["app"]}, 7, "labels"),
        ({}, {"labels": {"app": 1}}, 7, "labels"),
        ({}, {"labels": {"a b": "c"}}, 100, "label key"),
        ({}, {"runtime": "k8s"}, 7, "runtime"),
        ({"CNI_ARGS": "K8S_POD_NAMESPACE=a;K8S_POD_NAME=b"}, {}, 7, "again with --kubernetes"),
        ({"CNI_ARGS": "IgnoreUnknown=1;K8S_POD_NAME=b"}, {}, 7, "ripstop install podman"),
        ({}, {"mtu": 7}, 100, "MTU"),
        ({}, {"pools": ["none"]}, 100, "none"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(host, variables, config, code, said):
    given, message = failure(host.cni, "ADD", "c1", host.new_namespace(), variables, **config)
    assert (given, host.links(), host.stored()) == (code, [], [])
    assert said in message


def test_a_network_may_choose_to_ignore_a_pods_labels(host):
    variables = {"CNI_ARGS": "K8S_POD_NAMESPACE=a;K8S_POD_NAME=b"}
    host.cni("ADD", "c1", host.new_namespace(), variables, runtime="cni")
    assert host.stored() == ["c1"]


def test_a_second_network_is_refused_and_the_first_stays_whole(host):
    inside = host.new_namespace()
    result = host.cni("ADD", "c1", inside)
    second = "c1", inside, {"CNI_IFNAME": "eth1"}
    assert "on a Ripstop network already" in failure(host.cni, "ADD", *second, name="two")[1]
    host.cni("DEL", *second, name="two")
    host.cni("CHECK", "c1", inside, prevResult=result)


def test_an_exhausted_pool_is_named(host):
    spec = {"cidr": "10.7.0.1/32", "blockSize": 32, "assignmentMode": "Manual"}
    host.apply(manifest("IPPool", "tiny", spec))
    host.cni("ADD", "first", host.new_namespace(), pools=["tiny"])
    _, message = failure(host.cni, "ADD", "second", host.new_namespace(), pools=["tiny"])
    assert "no address is left" in message
    assert (host.stored(), len(host.links())) == (["first"], 1)


def test_without_a_controller_status_fails_but_check_and_del_work(host):
    inside = host.new_namespace()
    result = host.cni("ADD", "c1", inside)
    host.cni("STATUS")
    host.controller.stop()
    try:
        assert failure(host.cni, "STATUS")[0] == 50
        host.cni("CHECK", "c1", inside, prevResult=result)
        host.cni("DEL", "c1")
        assert host.links() == []
    finally:
        host.controller.start()
    host.until_empty()


def test_without_an_agent_only_version_works(tmp_path):
    plugin = install_plugin(tmp_path)
    config = {"cniVersion": "1.1.0", "name": "net", "socket": str(tmp_path / "none")}
    assert "0.4.0" in call_plugin(plugin, "VERSION", config)["supportedVersions"]
    for command, wanted in (("ADD", 11), ("DEL", 11), ("STATUS", 50)):
        code, message = failure(call_plugin, plugin, command, config, "c1", "/proc/self/ns/net")
        assert code == wanted
        assert "no Ripstop agent answers" in message
    for text in (b"", b"[]", b"{", b'{"a" 1}', b"\xff", b"[" * 100_000):
        assert failure(call_plugin, plugin, "DEL", text, "c1")[0] == 6


def test_the_shim_imports_nothing_slow(host):
    command = [sys.executable, "-IS", "-X", "importtime", host.plugin]
    config = json.dumps({"cniVersion": "1.1.0", "socket": str(host.socket)})
    done = subprocess.run(
        command, input=config, env={"CNI_COMMAND": "STATUS"}, capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "_socket" in imported) == (0, True)
    assert not imported & {"os", "re", "json", "socket", "typing", "enum"}


@pytest.mark.parametrize(
    ("file", "name", "said"),
    [("10-flannel.conflist", "cbr0", "only the first"), ("z.conflist", "ripstop", "already")],
)
def test_install_refuses_a_network_that_another_would_shadow(tmp_path, file, name, said):
    (tmp_path / file).write_text(json.dumps({"name": name}))
    flags = [f"--bin-dir={tmp_path}", f"--conf-dir={tmp_path}"]
    result = CliRunner().invoke(cli, ["install", "cni", "--kubernetes", *flags])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [tmp_path / file])
    assert file in result.output and said in result.output


def test_install_writes_a_plugin_that_runs_and_its_network(tmp_path, monkeypatch):
    python = tmp_path / "a folder with spaces" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    (tmp_path / "portmap").touch()
    flags = [f"--bin-dir={tmp_path}", f"--conf-dir={tmp_path}", f"--socket={tmp_path}/s"]
    assert CliRunner().invoke(cli, ["install", "cni", "--kubernetes", *flags]).exit_code == 0
    ours, portmap = json.loads((tmp_path / "10-ripstop.conflist").read_text())["plugins"]
    assert ours == {"type": "ripstop-cni", "socket": f"{tmp_path}/s", "runtime": "kubernetes"}
    assert portmap["type"] == "portmap"
    assert call_plugin(tmp_path / "ripstop-cni", "VERSION", {})["cniVersion"] == "1.1.0"


@pytest.mark.parametrize(
    "setting",
    [
        '[plugins."io.containerd.grpc.v1.cri".cni]\nbin_dir = "{}"',
        '[plugins."io.containerd.cri.v1.runtime".cni]\nbin_dir = ""\nbin_dirs = ["{}"]',
    ],
)
def test_the_plugin_goes_where_containerd_looks(tmp_path, monkeypatch, setting):
    (config := tmp_path / "config.toml").write_text(setting.format(tmp_path / "lib"))
    monkeypatch.setattr("ripstop.integrations.cni.install.CONTAINERD_CONFIG", config)
    monkeypatch.setattr("ripstop.integrations.cni.install.USUAL_BIN_DIR", tmp_path / "opt")
    assert CliRunner().invoke(cli, ["install", "cni"]).exit_code == 0
    assert {file.parent.name for file in tmp_path.glob("*/ripstop-cni")} == {"lib", "opt"}
