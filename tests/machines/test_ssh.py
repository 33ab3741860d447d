"""SSH that systemd starts on demand, and the ports that Docker publishes."""

import json

from tests.support.controller import eventually
from tests.support.guests.operator import POLICY_FILE, host_policy
from tests.support.guests.probes import ANSWERED, DROPPED

MOVED = "[Socket]\nListenStream=\nListenStream=2222\n"


def exposed(guest):
    answer = json.loads(guest.run("ripstop exposed --json", check=False).stdout)
    return {each["port"]: each for each in answer["exposed"] if each["protocol"] == "tcp"}


def test_the_failsafe_follows_systemds_socket(guest):
    # The socket ignores the server's own setting, which must not become the failsafe.
    guest.write("/etc/ssh/sshd_config.d/port.conf", "Port 2200\n")
    guest.listen(2200)
    guest.write(POLICY_FILE, host_policy(80))
    guest.run("ssh-keygen -A && systemctl start ssh.socket ripstop-up")
    assert guest.probe(2200, patience=1) == DROPPED
    ssh = eventually(lambda: exposed(guest).get(22), 120)
    assert (ssh["reach"], ssh["process"]) == ("everyone", "systemd")
    assert "SSH's failsafe" in ssh["decisions"][0]["reason"]
    assert guest.probe(22, patience=30) == ANSWERED

    guest.write("/etc/systemd/system/ssh.socket.d/port.conf", MOVED)
    guest.run("systemctl daemon-reload; systemctl stop ssh ssh.socket; systemctl start ssh.socket")
    guest.wait_for(2222, ANSWERED)
    guest.wait_for(22, DROPPED)


def test_dockers_ports_are_listed_as_packets_find_them(guest):
    guest.write(POLICY_FILE, host_policy(8081))
    guest.run("""set -e
        systemctl start docker ripstop-up
        tar -C / -ch bin/busybox | docker import - busybox
        docker run -d -p 8081:80 -p 8082:80 busybox /bin/busybox httpd -f""")
    found = eventually(lambda: (ports := exposed(guest)).keys() >= {8081, 8082} and ports, 120)
    assert (found[8081]["reach"], found[8082]["reach"]) == ("everyone", "nobody")
    assert found[8081]["forwards_to"]["port"] == 80
    assert guest.probe(8081, patience=30) == ANSWERED
    assert guest.probe(8082, patience=1) == DROPPED
