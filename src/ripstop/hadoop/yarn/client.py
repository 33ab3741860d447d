"""YARN's client, in its two forms."""

from ripstop.hadoop.service_client import BlockingClient, blocking
from ripstop.hadoop.yarn.applications import YarnApplications
from ripstop.hadoop.yarn.log_queries import LogQueries
from ripstop.hadoop.yarn.protocol import ApplicationClientProtocolPB


class AsyncYarnClient(YarnApplications, LogQueries):
    """An id may be given as its text, and so may a state."""


class YarnClient(BlockingClient[ApplicationClientProtocolPB], of=AsyncYarnClient):
    """The blocking form of `AsyncYarnClient`; safe to share among threads."""

    applications = blocking(AsyncYarnClient.applications)
    application = blocking(AsyncYarnClient.application)
    attempts = blocking(AsyncYarnClient.attempts)
    containers = blocking(AsyncYarnClient.containers)
    container = blocking(AsyncYarnClient.container)
    nodes = blocking(AsyncYarnClient.nodes)
    get_delegation_token = blocking(AsyncYarnClient.get_delegation_token)
    renew_delegation_token = blocking(AsyncYarnClient.renew_delegation_token)
    cancel_delegation_token = blocking(AsyncYarnClient.cancel_delegation_token)
    queues = blocking(AsyncYarnClient.queues)
    submit = blocking(AsyncYarnClient.submit)
    wait = blocking(AsyncYarnClient.wait)
    kill = blocking(AsyncYarnClient.kill)
    logs = blocking(AsyncYarnClient.logs)
