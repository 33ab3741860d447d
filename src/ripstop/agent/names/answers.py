"""The names for which each address was lately given in a trusted answer, for the flow log."""

from collections import OrderedDict
from collections.abc import Iterable

MAX_ADDRESSES, MAX_NAMES = 16_384, 16
_MAX_NAME_LENGTH = 253


class RecentAnswers:
    """The dataplane's thread adds, and any may read: an address's names are replaced whole."""

    def __init__(self) -> None:
        self._names: OrderedDict[bytes, dict[str, int]] = OrderedDict()

    def add(self, names: Iterable[str], addresses: Iterable[bytes], until_ms: int) -> None:
        fresh = [name for name in names if len(name) <= _MAX_NAME_LENGTH]
        for address in addresses:
            known = self._names.get(address, {})
            known = known | {name: max(until_ms, known.get(name, 0)) for name in fresh}
            self._names[address] = dict(
                sorted(known.items(), key=lambda item: -item[1])[:MAX_NAMES]
            )
            self._names.move_to_end(address)
            if len(self._names) > MAX_ADDRESSES:
                self._names.popitem(last=False)

    def names_of(self, address: bytes, time_ms: int) -> tuple[str, ...]:
        """Those by which a rule could have allowed a connection that began then."""
        known = self._names.get(address, {})
        return tuple(sorted(name for name, until in known.items() if until >= time_ms))
