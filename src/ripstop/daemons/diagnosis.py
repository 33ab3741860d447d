"""Whether this host is protected now, and would be after a reboot. Changes nothing."""

import json
from contextlib import closing
from pathlib import Path

from ripstop.agent.local.call import AgentError, call
from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.daemons.restore import is_enforcing
from ripstop.kernel.diagnosis import Finding, Level
from ripstop.kernel.lock import running_agent

_CHECK = "protection"
_START = "start ripstop-up or ripstop-agent; `systemctl --failed` and the journal say why it ended"


def check_protection(folder: StateFolder, agent_socket: Path) -> list[Finding]:
    if running_agent() and folder.exists():
        return _ask_agent(agent_socket)
    with closing(SavedState(folder, read_only=True)) as saved:
        level = Level.PROBLEM if saved.is_lost else Level.WARNING
        findings = [Finding("saved state", level, fault, _START) for fault in saved.faults]
        if folder.cleartext_script.exists():
            text = "this host encrypts, but no agent runs to learn the others' keys"
            findings.append(Finding("encryption", Level.PROBLEM, text, _START))
        if not saved.is_protecting:
            text = "no saved policy covers this host's own traffic, so Ripstop does NOT protect it"
            return [*findings, Finding(_CHECK, Level.OK, text)]
    if not is_enforcing():
        text = "this host was protected, but its rules are NOT in force"
        return [*findings, Finding(_CHECK, Level.PROBLEM, text, "run: ripstop restore-rules")]
    text = "the kernel has rules of Ripstop's, but no agent runs to check or update them"
    return [*findings, Finding(_CHECK, Level.PROBLEM, text, _START)]


def _ask_agent(agent_socket: Path) -> list[Finding]:
    try:
        health = json.loads(call(str(agent_socket), "health", b""))
    except AgentError as error:
        text = f"an agent runs, but cannot be asked whether it protects this host: {error}"
        if agent_socket.exists():
            return [Finding(_CHECK, Level.PROBLEM, text, "restart the agent")]
        return [Finding(_CHECK, Level.WARNING, text, "give doctor the agent's --socket")]
    does = "protects" if health["protected"] else "does NOT protect"
    findings = [Finding(_CHECK, Level.OK, f"the agent {does} this host's own traffic")]
    if not health["healthy"]:
        return [Finding(_CHECK, Level.PROBLEM, f"the agent is unhealthy: {health['report']}")]
    if failure := health.get("feed"):
        text = f"no controller answers the agent, so its policy may be out of date: {failure}"
        cure = "start a controller; if it refuses this host, join again with a new `ripstop invite`"
        findings.append(Finding("controller", Level.PROBLEM, text, cure))
    if health["report"]:
        findings.append(Finding(_CHECK, Level.WARNING, health["report"]))
    return findings
