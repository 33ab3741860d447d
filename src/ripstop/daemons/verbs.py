"""What the agent answers on its local socket."""

from ripstop.agent.local.server import Verb
from ripstop.agent.local.verbs import AttachVerbs
from ripstop.agent.sync.agent import Agent
from ripstop.integrations.cni.commands import CniCommands


def local_verbs(agent: Agent) -> dict[str, Verb]:
    return {
        **AttachVerbs(agent.attacher).by_name(),
        "cni": CniCommands(agent.attacher).perform,
    }
