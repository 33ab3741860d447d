"""A controller and an agent in one process, which follows files."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ripstop.agent.facts import present_logins
from ripstop.agent.sync.agent import Agent
from ripstop.agent.sync.announcer import ADDRESS_WAIT_SECONDS
from ripstop.agent.sync.saved_state import SavedState
from ripstop.controller.controller import Controller
from ripstop.controller.facts import read_facts
from ripstop.controller.store import StoreError
from ripstop.daemons.agent import AGENT_ERRORS, AgentOptions, running_agent
from ripstop.daemons.controller import CONTROLLER_ERRORS, ControllerOptions, running_controller
from ripstop.daemons.file_follower import OWN_ORIGIN, FileFollower
from ripstop.daemons.host_addresses import own_addresses
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.daemons.process import MonitorOptions, notify_ready, run_daemon
from ripstop.daemons.restore import state_folder
from ripstop.daemons.store import open_store
from ripstop.database import Damaged, set_aside
from ripstop.manifests import Document
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.policy.base import Key
from ripstop.policy.facts import HostFacts
from ripstop.policy.inventory import HostEndpoint
from ripstop.protocols.target import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UpOptions:
    controller: ControllerOptions
    agent: AgentOptions
    paths: Sequence[Path]
    labels: Mapping[str, str]
    host_endpoint: bool


def run_up(options: UpOptions, monitoring: MonitorOptions) -> None:
    async def main(monitor: Monitor) -> None:
        await _fall_back_to_files(options)
        async with running_controller(options.controller, monitor, is_early=True) as controller:
            follower = FileFollower(
                controller, options.paths, options.agent.name, _endpoint_source(options, controller)
            )
            controller.rollout.lock_outs.local_facts = lambda: _logins(options.agent)
            await follower.start()
            async with running_agent(options.agent, Target(options.controller.listen[:1])) as agent:
                agent.notices.append(follower.notice)
                with monitor.watching(controller, agent):
                    await asyncio.gather(_notify_when_enforced(controller, agent), follower.run())

    run_daemon(main, CONTROLLER_ERRORS + AGENT_ERRORS, monitoring)


def _logins(agent: AgentOptions) -> dict[str, HostFacts]:
    try:
        return {agent.name: read_facts(present_logins(agent.dataplane))}
    except OSError as error:
        log.warning("cannot tell who is logged in: %s", error)
        return {}


async def _notify_when_enforced(controller: Controller, agent: Agent) -> None:
    await agent.enforced(controller.replica.revision)
    notify_ready()


def _endpoint_source(options: UpOptions, controller: Controller) -> Callable[[], Document | None]:
    """`up` starts before the network and outlives it, so an address counts for a while longer."""
    agent = options.agent
    stored = controller.catalog.objects.get(Key("HostEndpoint", "", agent.name))
    former = map(str, stored.addresses) if isinstance(stored, HostEndpoint) else ()
    last_seen = dict.fromkeys(former, time.monotonic())

    def endpoint() -> Document | None:
        nonlocal last_seen
        if not options.host_endpoint:
            return None
        now = time.monotonic()
        last_seen = {each: at for each, at in last_seen.items() if now - at < ADDRESS_WAIT_SECONDS}
        last_seen |= dict.fromkeys(own_addresses(agent.dataplane.interface_prefixes), now)
        return wildcard_host_endpoint(agent.name, options.labels, sorted(last_seen), OWN_ORIGIN)

    return endpoint


async def _fall_back_to_files(options: UpOptions) -> None:
    """The files lack what was applied, so they count only when all else is lost."""
    store = options.controller.store
    with closing(SavedState(state_folder(options.agent.data), read_only=True)) as saved:
        if not saved.is_lost or not store.is_file or not options.paths:
            return
    try:
        await open_store(store).close()
    except StoreError as error:
        if not isinstance(error.__cause__, Damaged):
            raise
        kept = set_aside(store.file)
        log.error("%s; moved it to %s, and starting from the files", error.__cause__.finding, kept)
