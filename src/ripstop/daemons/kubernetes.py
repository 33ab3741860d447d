"""Joins the Kubernetes follower to a controller."""

import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop.cli.output import BadInput
from ripstop.integrations.kubernetes.errors import KubernetesError, require_extra

if TYPE_CHECKING:
    from ripstop.controller.controller import Controller
    from ripstop.integrations.kubernetes.follower import Follower


async def kubernetes_follower(
    stack: AsyncExitStack, controller: "Controller", kubeconfig: Path | None, in_cluster: bool
) -> "Follower | None":
    if kubeconfig and in_cluster:
        raise BadInput("give either --kubeconfig or --in-cluster")
    if not kubeconfig and not in_cluster:
        return None
    try:
        require_extra()
        from ripstop.integrations.kubernetes.access import Access, InCluster, Kubeconfig
        from ripstop.integrations.kubernetes.api import Api
        from ripstop.integrations.kubernetes.follower import Follower

        access = Access(Kubeconfig(kubeconfig) if kubeconfig else InCluster())
    except KubernetesError as error:
        raise BadInput(str(error)) from error
    api = await stack.enter_async_context(Api(access))
    if sys.platform == "linux":
        from ripstop.kernel.controller_ports import announce

        # Else a host policy from Kubernetes could cut off the way by which its cure comes.
        await stack.enter_async_context(announce("out", api.port))
    return Follower(api, controller.mirror)
