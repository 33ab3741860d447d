"""Renewal, expiry, and a CA of the user's own, made with openssl."""

import re
import socket
import subprocess

import pytest
from cryptography import x509

from ripstop import rpc
from ripstop.messages.admin_pb2 import StatusRequest
from ripstop.messages.hosts_pb2 import AnnounceRequest
from ripstop.protocols.admin import AdminProtocol
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.trust import tls
from ripstop.protocols.trust.files import CredentialsError, CredentialsFile, Pem, write_secret
from ripstop.protocols.trust.identity import CONTROLLER_NAME
from tests.support.documents import host_endpoint
from tests.support.peers import program
from tests.support.secure import SecureCluster, run_command

DAY = 86400


def make_due(path):
    path.write_text(
        re.sub(r"renew-after: .*", "renew-after: 2001-01-01T00:00:00Z", path.read_text())
    )


def served_certificate(cluster, authority):
    address = rpc.Address.parse(cluster.address)
    with socket.create_connection(address[:2]) as plain:
        context = tls.trusting([authority])
        with context.wrap_socket(plain, server_hostname=CONTROLLER_NAME) as secured:
            return secured.getpeercert()["serialNumber"]


def test_a_command_renews_its_credentials_with_a_new_key(cluster, clock):
    path = cluster.issue("reader")
    before, opened = CredentialsFile.read(path), cluster.proxy(AdminProtocol, path)
    opened.status(StatusRequest())
    clock(31 * DAY)
    make_due(path)
    run_command(f"status --credentials {path}")
    after = CredentialsFile.read(path)
    assert after.pem.key != before.pem.key
    assert (after.expires - before.expires).days in (30, 31)
    assert after.controllers == before.controllers
    clock(100 * DAY)
    opened.status(StatusRequest())
    clock(122 * DAY)
    with pytest.raises(rpc.AccessControlError, match="expired"):
        opened.status(StatusRequest())


def test_renewal_never_passes_the_end_that_the_admin_set(cluster, clock):
    path = cluster.issue("admin", options="--valid-for 100d")
    clock(31 * DAY)
    make_due(path)
    run_command(f"status --credentials {path}")
    assert CredentialsFile.read(path).renew_after is None
    clock(101 * DAY)
    assert "expired" in run_command(f"status --credentials {path}", status=2)


def test_revoked_credentials_are_not_renewed(cluster):
    path = cluster.issue("admin")
    cluster.admin("credentials revoke admin someone")
    make_due(path)
    before = path.read_text()
    assert "cannot renew" in run_command(f"status --credentials {path}", status=2)
    assert path.read_text() == before


def test_the_controller_renews_its_own_while_it_runs(cluster, clock):
    authority = CredentialsFile.read(cluster.issue("reader")).pem.certificates[-1]
    first = served_certificate(cluster, authority)
    assert served_certificate(cluster, authority) == first
    clock(31 * DAY)
    assert served_certificate(cluster, authority) != first


@pytest.fixture
def openssl(tmp_path):
    """Makes a file of a key, its certificate and that of its issuer."""

    def make(name, *extensions, issuer=None, key="ec -pkeyopt ec_paramgen_curve:P-256"):
        path = tmp_path / f"{name}.pem"
        command = [program("openssl"), "req", "-config", "/dev/null", "-x509", "-nodes"]
        command += ["-newkey", *key.split(), "-subj", f"/CN={name}", "-keyout", "-", "-days", "400"]
        command += [word for each in extensions for word in ("-addext", each)]
        command += ["-CA", issuer, "-CAkey", issuer] if issuer else []
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        above = re.search(r"(?s)-----BEGIN CERT.*", issuer.read_text())[0] if issuer else ""
        write_secret(path, text + above)
        return path

    return make


IS_CA = "basicConstraints=critical,CA:TRUE"


