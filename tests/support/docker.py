"""Does to a driver what the real Docker does, which runs only in guests.

The calls, their order and the records are those of Docker 20.10 and 26.1.
"""

import asyncio
import hashlib
import json
import os
import secrets
import socketserver
import struct
import subprocess
import threading
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler

from ripstop.agent.local.server import listening
from ripstop.agent.sync.agent import Agent
from ripstop.daemons.restore import state_folder
from ripstop.host.settings import DataplaneSettings
from ripstop.integrations.docker import api
from ripstop.integrations.docker.plugin import run_plugin
from ripstop.integrations.docker.plugin_file import Installation, driver_socket
from ripstop.kernel.netns import NetNamespace
from ripstop.plumbing.files import replace_file
from ripstop.protocols.target import Target

_PAGE_SIZE = 4096
_PORTS = "com.docker.network.portmap"


class StartFailed(Exception):
    pass


def bolt_file(records, commit=1):
    """With the one bucket `libnetwork`, in the root page."""

    def leaf(entries):
        table, data = b"", b""
        for index, (key, value) in enumerate(sorted(entries.items())):
            offset = (len(entries) - index) * 16 + len(data)
            table += struct.pack("=4xIII", offset, len(key), len(value))
            data += key + value
        return struct.pack("=8xHH4x", 2, len(entries)) + table + data

    meta = struct.pack("=16xIII4xQ24xQ", 0xED0CDAED, 2, _PAGE_SIZE, 2, commit)
    return meta.ljust(_PAGE_SIZE, b"\0") * 2 + leaf({b"libnetwork": bytes(16) + leaf(records)})


def binding(host_port, port, protocol=17, last=None, address=""):
    fields = {"Proto": protocol, "IP": "", "Port": port, "HostIP": address}
    return fields | {"HostPort": host_port, "HostPortEnd": last or host_port}


