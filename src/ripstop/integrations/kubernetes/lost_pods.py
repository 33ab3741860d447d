"""Deletes the pods of earlier controllers whose node was lost.

No kubelet confirms that such a pod has ended. An update would stop the running controller, and
then wait for that pod without end. The Lease already keeps it from the store.
"""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.namespace import Objects
from ripstop.integrations.kubernetes.resources import PODS, Json

log = logging.getLogger(__name__)

_SELECTOR = "app.kubernetes.io/name=ripstop-controller"
_LOOK_SECONDS = 30.0
_OVERDUE = timedelta(seconds=30)


async def keep_deleting_lost_pods(api: Api, namespace: str) -> None:
    pods, problem = Objects(api, PODS, namespace), ""
    while True:
        try:
            for pod in filter(_is_lost, await pods.metadata(_SELECTOR)):
                await pods.delete(pod["name"], at_once=True)
                log.info("deleted the pod %s, whose end no kubelet has confirmed", pod["name"])
        except KubernetesError as error:
            if str(error) != problem:
                log.warning("cannot look for lost controllers' pods: %s", problem := str(error))
        await asyncio.sleep(_LOOK_SECONDS)


def _is_lost(metadata: Json) -> bool:
    due = metadata.get("deletionTimestamp")
    return due is not None and datetime.now(UTC) - datetime.fromisoformat(due) > _OVERDUE