@pytest.mark.parametrize("key", ["rsa:2048", "ed25519"])
def test_an_intermediate_ca_of_the_user_issues_and_stays_out_of_the_store(tmp_path, openssl, key):
    ca = openssl("ca", IS_CA, issuer=openssl("root", IS_CA), key=key)
    with SecureCluster(tmp_path, ca=ca) as cluster:
        cluster.join("web")
        run_command(f"status --credentials {cluster.issue('reader')}")
        unrecorded = openssl("other", "subjectAltName=URI:ripstop:admin:other", issuer=ca)
        line = f"status --credentials {unrecorded} --controller {cluster.address}"
        assert "not issued by this cluster" in run_command(line, status=2)
    assert b"PRIVATE KEY" not in (tmp_path / "store.db").read_bytes()
    with pytest.raises(CredentialsError, match="give its file with --ca"):
        SecureCluster(tmp_path)
    with pytest.raises(CredentialsError, match="not this cluster's CA"):
        SecureCluster(tmp_path, ca=openssl("stranger", IS_CA))


def test_the_cluster_changes_to_a_ca_of_the_user_and_to_another(tmp_path, openssl):
    first, second = openssl("first", IS_CA), openssl("second", IS_CA, key="ed25519")
    holder = None
    for options in ({"next_ca": first}, {"ca": first, "next_ca": second}):
        with SecureCluster(tmp_path, **options) as cluster:
            holder = holder or cluster.issue("admin")
            mine = f"--credentials {holder} --controller {cluster.address}"
            run_command(f"credentials replace-ca {mine}")
            run_command(f"credentials replace-ca --finish {mine}")
            assert "CA already" in run_command(f"credentials replace-ca {mine}", status=2)
    assert CredentialsFile.read(holder).pem.certificates[1:] == Pem.read(second).certificates
    with pytest.raises(CredentialsError, match="give its file with --ca"):
        SecureCluster(tmp_path, ca=first)
    with SecureCluster(tmp_path, ca=second) as cluster:
        run_command(f"status --credentials {holder} --controller {cluster.address}")
        assert "--next-ca" in cluster.admin("credentials replace-ca", status=2)


def test_no_clock_finds_a_certificate_to_be_from_the_future(cluster):
    for text in CredentialsFile.read(cluster.issue("reader")).pem.certificates:
        assert x509.load_pem_x509_certificate(text.encode()).not_valid_before_utc.year == 1970


def test_certificates_that_the_user_issues(tmp_path, openssl):
    ca = openssl("ca", IS_CA)
    server_name = f"subjectAltName=DNS:{CONTROLLER_NAME}"
    server = openssl("server", server_name, issuer=ca)
    alice = openssl("alice", "subjectAltName=URI:ripstop:admin:alice", issuer=ca)
    nobody = openssl("nobody", "subjectAltName=DNS:example.org", issuer=ca)
    with SecureCluster(tmp_path, server_certificate=server) as cluster:
        status = f"status --controller {cluster.address} --credentials"
        run_command(f"{status} {alice}")
        assert "names no role" in run_command(f"{status} {nobody}", status=2)
        assert "your own CA" in cluster.admin("invite", status=2)

        first = cluster.proxy(AdminProtocol, alice)
        first.status(StatusRequest())
        write_secret(server, "half written")
        run_command(f"{status} {alice}")
        openssl("server", "subjectAltName=DNS:elsewhere.example", issuer=ca)
        assert "certificate refused" in run_command(f"{status} {alice}", status=2)

        cluster.admin("credentials revoke admin alice")
        with pytest.raises(rpc.AccessControlError, match="revoked"):
            first.status(StatusRequest())


def test_a_revoked_host_is_back_once_it_shows_a_later_certificate(tmp_path, openssl, clock):
    ca = openssl("ca", IS_CA)
    server = openssl("server", f"subjectAltName=DNS:{CONTROLLER_NAME}", issuer=ca)
    with SecureCluster(tmp_path, server_certificate=server) as cluster:
        cluster.apply(host_endpoint("web", expectedIPs=["192.0.2.1"]))
        clock(-60)
        cluster.admin("credentials revoke node web")
        assert "ripstop-revoked" in cluster.admin("get tier")
        later = openssl("web", "subjectAltName=URI:ripstop:node:web", issuer=ca)
        cluster.proxy(HostsProtocol, later).announce(AnnounceRequest(node="web"))
        assert "revoked" not in cluster.admin("get tier") + cluster.admin("status")
