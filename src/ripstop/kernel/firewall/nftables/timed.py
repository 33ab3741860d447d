"""Sets with timeouts in our nftables table."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.expiring import TimedStore
from ripstop.kernel.firewall.nftables.encoding import encode
from ripstop.kernel.firewall.nftables.session import Command, Session, Verb
from ripstop.kernel.netlink import codec
from ripstop.rules.form import Key, Set
from ripstop.rules.render.nftables_sets import set_attributes

_LIST_ITEM, _KEY, _VALUE, _TIMEOUT, _EXPIRATION = 1, 1, 1, 4, 5
_ELEMENTS_A_MESSAGE = 512
_BRIEFLY = 1.0


class TimedSets(TimedStore):
    def __init__(
        self, table: str, family: Family, session: Session, run: Callable[[list[Command]], None]
    ) -> None:
        self._table = table
        self._family = family
        self._session = session
        self._run = run

    def members(self, name: str) -> dict[bytes, float]:
        members = {}
        for some in self._session.dump(Verb.GET_ELEMENTS, self._about(name)):
            for element in codec.decode_list(some.get(3, b"")):
                fields = codec.decode_attributes(element)
                milliseconds = int.from_bytes(fields.get(_EXPIRATION, b""))
                members[codec.decode_attributes(fields[_KEY])[_VALUE]] = milliseconds / 1000
        return members

    def create(self, names: Collection[str]) -> None:
        attributes = encode({**set_attributes(Set(Key.EXPIRING), self._family), 10: 0})
        self._run([Command(Verb.NEW_SET, name, self._about(name) + attributes) for name in names])

    def destroy(self, names: Collection[str]) -> None:
        self._run([Command(Verb.DELETE_SET, name, self._about(name)) for name in names])

    def put(self, name: str, members: Mapping[bytes, float]) -> None:
        """Before Linux 6.12, only a new element gets a new timeout."""
        self._edit(name, members, Verb.NEW_ELEMENTS, Verb.DELETE_ELEMENTS, Verb.NEW_ELEMENTS)

    def add(self, name: str, members: Mapping[bytes, float]) -> None:
        self._edit(name, members, Verb.NEW_ELEMENTS)

    def delete(self, name: str, members: Collection[bytes]) -> None:
        self._edit(name, dict.fromkeys(members, _BRIEFLY), Verb.NEW_ELEMENTS, Verb.DELETE_ELEMENTS)

    def _edit(self, name: str, members: Mapping[bytes, float], *verbs: Verb) -> None:
        """Adding first lets the deletion succeed, whether or not the element has just expired."""
        remaining = iter(members.items())
        while some := list(islice(remaining, _ELEMENTS_A_MESSAGE)):
            attributes = self._about(name) + codec.nested(3, *_elements(some))
            self._run([Command(verb, name, attributes) for verb in verbs])

    def _about(self, name: str) -> bytes:
        return encode({1: self._table, 2: name})


def _elements(members: Iterable[tuple[bytes, float]]) -> Iterator[bytes]:
    for address, seconds in members:
        timeout = math.ceil(seconds * 1000).to_bytes(8)
        yield encode({_LIST_ITEM: {_KEY: {_VALUE: address}, _TIMEOUT: timeout}})
