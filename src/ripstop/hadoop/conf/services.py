"""Where the configuration says that a service listens, and who it should prove to be."""

import random
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from ripstop import rpc
from ripstop.hadoop.conf.configuration import Configuration

_RM_PRINCIPAL = "yarn.resourcemanager.principal"
_NN_PRINCIPAL = "dfs.namenode.kerberos.principal"
_FAILOVER = "dfs.client.failover"


@dataclass(frozen=True)
class Location:
    addresses: tuple[rpc.Address, ...]
    principal_key: str = ""
    """The setting that holds the servers' Kerberos name."""
    name_service: str = ""
    highly_available: bool = False
    """Whether tokens name the `name_service` instead of its addresses."""

    def token_service(self, *, use_ip: bool) -> str:
        """What Hadoop's own client writes in a token from these servers."""
        if self.highly_available:
            return f"ha-hdfs:{self.name_service}"
        return ",".join(_token_name(address, use_ip) for address in self.addresses)

    def token_names(self) -> set[str]:
        """All that a token for one of these servers may call it."""
        names = {_token_name(each, use_ip) for each in self.addresses for use_ip in (False, True)}
        return names | {self.token_service(use_ip=False)}


def _token_name(address: rpc.Address, use_ip: bool) -> str:
    if use_ip:
        with suppress(OSError, UnicodeError):
            return f"{socket.gethostbyname(address.host)}:{address.port}"
    return f"{address.host.lower()}:{address.port}"


@dataclass(frozen=True, kw_only=True)
class Service(ABC):
    default_port: int | None = None
    token_kind: str | None = None
    principal_key: str = ""

    @abstractmethod
    def locate(self, conf: Configuration, target: str | None = None) -> Location:
        """The configured servers, or those that `target` names."""

    def _listed(self, target: str) -> tuple[rpc.Address, ...]:
        return tuple(rpc.Address.parse(part, self.default_port) for part in target.split(","))

    def _configured(self, conf: Configuration, key: str, text: str | None = None) -> rpc.Address:
        text = text or conf.require(key, "the server's HOST:PORT")
        try:
            address = rpc.Address.parse(text, self.default_port)
        except ValueError:
            raise conf.error(key, f"is {text!r}; write HOST:PORT") from None
        # Java takes the wildcard address for this machine.
        return address._replace(host=socket.gethostname()) if address.host == "0.0.0.0" else address


@dataclass(frozen=True, kw_only=True)
class ConfiguredService(Service):
    """A service of your own.

    :param address_key: the setting that lists its servers, with commas between them.
    :param principal_key: the setting that holds their Kerberos name.
    :param token_kind: the kind of its tokens, if it takes any.
    """

    address_key: str = ""

    def locate(self, conf: Configuration, target: str | None = None) -> Location:
        if target:
            return Location(self._listed(target), self.principal_key)
        if not (key := self.address_key):
            raise ValueError("the configuration has no address for this protocol; give HOST:PORT")
        conf.require(key, "the servers' HOST:PORT, with commas between them")
        addresses = (self._configured(conf, key, each) for each in conf.get_list(key))
        return Location(tuple(addresses), self.principal_key)


@dataclass(frozen=True, kw_only=True)
class ResourceManagerService(Service):
    address_key: str
    principal_key: str = _RM_PRINCIPAL

    def locate(self, conf: Configuration, target: str | None = None) -> Location:
        return Location(self._listed(target) if target else self._all(conf), self.principal_key)

    def member(self, conf: Configuration, rm_id: str) -> rpc.Address:
        address_key = f"{self.address_key}.{rm_id}"
        host_key = f"yarn.resourcemanager.hostname.{rm_id}"
        if conf.get(address_key):
            return self._configured(conf, address_key)
        host = conf.require(host_key, f"the host of {rm_id}, or set {address_key}")
        return self._configured(conf, host_key, host)

    def _all(self, conf: Configuration) -> tuple[rpc.Address, ...]:
        if not conf.get_bool("yarn.resourcemanager.ha.enabled"):
            # Hadoop's default is this machine, which is no guess to make without any site file.
            if not conf.found_a_file and conf.get(self.address_key).startswith("0.0.0.0:"):
                raise conf.error(self.address_key, "is unknown; give the server's address")
            return (self._configured(conf, self.address_key),)
        ids_key = "yarn.resourcemanager.ha.rm-ids"
        if not (ids := conf.get_list(ids_key)):
            raise conf.error(ids_key, "is not set, though HA is on; list them, such as rm1,rm2")
        return tuple(self.member(conf, rm_id) for rm_id in ids)


