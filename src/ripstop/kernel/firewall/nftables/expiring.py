"""Sets with timeouts in our nftables table."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

from ripstop.host.addresses import Family, unpack
from ripstop.kernel.firewall.expiring import ExpiringStore
from ripstop.kernel.firewall.nftables.encoding import MAX_ELEMENTS, encode
from ripstop.kernel.firewall.nftables.session import Command, Session
from ripstop.kernel.netlink import codec
from ripstop.rules.render import nft_syntax
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nftables_sets import set_attributes
from ripstop.rules.ruleset import expiring_set

_BRIEFLY = 1.0


class NftablesExpiringStore(ExpiringStore):
    def __init__(
        self, family: Family, session: Session, run: Callable[[list[Command]], None]
    ) -> None:
        self._family = family
        self._session = session
        self._run = run

    def members(self, name: str) -> dict[bytes, float]:
        members = {}
        for some in self._session.elements(name):
            for element in codec.decode_list(some):
                fields = codec.decode_attributes(element)
                milliseconds = int.from_bytes(fields.get(nf.NFTA_SET_ELEM_EXPIRATION, b""))
                key = codec.decode_attributes(fields[nf.NFTA_SET_ELEM_KEY])
                members[key[nf.NFTA_DATA_VALUE]] = milliseconds / 1000
        return members

    def create(self, names: Collection[str]) -> None:
        self._run([self._add_set(name) for name in names])

    def _add_set(self, name: str) -> Command:
        item = expiring_set(name)
        text = partial(nft_syntax.set_type, item, self._family)
        return Command("add set", name, encode(set_attributes(item, self._family)), text)

    def destroy(self, names: Collection[str]) -> None:
        self._run([Command("delete set", name) for name in names])

    def put(self, name: str, members: Mapping[bytes, float]) -> None:
        """Before Linux 6.12, only a new element gets a new timeout."""
        self._edit(name, members, "add element", "delete element", "add element")

    def add(self, name: str, members: Mapping[bytes, float]) -> None:
        self._edit(name, members, "add element")

    def delete(self, name: str, members: Collection[bytes]) -> None:
        self._edit(name, dict.fromkeys(members, _BRIEFLY), "add element", "delete element")

    def _edit(self, name: str, members: Mapping[bytes, float], *verbs: str) -> None:
        """Adding first lets the deletion succeed, whether or not the element has just expired."""
        remaining = iter(members.items())
        while some := list(islice(remaining, MAX_ELEMENTS)):
            attributes = codec.nested(nf.NFTA_SET_ELEM_LIST_ELEMENTS, *_elements(some))
            self._run([Command(verb, name, attributes, partial(_text, some)) for verb in verbs])


def _elements(members: Iterable[tuple[bytes, float]]) -> Iterator[bytes]:
    for address, seconds in members:
        timeout = {nf.NFTA_SET_ELEM_TIMEOUT: math.ceil(seconds * 1000).to_bytes(8)}
        yield encode(
            {nf.NFTA_LIST_ELEM: {nf.NFTA_SET_ELEM_KEY: {nf.NFTA_DATA_VALUE: address}, **timeout}}
        )


def _text(members: Iterable[tuple[bytes, float]]) -> str:
    texts = (f"{unpack(ip)} timeout {math.ceil(seconds * 1000)}ms" for ip, seconds in members)
    return f"{{ {', '.join(texts)} }}"