class AgentThread:
    """An agent with its driver, in the test's own network namespace."""

    def __init__(self, folder, controller, plugin_file):
        self._folder, self._controller, self._plugin_file = folder, controller, plugin_file
        self.socket = driver_socket(folder / "agent.sock")
        self._thread = None

    def start(self):
        started = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(started)))
        self._thread.start()
        self._loop, self._task, self.attacher = started.result(60)

    async def _run(self, started):
        target = Target([self._controller])
        agent = Agent("here", target, state_folder(self._folder), DataplaneSettings())
        with listening(self.socket) as listener, suppress(asyncio.CancelledError):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(agent.run())
                plugin = run_plugin(agent.attacher, listener, self.socket, self._plugin_file)
                tasks.create_task(plugin)
                await agent.started()
                loop = asyncio.get_running_loop()
                started.set_result((loop, asyncio.current_task(), agent.attacher))
                await asyncio.Event().wait()

    def stop(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()
            self._thread = None


class Container:
    def __init__(self, folder, record, host_config, aliases, ports, options):
        self.folder, self.record, self.host_config = folder, record, host_config
        self.aliases, self.ports, self.options = aliases, ports, options
        self.namespace = self.endpoint = self.interface = self.peer = None

    @property
    def address(self):
        return self.interface["Address"].partition("/")[0]

    def save(self, **state):
        self.record["State"] |= state
        replace_file(self.folder / "hostconfig.json", json.dumps(self.host_config).encode())
        replace_file(self.folder / "config.v2.json", json.dumps(self.record).encode())


class Docker(ExitStack):
    def __init__(self, folder, driver):
        super().__init__()
        self.root, self.socket, self._driver = folder / "root", folder / "docker.sock", driver
        self.plugin_file = folder / "ripstop.json"
        self.containers, self.networks, self._records = {}, [], {}
        (self.root / "network/files").mkdir(parents=True)
        (folder / "docker.pid").write_text(str(os.getpid()))
        self.plugin_file.write_bytes(Installation(driver, self.socket, self.root).encode())
        self._serve_api()

    def call(self, method, **request):
        try:
            reply = api.call(self._driver, "POST", f"/NetworkDriver.{method}", request)
        except api.DockerError:
            url = f"http://plugin.moby.localhost/NetworkDriver.{method}"
            raise StartFailed(f'Post "{url}": dial unix {self._driver}: connect: no') from None
        if reply.get("Err"):
            raise StartFailed(f"remote: {reply['Err']}")
        return reply

    def create_network(self, name="ripstop", pool="0.0.0.0/0", generic=(), **options):
        self.network = secrets.token_hex(32)
        given = {"com.docker.network.enable_ipv6": False, "com.docker.network.generic": options}
        given |= generic
        subnets = [{"AddressSpace": "null", "Pool": pool}]
        self.call(
            "CreateNetwork", NetworkID=self.network, Options=given, IPv4Data=subnets, IPv6Data=[]
        )
        self._store(f"network/{self.network}", {"id": self.network, "name": name, "generic": given})

    def create(self, name, labels=(), *, image=(), aliases=(), ports=(), options=(), **host_config):
        configuration = json.dumps({"config": {"Labels": dict(image)}}).encode()
        digest = hashlib.sha256(configuration).hexdigest()
        images = self.root / "image/overlay2/imagedb/content/sha256"
        folder = self.root / "containers" / secrets.token_hex(32)
        images.mkdir(parents=True, exist_ok=True)
        folder.mkdir(parents=True)
        (images / digest).write_bytes(configuration)
        record = {
            "State": {"Running": False, "Dead": False, "Pid": 0, "Error": ""},
            "Name": f"/{name}",
            "Image": f"sha256:{digest}",
            "Config": {"Labels": dict(image) | dict(labels)},
            "NetworkSettings": {"Networks": {"ripstop": {"IPAMConfig": None}}},
            "HasBeenStartedBefore": False,
        }
        container = Container(folder, record, host_config, [*aliases], [*ports], dict(options))
        container.save()
        self.containers[folder.name] = container
        return container

    def run(self, name, labels=(), **more):
        container = self.create(name, labels, **more)
        self.start(container)
        return container

    def start(self, container):
        try:
            self.create_endpoint(container)
            try:
                self.join(container)
            except StartFailed:
                self._delete_endpoint(container)
                raise
        except StartFailed as error:
            container.save(Error=str(error))
            raise
        container.record["HasBeenStartedBefore"] = True
        container.save(Running=True, Error="")

    def create_endpoint(self, container):
        container.endpoint = {"NetworkID": self.network, "EndpointID": secrets.token_hex(32)}
        options = {_PORTS: container.ports, **container.options}
        blank = {"Address": "", "AddressIPv6": "", "MacAddress": ""}
        reply = self.call("CreateEndpoint", **container.endpoint, Interface=blank, Options=options)
        container.interface = reply["Interface"]
        record = {"name": container.record["Name"][1:], "myAliases": container.aliases}
        self._store("endpoint/{NetworkID}/{EndpointID}".format(**container.endpoint), record)

    def join(self, container):
        container.namespace = container.namespace or self.enter_context(NetNamespace.create())
        (container.folder / "resolv.conf").write_text("nameserver 192.0.2.53\n")
        given = container.endpoint | {"Options": {_PORTS: container.ports or None}}
        reply = self.call("Join", **given, SandboxKey=container.namespace.path)
        self.call("ProgramExternalConnectivity", **given)
        self.call("EndpointOperInfo", **container.endpoint)
        container.peer = reply["InterfaceName"]["SrcName"]
        interface = container.interface
        routes = sorted(reply["StaticRoutes"], key=lambda route: -route["RouteType"])
        gateways = filter(None, (reply["Gateway"], reply["GatewayIPv6"]))
        addresses = filter(None, (interface["Address"], interface.get("AddressIPv6")))
        _ip(f"link set {container.peer} netns {container.namespace.path}")
        with container.namespace.entered():
            _ip(
                f"link set {container.peer} name eth0 address {interface['MacAddress']}",
                *(f"address add {each} dev eth0{' nodad' * (':' in each)}" for each in addresses),
                "link set eth0 up",
                *(
                    f"route add {r['Destination']} {_via(r.get('NextHop'))} dev eth0"
                    for r in routes
                ),
                *(f"route add default via {gateway} dev eth0" for gateway in gateways),
            )

    def stop(self, container):
        """Docker goes on if the driver is away."""
        for method in ("RevokeExternalConnectivity", "Leave"):
            with suppress(StartFailed):
                self.call(method, **container.endpoint)
        with NetNamespace() as host, container.namespace.entered():
            _ip("link set eth0 down", f"link set eth0 name {container.peer} netns {host.path}")
        self._delete_endpoint(container)
        container.namespace = None
        container.save(Running=False)

    def _delete_endpoint(self, container):
        self._store("endpoint/{NetworkID}/{EndpointID}".format(**container.endpoint), None)
        with suppress(StartFailed):
            self.call("DeleteEndpoint", **container.endpoint)

    def _store(self, key, record):
        key = f"docker/network/v1.0/{key}/".encode()
        self._records[key] = bytes(8) + json.dumps(record).encode()
        if record is None:
            del self._records[key]
        replace_file(self.root / "network/files/local-kv.db", bolt_file(self._records))

    def _serve_api(self):
        docker = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                running = [{"Id": id} for id, c in docker.containers.items() if c.namespace]
                replies = {"/containers/json": running, "/networks": docker.networks}
                self._reply(200, replies.get(self.path, {"DockerRootDir": str(docker.root)}))

            def do_POST(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                try:
                    if self.path == "/networks/create":
                        raise StartFailed("no network is made here")
                    docker.start(docker.containers[self.path.split("/")[2]])
                    self._reply(200, {})
                except StartFailed as error:
                    self._reply(500, {"message": str(error)})

            def _reply(self, status, body):
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        server = self.enter_context(socketserver.UnixStreamServer(str(self.socket), Handler))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        self.callback(server.shutdown)


def _via(gateway):
    return f"via {gateway}" if gateway else ""


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
