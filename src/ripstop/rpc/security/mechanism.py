"""What the SASL mechanisms have in common."""

from abc import ABC, abstractmethod

from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.transport.handshake import Wrapper

# What we announce, as Java does. Java also sends far larger tokens, so we take those as well.
MAX_TOKEN_SIZE = 65536
# A peer that announces less would have each reply cut into a great many tokens.
MIN_TOKEN_SIZE = 256


class Mechanism(ABC):
    """One side of one SASL exchange."""

    complete = False
    wrapper: Wrapper | None = None

    @abstractmethod
    def step(self, token: bytes) -> bytes | None:
        """Takes the peer's token, at first an empty one if it sent none, and gives ours.

        Raises AuthenticationError, after which the exchange is over.
        """


def checked_token_size(announced: int) -> int:
    if announced < MIN_TOKEN_SIZE:
        raise AuthenticationError(
            f"the peer takes tokens of only {announced} bytes; the least is {MIN_TOKEN_SIZE}"
        )
    return announced
