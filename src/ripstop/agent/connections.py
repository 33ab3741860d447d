"""Keeps conntrack from vouching for connections of which it has the wrong idea."""

import logging

from ripstop.agent.manager import Manager
from ripstop.host.marks import Marks
from ripstop.host.updates import IpSetUpdate
from ripstop.kernel.open_connections import track_open_connections
from ripstop.kernel.reconciler import Reconciler
from ripstop.messages.names import FREED

log = logging.getLogger(__name__)


class ConnectionManager(Manager):
    def __init__(self, kernel: Reconciler) -> None:
        self._kernel = kernel
        self._has_started = False

    def on_update(self, update: object) -> None:
        match update:
            case IpSetUpdate(name, members) if name.startswith(FREED):
                # Or its next holder, on whichever host, could answer in the last one's place.
                for address in members or ():
                    self._kernel.revoked.add_address(address)

    def complete_deferred_work(self) -> None:
        settings = self._kernel.rules.settings
        if self._has_started or not settings.cut_established:
            return
        self._has_started = True
        try:
            reversed_bit = Marks(settings.mark_mask).connection.reversed
            track_open_connections(self._kernel.conntrack, reversed_bit)
        except OSError as error:
            log.warning("ports will tell which end opened the connections of this host: %s", error)
