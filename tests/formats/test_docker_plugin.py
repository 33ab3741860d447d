from pathlib import Path

from ripstop.integrations.docker.plugin_file import read_installation

FILE = Path(__file__).parent / "1/docker-plugin.json"


def test_the_plugins_file_opens():
    installation = read_installation(FILE)
    paths = "/run/ripstop/agent.sock.docker", "/var/run/docker.sock", "/var/lib/docker"
    assert installation == tuple(map(Path, paths))
    assert installation.encode() == FILE.read_bytes()
