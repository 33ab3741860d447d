import pytest

from tests.support.secure import SecureCluster


@pytest.fixture
def cluster(tmp_path):
    with SecureCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def clock(monkeypatch):
    """Moves the controller's idea of now. TLS itself keeps the real time."""
    from ripstop.controller.trust import authority, credentials, credentials_service, issuer
    from ripstop.plumbing.clock import now_ms

    def move(seconds):
        for module in (authority, credentials, credentials_service, issuer):
            monkeypatch.setattr(module, "now_ms", lambda: now_ms() + int(seconds * 1000))

    return move
