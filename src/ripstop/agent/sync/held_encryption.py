"""Keeps a host encrypting under a controller that knows nothing of it, such as an emptied one.

A cluster in which encryption was turned off says so. So one that says nothing was never told.
"""

from collections.abc import Sequence

from ripstop.host.encryption import Phase
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.encryption import is_about_encryption, is_setting

_NOTICE = (
    "the cluster says nothing of encryption, so this host goes on with the keys that it had; run "
    "`ripstop encryption on` or `off`"
)


class HeldEncryption:
    def __init__(self, share: Sequence[ToDataplane]) -> None:
        self._is_required = False
        self._is_holding = False
        self.note(share)

    def notice(self) -> str:
        return _NOTICE if self._is_holding else ""

    def note(self, updates: Sequence[ToDataplane]) -> None:
        for update in filter(is_setting, updates):
            self._is_required = Phase.parse(update.host_update.encryption).is_required
            self._is_holding = False

    def may_change(self, updates: Sequence[ToDataplane]) -> bool:
        """Then only a snapshot tells which of the held items are gone."""
        return self._is_holding and any(map(is_setting, updates))

    def is_lost_by(self, snapshot: Sequence[ToDataplane]) -> bool:
        return self._is_required and not any(map(is_setting, snapshot))

    def hold(self, share: Sequence[ToDataplane]) -> list[ToDataplane]:
        self._is_holding = True
        return list(filter(is_about_encryption, share))
