"""Finding SSH's ports and logins, against real servers."""

import socket

import pytest

from ripstop.agent.ssh import SshLogins, SshPorts
from tests.support.host import wait_for
from tests.support.sshd import SshServer


@pytest.mark.parametrize("kind", ["sshd", "dropbear"])
def test_a_port_that_root_forwards_is_not_sshs(host, kind):
    with SshServer(host.itself, 2201, kind) as server:
        assert SshPorts().current() == {2201}
        with server.login(host.outside, host.itself.v4, "-R *:8080:localhost:80"):
            wait_for(lambda: host.itself.run("ss -Htln sport = :8080"))
            assert SshPorts().current() == {2201}


def test_a_session_that_outlives_its_server_is_not_taken_for_it(host):
    ports = SshPorts()
    with SshServer(host.itself, 2201) as server:
        assert ports.current() == {2201}
        with server.login(host.outside, host.itself.v4, "-R *:8080:localhost:80") as answers:
            server.process.terminate()
            server.process.wait()
            assert answers()
            assert 2201 in ports.current() and 8080 not in ports.current()


def test_only_who_has_authenticated_is_logged_in(host):
    logins = SshLogins()
    with SshServer(host.itself, 2201) as server:
        with host.outside.namespace.entered():
            stranger = socket.create_connection((host.itself.v4, 2201), 60)
        with stranger:
            assert stranger.recv(4) == b"SSH-"
            assert logins.current([2201]) == []
            with server.login(host.outside, host.itself.v6):
                [(connection, user)] = logins.current([2201])
                assert (user, str(connection.peer)) == ("root", host.outside.v6)
            wait_for(lambda: not logins.current([2201]))
