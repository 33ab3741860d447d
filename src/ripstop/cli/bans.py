"""What `ban` and `unban` share: reading addresses, and making objects of them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from ripstop.cli.inputs import refuse
from ripstop.cli.output import BadInput
from ripstop.controller.facts import facts_of
from ripstop.manifests import Document, ManifestError, Problem
from ripstop.manifests.address_list import AddressListError, read_addresses
from ripstop.manifests.files import Source, decode
from ripstop.policy.bans import BY_COMMAND, Ban, Networks, find_ban
from ripstop.policy.base import Origin
from ripstop.policy.cluster import Cluster
from ripstop.policy.network import Address
from ripstop.protocols.admin import AdminClient


def read_arguments(texts: Iterable[str]) -> list[str]:
    """The networks that they make up. Each gets a Ban of its own, so that `unban` finds it."""
    networks: list[str] = []
    for text in texts:
        try:
            networks += read_addresses(text)
        except AddressListError as error:
            if os.path.lexists(text):
                raise BadInput(f"{text!r} is a file; give it with --list NAME -f") from None
            raise BadInput(
                str(error) if error.lines[0].line else f"{text!r} is no address"
            ) from None
    return list(dict.fromkeys(networks))


def read_lists(paths: Iterable[str]) -> Networks:
    """Each must have addresses, or a download that failed would shrink the list."""
    lists, problems = [], []
    for path in paths:
        name, file = ("<stdin>", None) if path == "-" else (path, Path(path))
        try:
            lists.append(read_addresses(decode(Source(name, file, asked_for=True).read(), name)))
        except ManifestError as error:
            problems += error.problems
        except AddressListError as error:
            problems += (Problem(Origin(name, n), "", why, cure) for n, why, cure in error.lines)
    if problems:
        refuse(problems)
    return Networks.union(lists)


def ban_name(network: str, by: str) -> str:
    """Such as 192.0.2.0_24, or fail2ban-sshd.2001-db8--7."""
    plain = re.sub("^-", "0-", network.replace(":", "-").replace("/", "_"))
    return f"{by}.{plain}" if by else plain


def document(kind: str, name: str, **spec: Any) -> Document:
    body = {"apiVersion": "ripstop/v1", "kind": kind, "metadata": {"name": name}}
    try:
        given = {field: value for field, value in spec.items() if value}
        return Document.from_dict(body | {"spec": given}, BY_COMMAND)
    except ManifestError as error:
        refuse(error.problems)


def stored_bans(client: AdminClient, kind: str) -> list[Ban]:
    found = (Document.from_json(each.document).object for each in client.get(kind).objects)
    return [each for each in found if isinstance(each, Ban)]


def refuse_lock_outs(client: AdminClient, documents: list[Document], force: bool) -> None:
    """sudo hides which login is the caller's, so each counts, unless `force` is given."""
    bans = [each.object for each in documents if isinstance(each.object, Ban)]
    facts = facts_of(client.status(sockets=True).nodes)
    sessions = dict.fromkeys(_own_address(), "you are logged in from there")
    for node, host in () if force else facts.items():
        for login in (each for each in host.logins if each.source not in host.interfaces):
            text = f"{login.user or 'somebody'} is logged in to {node} from there"
            sessions.setdefault(login.source, f"{text}; if that is not you, add --force")
    if not (hit := [(address, ban) for address in sessions if (ban := find_ban(bans, address))]):
        return
    objects = (Document.from_json(each.document).object for each in client.get().objects)
    cluster = Cluster(objects, facts=facts)
    if problems := [
        f"{ban.key} would ban {address}, and {sessions[address]}"
        for address, ban in hit
        if not cluster.is_own(address)
    ]:
        raise BadInput("\n".join(problems))


def _own_address() -> Iterator[Address]:
    with suppress(ValueError):
        yield ip_address(re.split("[ %]", os.environ.get("SSH_CONNECTION", ""))[0])
