"""Short ways to write flow records."""

from ripstop.flows.archive import Archive
from ripstop.flows.reader import FlowReader
from ripstop.flows.record import FlowEnd, FlowRecord

NOON = 1_798_200_000_000
_addresses = {}


def pod(name, address=None, /, **labels):
    """`_` in a label's key stands for `-`."""
    address = address or _addresses.setdefault(
        name, f"10.1.{len(_addresses) >> 8}.{len(_addresses) & 255}"
    )
    labels = {key.replace("_", "-"): value for key, value in labels.items()}
    labels["projectcalico.org/orchestrator"] = "k8s"
    return FlowEnd(address, name, "Pod", "", labels, (f"kns.{name.partition('/')[0]}",))


def flow(source, destination, port=80, protocol=6, **fields):
    ends = [FlowEnd(end) if isinstance(end, str) else end for end in (source, destination)]
    usual = {"first": NOON, "last": NOON, "logged": NOON, "host": "a", "direction": "ingress"}
    usual |= {"count": 1, "source": ends[0], "destination": ends[1]}
    return FlowRecord(protocol=protocol, port=port, **usual | fields)


def read_all(path):
    reader = FlowReader(Archive(path))
    records = list(reader.read())
    assert not reader.problems
    return records
