"""Controllers with real TLS on loopback, in the test's process, and the commands to reach them."""

import asyncio
import contextlib
import json
import shlex
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path

from click.testing import CliRunner

from ripstop import rpc
from ripstop.cli.main import cli
from ripstop.controller.controller import Controller
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.controller.trust.authority import TrustSettings
from ripstop.daemons.listeners import serve
from ripstop.flows.writer import FlowWriter
from ripstop.manifests import to_yaml
from ripstop.protocols.target import Target


def run_command(line, *, status=0, stdin=None, **environment):
    environment = {"RIPSTOP_CONFIG": "/dev/null", **environment}
    result = CliRunner().invoke(
        cli, shlex.split(line), input=stdin, env=environment, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.stdout if "--json" in line and not status else result.output


class SecureCluster(contextlib.ExitStack):
    """All its controllers are active, on one store."""

    def __init__(self, folder, controllers=1, **trust):
        super().__init__()
        self.folder = folder
        self._sockets = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.local = f"unix:{self._sockets}/0"
        started = Future()
        serving = self._serve(controllers, TrustSettings(**trust), started)
        thread = threading.Thread(target=asyncio.run, args=(serving,))
        thread.start()
        self.callback(thread.join)
        try:
            loop, task, self.addresses = started.result()
        except BaseException:
            self.close()
            raise
        self.callback(loop.call_soon_threadsafe, task.cancel)
        self.address = self.addresses[0]

    async def _serve(self, count, trust, started):
        async def start(number, controller):
            await controller.load()
            listen = [f"unix:{self._sockets}/{number}", "127.0.0.1:0"]
            return str((await serve(stack, controller, listen, None))[1])

        async with contextlib.AsyncExitStack() as stack:
            try:
                store = SqliteStore(self.folder / "store.db")
                stack.push_async_callback(store.close)
                controllers = [
                    Controller(store, trust, FlowWriter(self.folder / f"flows-{number}"))
                    for number in range(count)
                ]
                addresses = await asyncio.gather(*map(start, range(count), controllers))
            except Exception as error:
                started.set_exception(error)
                return
            started.set_result((asyncio.get_running_loop(), asyncio.current_task(), addresses))
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.gather(*(controller.run() for controller in controllers))

    def admin(self, line, **options):
        return run_command(line, **{"RIPSTOP_CONTROLLER": self.local} | options)

    def apply(self, *manifests):
        self.admin("apply -f -", stdin=to_yaml(manifests))

    def invite(self, options=""):
        return json.loads(self.admin(f"invite --json {options}"))["token"]

    def join(self, name, options="", *, token=None, data=None, address=None, status=0):
        line = f"join {address or self.address} --name {name} --data {self.folder / (data or name)}"
        return run_command(f"{line} {options}", stdin=token or self.invite(), status=status)

    def node(self, name, options=""):
        self.join(name, options)
        return self.folder / name / "node.pem"

    def issue(self, role, name="someone", options=""):
        path = Path(tempfile.mkdtemp(dir=self.folder), f"{name}.pem")
        self.admin(f"credentials issue {name} --role {role} -o {path} {options}")
        return path

    def proxy(self, protocol, credentials, address=None):
        """With a connection of its own."""
        target = Target.secured([address or self.address], credentials)
        client = rpc.Client()
        self.callback(client.close)
        return rpc.get_proxy(protocol, target.addresses[0], client=client, **target.proxy_options)
