"""An installation that cannot be whole changes nothing. The guests' tests make whole ones."""

import pytest

from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.install import install, remove
from ripstop.integrations.docker.plugin_file import driver_socket
from tests.support.docker import Docker
from tests.support.secure import run_command


def test_with_docker_down_the_command_says_so(tmp_path):
    said = run_command(f"install docker --docker-socket {tmp_path}/docker.sock", status=2)
    assert f"no Docker answers at {tmp_path}/docker.sock" in said
    assert "is not a name" in run_command("install docker --network 'a b'", status=2)


def test_a_refusal_leaves_the_plugins_file_as_it_was(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("d")
    with Docker(folder, driver_socket(host.socket)) as docker:

        def attempt(said, agent=host.socket, **options):
            with pytest.raises(DockerError, match=said):
                list(install("ripstop", options, agent, docker.socket, docker.plugin_file))

        docker.plugin_file.write_text("earlier")
        attempt("Docker says: no network is made here")
        assert docker.plugin_file.read_text() == "earlier"
        docker.plugin_file.unlink()
        attempt("Docker says: no network is made here")
        attempt("no Ripstop agent answers", agent=folder / "agent.sock")
        docker.networks[:] = [{"Name": "ripstop", "Driver": "bridge", "Options": {}}]
        attempt("another network named ripstop")
        docker.networks[0]["Driver"] = "ripstop"
        attempt("has other settings", namespace="shop")
        assert not docker.plugin_file.exists()
        assert not list(remove(host.socket, docker.plugin_file))

        steps = install("ripstop", {}, host.socket, docker.socket, docker.plugin_file)
        assert list(steps) == [f"wrote {docker.plugin_file}"]
