"""A fail2ban action that bans an address on every host."""

import shlex
import sys
from pathlib import Path

from ripstop.integrations.launcher import stable_path
from ripstop.plumbing.files import replace_file

# fail2ban ends its own bans. `--for` ends them even if fail2ban is gone by then.
_ACTION = """\
# Written by `ripstop install fail2ban`. In a jail, say: banaction = ripstop

[Definition]
actionban = seconds=<bantime>; [ "$seconds" -gt 0 ] || seconds=
            <ripstop> ban <ip> ${{seconds:+--for "$seconds"}} --by "fail2ban-<name>" <options>
actionprolong = %(actionban)s
actionunban = <ripstop> unban <ip> --by "fail2ban-<name>" --missing-ok <options>

[Init]
ripstop = {program}
# For example --context NAME, on a host that runs no controller.
options =
"""


def install(folder: Path) -> Path:
    """Into fail2ban's folder of settings. Raises OSError."""
    path = folder / "action.d" / "ripstop.conf"
    program = shlex.join([stable_path(sys.executable), "-P", "-m", "ripstop"]).replace("%", "%%")
    replace_file(path, _ACTION.format(program=program).encode(), 0o644)
    return path
