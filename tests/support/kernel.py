"""What only tests ask of the kernel."""

import re

from ripstop.kernel import links
from ripstop.kernel.firewall.banks import active_bank, switched_on
from ripstop.kernel.firewall.tables import SET
from ripstop.rules.generations import CURRENT, IS_CURRENT, STAMP


def add_bridge(network, name):
    network.links._add(links._encode(name=name), "bridge")
    return network.links.get(name)


COUNTING = {CURRENT, *STAMP.values(), *IS_CURRENT.values()}
"""What holds the generation."""


def listing(firewall):
    """The active banks, in a form that does not depend on how they came to be."""
    for banks in firewall._banks.values():
        banks.invalidate()
    lines = []
    for family, tables in firewall._tables.items():
        found = tables.read()
        bank = active_bank(switched_on(found))
        for part, content in sorted(found.items()):
            if part.name.startswith(bank) and part.name[2:] not in COUNTING:
                entries = [re.sub(rf"(?<= '){bank}", "", repr(entry)) for entry in content]
                lines.append(f"IPv{family} {part.kind} {part.name[2:]}")
                lines += [f"  {e}" for e in (sorted(entries) if part.kind == SET else entries)]
    return "".join(f"{line}\n" for line in lines)
