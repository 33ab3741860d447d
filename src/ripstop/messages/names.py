"""How names travel: as the members of IP sets, which the feed sends as differences."""

NAMES_ANNOTATION = "ripstop/names"
"""A workload's names, with commas between them."""

DOMAIN = "dns:"
"""Before a member of an ordinary set: it stands for what that domain has resolved to."""

WORKLOAD_NAMES = "names:workloads"
"""The id of a set whose members are like `db.shop=10.0.0.1`."""
STOPPED = "stopped:"
"""Before such a member: the address is only reserved for that name."""
INTERNAL_ADDRESSES = "names:inside"
"""The id of the set of those workloads' and hosts' addresses that no pool covers."""

FREED = "freed:"
"""Before an address that a workload has given up: the id of a set that holds only that address."""