@dataclass(frozen=True, kw_only=True)
class NameNodeService(Service):
    principal_key: str = _NN_PRINCIPAL

    def locate(self, conf: Configuration, target: str | None = None) -> Location:
        key = "fs.defaultFS"
        uri = target or conf.require(key, "hdfs://HOST:PORT")

        def refusal(problem: str) -> ValueError:
            if target:
                return ValueError(f"{target!r} {problem}")
            return conf.error(key, f"is {uri!r}, which {problem}")

        scheme, separator, rest = uri.partition("://")
        authority = (rest if separator else uri).partition("/")[0]
        if (separator and scheme.lower() != "hdfs") or not authority:
            raise refusal("does not name an HDFS; write hdfs://HOST:PORT or hdfs://NAMESERVICE")

        name, _, port = authority.partition(":")
        if conf.get_list(f"dfs.ha.namenodes.{name}"):
            # Hive and others add the default port to every URI.
            if port not in ("", str(self.default_port)):
                raise refusal(f"gives a port to a name service; write hdfs://{name}")
            return Location(self._members(conf, name), _NN_PRINCIPAL, name, highly_available=True)
        if conf.get(address_key := f"dfs.namenode.rpc-address.{authority}"):
            return Location((self._configured(conf, address_key),), _NN_PRINCIPAL, authority)
        if target:
            return Location(self._listed(authority), _NN_PRINCIPAL)
        return Location((self._configured(conf, key, authority),), _NN_PRINCIPAL)

    def _members(self, conf: Configuration, name: str) -> tuple[rpc.Address, ...]:
        def option(setting: str, default: bool) -> bool:
            keys = f"{_FAILOVER}.{setting}.{name}", f"{_FAILOVER}.{setting}"
            return next((conf.get_bool(key) for key in keys if conf.get(key)), default)

        members = []
        for nn_id in conf.get_list(f"dfs.ha.namenodes.{name}"):
            address = self._configured(conf, key := f"dfs.namenode.rpc-address.{name}.{nn_id}")
            if not option("resolve-needed", False):
                members.append(address)
                continue
            try:
                members += _behind(address, by_name=option("resolver.useFQDN", True))
            except (OSError, UnicodeError) as error:
                raise conf.error(key, f"is {address}, which does not resolve: {error}") from None
        if option("random.order", False):
            random.shuffle(members)
        return tuple(members)


def _behind(address: rpc.Address, *, by_name: bool) -> list[rpc.Address]:
    """Each server that a DNS name stands for. Kerberos needs their own names."""
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    hosts = (socket.getnameinfo(each[4], 0)[0] if by_name else str(each[4][0]) for each in found)
    return [address._replace(host=host) for host in dict.fromkeys(hosts)]


@dataclass(frozen=True, kw_only=True)
class HAService(Service):
    """One NameNode or ResourceManager of a highly available service, on its port for admins."""

    def locate(self, conf: Configuration, target: str | None = None) -> Location:
        members = self._members(conf)
        matching = {
            location
            for name, location in members.items()
            if target in (name, name.partition("/")[2], str(location.addresses[0]))
        }
        if len(matching) == 1:
            return matching.pop()
        if target and ":" in target and "," not in target:
            return Location(self._listed(target), "hadoop.security.service.user.name.key")
        known = f", or one of {', '.join(members)}" if members else ""
        raise ValueError(f"give the address of one server, as HOST:PORT{known}")

    def _members(self, conf: Configuration) -> dict[str, Location]:
        members = {}
        if conf.get_bool("yarn.resourcemanager.ha.enabled"):
            for rm_id in conf.get_list("yarn.resourcemanager.ha.rm-ids"):
                address = RESOURCE_MANAGER_ADMIN.member(conf, rm_id)
                members[rm_id] = Location((address,), _RM_PRINCIPAL)
        for name in conf.get_list("dfs.nameservices"):
            for nn_id in conf.get_list(f"dfs.ha.namenodes.{name}"):
                key = f"dfs.namenode.servicerpc-address.{name}.{nn_id}"
                key = key if conf.get(key) else f"dfs.namenode.rpc-address.{name}.{nn_id}"
                address = NAME_NODE._configured(conf, key)
                members[f"{name}/{nn_id}"] = Location((address,), _NN_PRINCIPAL)
        return members


RESOURCE_MANAGER = ResourceManagerService(
    default_port=8032, token_kind="RM_DELEGATION_TOKEN", address_key="yarn.resourcemanager.address"
)
RESOURCE_MANAGER_ADMIN = ResourceManagerService(
    default_port=8033, address_key="yarn.resourcemanager.admin.address"
)
RESOURCE_TRACKER = ResourceManagerService(
    default_port=8031, address_key="yarn.resourcemanager.resource-tracker.address"
)
SCHEDULER = ResourceManagerService(
    default_port=8030, address_key="yarn.resourcemanager.scheduler.address"
)
NAME_NODE = NameNodeService(default_port=8020, token_kind="HDFS_DELEGATION_TOKEN")
HA_SERVICE = HAService()

SERVICES: dict[str, Service] = {
    "ha": HA_SERVICE,
    "hdfs": NAME_NODE,
    "tracker": RESOURCE_TRACKER,
    "yarn": RESOURCE_MANAGER,
    "yarn-admin": RESOURCE_MANAGER_ADMIN,
}
_BY_PROTOCOL = {
    "org.apache.hadoop.ha.HAServiceProtocol": "ha",
    "org.apache.hadoop.hdfs.protocol.ClientProtocol": "hdfs",
    "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB": "yarn",
    "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB": "yarn-admin",
    "org.apache.hadoop.yarn.server.api.ResourceTrackerPB": "tracker",
}


def find_service(service: Service | str | None, protocol: str, target: str | None) -> Service:
    """The one that is given; else the one that the protocol's name, or the target, implies."""
    if isinstance(service, Service):
        return service
    name = service or _BY_PROTOCOL.get(protocol)
    if name is None:
        return NAME_NODE if (target or "").lower().startswith("hdfs://") else ConfiguredService()
    if name not in SERVICES:
        raise ValueError(f"{name!r} is not one of the services {', '.join(SERVICES)}")
    return SERVICES[name]
