"""Making X.509 certificates."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ripstop.protocols.errors import Refused
from ripstop.protocols.trust.files import CredentialsError, Pem, new_key
from ripstop.protocols.trust.identity import CONTROLLER_NAME, Identity

_AUTHORITY_LIFETIME = timedelta(days=30 * 365)
# However wrong a clock is, or was at the signing, no certificate may seem to be from the future.
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_COMMON_NAME = 64

_SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey


class Signer:
    def __init__(self, key: _SigningKey, certificate: x509.Certificate) -> None:
        self._key = key
        self._certificate = certificate
        self.certificate = _as_pem(certificate)
        self.expires_ms = int(certificate.not_valid_after_utc.timestamp() * 1000)

    @classmethod
    def load(cls, pem: Pem, origin: object) -> Self:
        try:
            key = serialization.load_pem_private_key(pem.key.encode(), None)
            certificates = [x509.load_pem_x509_certificate(c.encode()) for c in pem.certificates]
        except (ValueError, UnsupportedAlgorithm):
            raise CredentialsError(f"{origin} is damaged; export it again as PEM") from None
        if not isinstance(key, _SigningKey):
            raise CredentialsError(f"{origin}: use an EC, RSA or Ed25519 key")
        own = next((each for each in certificates if each.public_key() == key.public_key()), None)
        if own is None:
            raise CredentialsError(f"{origin}: no certificate belongs to the key; add the CA's")
        constraints = [
            e.value for e in own.extensions if isinstance(e.value, x509.BasicConstraints)
        ]
        if not any(each.ca for each in constraints):
            raise CredentialsError(f"{origin} is not a CA; it needs basicConstraints CA:TRUE")
        if own.not_valid_after_utc <= datetime.now(UTC):
            raise CredentialsError(f"{origin} has expired; renew its certificate, on the same key")
        return cls(key, own)

    def has_key_of(self, certificate: str) -> bool:
        try:
            other = x509.load_pem_x509_certificate(certificate.encode())
            return other.public_key() == self._key.public_key()
        except (ValueError, UnsupportedAlgorithm):
            return False

    def sign(self, identity: Identity | None, public_der: bytes, expires_ms: int) -> str:
        """A client certificate, or without an identity a controller's server certificate."""
        if identity:
            name, usage = str(identity.principal), ExtendedKeyUsageOID.CLIENT_AUTH
            alternative: x509.GeneralName = x509.UniformResourceIdentifier(identity.uri)
        else:
            name, usage = CONTROLLER_NAME, ExtendedKeyUsageOID.SERVER_AUTH
            alternative = x509.DNSName(CONTROLLER_NAME)
        expires = datetime.fromtimestamp(expires_ms // 1000, UTC)
        builder = (
            _begin(_named(name), self._certificate.subject, _public_key(public_der), expires)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
            .add_extension(self._key_identifier(), critical=False)
        )
        digest = None if isinstance(self._key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        return _as_pem(builder.sign(self._key, digest))

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        for extension in self._certificate.extensions:
            if isinstance(own := extension.value, x509.SubjectKeyIdentifier):
                return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())


def new_authority() -> Pem:
    pair = new_key()
    key = serialization.load_pem_private_key(pair.private_pem.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    name = _named(f"Ripstop CA {secrets.token_hex(4)}")  # two are trusted while one is replaced
    builder = (
        _begin(name, name, key.public_key(), datetime.now(UTC) + _AUTHORITY_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
    )
    return Pem(pair.private_pem, [_as_pem(builder.sign(key, hashes.SHA256()))], {})


def _public_key(der: bytes) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_der_public_key(der)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise Refused("the public key must be on the curve P-256")
    return key


def _begin(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, expires: datetime
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), _LONG_AGO, expires
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:_MAX_COMMON_NAME])])


def _as_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
