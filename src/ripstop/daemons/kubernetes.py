"""Joins the Kubernetes follower to a controller."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop.controller.controller import Controller
from ripstop.daemons.errors import DaemonError
from ripstop.daemons.listeners import keep_open
from ripstop.integrations.kubernetes.errors import KubernetesError, require_extra

if TYPE_CHECKING:
    from ripstop.integrations.kubernetes.follower import Follower


async def kubernetes_follower(
    stack: AsyncExitStack, controller: Controller, kubeconfig: Path | None, in_cluster: bool
) -> "Follower | None":
    if kubeconfig and in_cluster:
        raise DaemonError("give either --kubeconfig or --in-cluster")
    if not kubeconfig and not in_cluster:
        return None
    try:
        require_extra()
        from ripstop.integrations.kubernetes.access import Access, InCluster, Kubeconfig
        from ripstop.integrations.kubernetes.api import Api
        from ripstop.integrations.kubernetes.follower import Follower

        access = Access(Kubeconfig(kubeconfig) if kubeconfig else InCluster())
    except KubernetesError as error:
        raise DaemonError(str(error)) from error
    api = await stack.enter_async_context(Api(access))
    # Else a host policy from Kubernetes could cut off the way by which its cure comes.
    await keep_open(stack, "out", [api.port])
    return Follower(api, controller.mirror)
