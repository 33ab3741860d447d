"""The network driver `ripstop`, which podman and netavark start with a subcommand and JSON."""

import json
import os
import sys
from typing import Any

from ripstop import __version__
from ripstop.agent.local.call import AgentError
from ripstop.agent.local.client import AgentClient, Lease
from ripstop.integrations.podman.container import identify
from ripstop.integrations.podman.storage import PodmanError

Json = dict[str, Any]

_OPTIONS = ("socket", "storage", "namespace", "pools", "mtu")


class _Refusal(Exception):
    pass


def main() -> None:
    try:
        reply = _perform(sys.argv[1:])
    except (AgentError, PodmanError, _Refusal) as error:
        _fail(str(error))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        _fail(f"the input is not what podman sends: {error!r}")
    else:
        if reply is not None:
            print(json.dumps(reply))


def _fail(message: str) -> None:
    print(json.dumps({"error": f"ripstop: {message}"}))
    sys.exit(1)


def _perform(arguments: list[str]) -> Json | None:
    match arguments:
        case ["info"]:
            return {"version": __version__, "api_version": "1.0.0"}
        case ["create"]:
            return _create(json.load(sys.stdin))
        case ["setup", path]:
            return _set_up(path, json.load(sys.stdin))
        case ["teardown", _]:
            given = json.load(sys.stdin)
            AgentClient(_options(given["network"]).get("socket")).detach(_attachment_id(given))
            return None
    raise _Refusal("this is a netavark plugin: info, create, setup PATH or teardown PATH")


def _create(network: Json) -> Json:
    options = _options(network)
    if unknown := options.keys() - set(_OPTIONS):
        raise _Refusal(f"there is no option {min(unknown)!r}; there are {', '.join(_OPTIONS)}")
    if not options.get("mtu", "0").isdecimal():
        raise _Refusal("mtu is not a whole number")
    if network.get("subnets") or network.get("routes"):
        raise _Refusal("addresses and routes come from IPPools; choose one with --opt pools=NAME")
    if network.get("internal"):
        raise _Refusal("--internal would close nothing; write an egress policy")
    return network | {"dns_enabled": False, "ipam_options": {"driver": "none"}}


def _set_up(path: str, given: Json) -> Json:
    options, attachment = _options(given["network"]), given["network_options"]
    identity = identify(given["container_id"], options.get("storage", ""))
    aliases = attachment.get("aliases") or ()
    workload = {
        **identity.as_workload("podman", options.get("namespace", ""), aliases),
        "id": _attachment_id(given),
        "addresses": attachment.get("static_ips") or [],
        "pools": options.get("pools", "").replace(",", " ").split(),
        "ports": [port for one in given.get("port_mappings") or () for port in _ports(one)],
    }
    try:
        namespace = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise _Refusal(f"cannot open the network namespace {path}: {error.strerror}") from None
    interface, mtu = attachment["interface_name"], int(options.get("mtu", 0))
    agent = AgentClient(options.get("socket"))
    return _status(interface, agent.attach(namespace, workload, interface=interface, mtu=mtu))


def _options(network: Json) -> dict[str, str]:
    return network.get("options") or {}


def _attachment_id(given: Json) -> str:
    return f"netavark/{given['network']['name']}/{given['container_id']}"


def _ports(mapping: Json) -> list[Json]:
    return [
        {
            "protocol": protocol,
            "port": mapping["container_port"] + step,
            "host_port": mapping["host_port"] + step,
            "host_address": mapping.get("host_ip") or "",
        }
        for protocol in mapping["protocol"].split(",")
        for step in range(mapping.get("range") or 1)
    ]


def _status(interface: str, lease: Lease) -> Json:
    subnets = [{"ipnet": f"{ip}/{128 if ':' in ip else 32}"} for ip in lease.addresses]
    return {
        "dns_server_ips": lease.nameservers,
        "dns_search_domains": lease.search,
        "interfaces": {interface: {"mac_address": lease.mac, "subnets": subnets}},
    }
