"""How the feed carries encryption.

Its items are HostUpdates with names that no host can have, and with none of a host's fields. So
an agent of 0.1.0 stores them, and does nothing with them.
"""

from ripstop.messages.dataplane_pb2 import ToDataplane

SETTING = "wireguard/"
"""Names the cluster's item. That of a host has the host's name after this."""
CLEAR = 0
"""The generation that stands for clear text."""
KEY_BYTES = 32
MAX_CLEAR_PORTS = 16


def is_about_encryption(message: ToDataplane) -> bool:
    return message.host_update.hostname.startswith(SETTING)


def is_setting(message: ToDataplane) -> bool:
    return message.host_update.hostname == SETTING
