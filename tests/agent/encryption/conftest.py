import pytest

from tests.agent.encryption.site import Site


@pytest.fixture
def site(host, monkeypatch):
    return Site(host, monkeypatch)


@pytest.fixture
def any_site(any_host, monkeypatch):
    return Site(any_host, monkeypatch)
