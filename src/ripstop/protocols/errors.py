"""The errors with which a controller refuses a request."""

from ripstop import rpc


class Refused(rpc.RemoteError, java_class="ripstop.RefusedException"):
    """The request was wrong, and nothing was changed. The message says what to do."""

    def __str__(self) -> str:
        return self.message


class TrialOpen(Refused, java_class="ripstop.TrialOpenException"):
    """An earlier change awaits its confirmation. The same request may be sent again later."""


class NotYet(Refused, java_class="ripstop.NotYetException"):
    """The obstacle is temporary. The same request may be sent again."""
