"""What the rules and the resolver agree on."""

from ripstop.host.addresses import Family
from ripstop.rules.names import name_for

DNS_PORT = 53
RESOLVER: dict[Family, str] = {4: "169.254.1.1", 6: "fd72:6970:7374::53"}
"""Where workloads send their DNS queries. No interface has these addresses."""
LISTENER: dict[Family, str] = {4: "127.0.0.1", 6: "fe80::ecee:eeff:feee:eeee"}
LISTENER_PORT = 653
"""Not 53, which a server on the host may have; but one that only root can take."""
LOG_GROUP = 5353
QUESTION = "question"
"""The NFLOG prefix of a DNS query."""
COPY_GROUP = 5354
"""For the flow log's copies of answers, so that they cannot crowd out the answers that are held."""
COPY = "copy"

EXPIRING = "timed"
"""How the names of the sets whose members expire begin."""
WATCHED = f"{EXPIRING}-watched"
"""The addresses whose answers from other servers go by way of the resolver."""


def learned_set(domain: str) -> str:
    return name_for(EXPIRING, domain)


def kept_set(domain: str) -> str:
    """Holds the learned addresses for longer, but only for connections that are open already."""
    return name_for(EXPIRING, domain, "kept")
