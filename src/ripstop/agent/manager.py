"""What the loop asks of a manager."""

from ripstop.kernel.reconciler import Outcome


class PeriodicCheck:
    """An update that comes every few seconds, for what nobody announces."""


class Manager:
    """Owns one part of the host's state. Every method is called in the dataplane's thread."""

    def on_update(self, update: object) -> None:
        """Only record. Gets each of `host.updates`, `InterfaceUpdate` and `PeriodicCheck`."""

    def complete_deferred_work(self) -> None:
        """Tell the reconciler what is wanted now. Never called before the picture is complete.

        After an OSError it is called again, so forget pending work only once it is done.
        """

    def on_applied(self, outcome: Outcome) -> None:
        """The kernel has been brought into line, except as the outcome says."""
