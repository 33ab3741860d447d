"""Each number that bears one of the kernel's names is the number in the kernel's headers."""

import importlib
import pkgutil
import re
import subprocess

from ripstop import kernel
from ripstop.rules.render import uapi
from tests.support.peers import program

KERNEL_NAME = re.compile(
    r"(CTA|IFA|IFF|IFLA|IP|IPCTNL|IPS|IPSET|MEMBARRIER|NDA|NETLINK|NF\w*|NLA|NLM\w*|NTF|NUD|RT\w*"
    r"|SO|SOCK|SOL|TCP|VETH|CTRL|FR|FRA|GENL|WG\w*)_\w+|IFNAMSIZ"
)
HEADERS = """if if_link membarrier netfilter netfilter_ipv4 netlink rtnetlink sock_diag veth
    fib_rules genetlink wireguard
    netfilter/ipset/ip_set netfilter/nf_conntrack_common netfilter/nf_conntrack_tcp
    netfilter/nf_conntrack_tuple_common
    netfilter/nf_tables netfilter/nfnetlink netfilter/nfnetlink_conntrack netfilter/nfnetlink_log"""


def test_the_numbers_are_the_kernels():
    found = pkgutil.walk_packages(kernel.__path__, "ripstop.kernel.")
    checks = {
        f'_Static_assert({name} == {value}, "{name}");'
        for module in [uapi, *(importlib.import_module(each.name) for each in found)]
        for name, value in vars(module).items()
        if KERNEL_NAME.fullmatch(name) and isinstance(value, int)
    }
    assert len(checks) > 250
    headers = ["limits", "netinet/tcp", *(f"linux/{name}" for name in HEADERS.split())]
    source = "\n".join([*(f"#include <{name}.h>" for name in headers), *checks])
    command = [program("gcc"), "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
