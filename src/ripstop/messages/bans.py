"""How bans travel: as IP sets, which the feed sends as differences."""

from typing import NamedTuple

BAN = "ban:"
"""Before the kind and name of a Ban or BlockList: the id of the set of its networks."""
_ENDS = "ends:"


class Countdown(NamedTuple):
    """A member of the set of a ban that ends. The host adds when it heard of that."""

    remaining_ms: int
    deadline_ms: int = 0
    """Since 1970, by the host's clock."""
    began: str = ""
    """A mark of the host's boot clock."""

    def __str__(self) -> str:
        return f"{_ENDS}{self.remaining_ms} {self.deadline_ms} {self.began}"

    @classmethod
    def parse(cls, member: str) -> "Countdown | None":
        if not member.startswith(_ENDS):
            return None
        try:
            remaining, deadline, began = member.removeprefix(_ENDS).split(" ", 2)
            return cls(int(remaining), int(deadline), began)
        except ValueError:
            return None
