"""Reads many stored documents quickly, as a controller does at its start.

Most are workloads and namespaces' policies, which repeat each other. What is new is read in full,
and the others are put together from that. Each document was validated when it was stored.
"""

import msgspec

from ripstop.manifests.document import MALFORMED, object_from_json
from ripstop.manifests.stored.policies import PolicyReader
from ripstop.manifests.stored.workloads import WorkloadReader
from ripstop.manifests.tree import TreeError
from ripstop.policy.base import Object

_UNREADABLE = (*MALFORMED, TreeError, msgspec.DecodeError)


class StoredReader:
    """It remembers what it has read, so keep it only for one batch."""

    def __init__(self) -> None:
        self._workloads = WorkloadReader()
        self._policies = PolicyReader()

    def read(self, text: str) -> Object:
        """For the text of `Document.to_json`, the same as `Document.from_json(text).object`."""
        try:
            stored = msgspec.json.decode(text)
            is_policy = stored["body"]["kind"] == "NetworkPolicy"
            item = (self._policies if is_policy else self._workloads).read(text, stored)
        except _UNREADABLE:
            item = None  # reading it in full says what is wrong
        return item or object_from_json(text)
