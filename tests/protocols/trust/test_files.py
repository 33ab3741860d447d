import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.controller.trust.signer import Signer, new_authority
from ripstop.messages.trust_pb2 import Issued
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.trust.files import (
    CredentialsError,
    CredentialsFile,
    new_key,
    write_credentials,
)
from ripstop.protocols.trust.identity import Identity, Principal, Role
from ripstop.protocols.trust.tls import reloading_context
from ripstop.protocols.trust.tokens import JoinToken


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    signer, key = Signer.load(new_authority(), "test"), new_key()
    expires = now_ms() + 10**9
    own = signer.sign(Identity(Principal(Role.NODE, "web")), key.public_der, expires)
    issued = Issued(certificates=own + signer.certificate, name="web", expires_ms=expires)
    path = tmp_path_factory.mktemp("issued") / "web.pem"
    write_credentials(path, key.private_pem, issued, ["192.0.2.1:7643", "[fd00::1]:7643"])
    return path.read_text()


def saved(folder, data, mode=0o600):
    path = folder / "credentials.pem"
    path.write_bytes(data)
    path.chmod(mode)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "  \n  "])
def test_a_file_that_was_mailed_or_pasted_still_works(tmp_path, text, encoding, line_end):
    path = saved(tmp_path, text.replace("\n", line_end).encode(encoding))
    reloading_context(path)
    assert CredentialsFile.read(path).controllers == ["192.0.2.1:7643", "[fd00::1]:7643"]


def test_an_open_or_newer_file_is_refused(tmp_path, text):
    with pytest.raises(CredentialsError, match="chmod 600"):
        reloading_context(saved(tmp_path, text.encode(), 0o644))
    with pytest.raises(CredentialsError, match="newer release"):
        reloading_context(
            saved(tmp_path, text.replace("credentials: 1", "credentials: 2").encode())
        )


@given(start=st.integers(0, 1700), length=st.integers(0, 400), junk=st.text(max_size=5))
def test_damage_gives_a_message_that_quotes_no_key(tmp_path_factory, text, start, length, junk):
    damaged = text[:start] + junk + text[start + length :]
    try:
        reloading_context(saved(tmp_path_factory.getbasetemp(), damaged.encode()))
    except CredentialsError as error:
        assert not any(line in str(error) for line in text.splitlines() if len(line) == 64)


@given(st.text(), st.sampled_from(["{}\n", " '{}'\r\n", "\ufeff{}"]))
def test_a_token_is_read_whole_or_refused(junk, form):
    token = JoinToken("ab" * 8, bytes(range(16)), "cd" * 32)
    assert JoinToken.parse(form.format(token.reveal())) == token
    assert token.secret.hex() not in repr(token)
    with contextlib.suppress(CredentialsError):
        assert JoinToken.parse(token.reveal() + junk) == token
