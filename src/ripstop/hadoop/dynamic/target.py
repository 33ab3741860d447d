"""Which servers a call by name goes to, and as whom."""

import ssl
from pathlib import Path

from ripstop import rpc
from ripstop.hadoop.conf import credentials
from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import NAME_NODE, Location, Service
from ripstop.rpc.security import KerberosLogin

CONFIGURED = "conf"


def locate(conf: Configuration, service: Service, address: str) -> Location:
    """:param address: HOST:PORT or a list of them, unix:FILE, hdfs://NAME, or `CONFIGURED`."""
    if address.startswith("hdfs://"):
        return NAME_NODE.locate(conf, address)
    if address.startswith("unix:"):
        return Location((rpc.Address.parse(address),), service.principal_key)
    return service.locate(conf, None if address == CONFIGURED else address)


def authenticate(
    conf: Configuration,
    service: Service,
    location: Location,
    login: KerberosLogin | None,
    server_principal: str | None,
) -> rpc.Credentials:
    if server_principal:
        return credentials.kerberos_auth(conf, server_principal, login)
    return credentials.credentials_for(conf, service, location, login)


def tls_context(trusted: Path, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(trusted)
    except ssl.SSLError:
        raise ValueError(f"{trusted} holds no certificate; give one in PEM form") from None
    if certificate:
        try:
            context.load_cert_chain(certificate, key, password="")
        except ssl.SSLError:
            raise ValueError(
                f"{key or certificate} holds no key for the certificate {certificate}; "
                "give both in PEM form, with no passphrase"
            ) from None
    return context
