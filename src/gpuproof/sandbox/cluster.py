"""Puts the real and the simulated parts together."""

import asyncio
from pathlib import Path

import aiohttp

from gpuproof.sandbox import furniture, site_file, volumes
from gpuproof.sandbox.admission import Webhooks
from gpuproof.sandbox.api import Api, Object, collection
from gpuproof.sandbox.control_plane import ControlPlane
from gpuproof.sandbox.credentials import Credentials
from gpuproof.sandbox.jupyter import Jupyter
from gpuproof.sandbox.kubelet import Kubelets
from gpuproof.sandbox.monitoring import Monitoring
from gpuproof.sandbox.node_endpoint import NodeEndpoint
from gpuproof.sandbox.notebooks import NotebookControllers
from gpuproof.sandbox.pods import Pod
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.proxy import TroubleProxy
from gpuproof.sandbox.runtime import Runtime
from gpuproof.sandbox.world import ApiTrouble, World


class Cluster:
    def __init__(
        self, world: World, folder: Path, programs: Path, supervisor: Supervisor, tasks: asyncio.TaskGroup
    ) -> None:
        self.world, self._folder, self._supervisor, self._tasks = world, folder, supervisor, tasks
        self._ports = {name: supervisor.reserve_port() for name in ("node", "webhook", "router", "proxy")}
        self.credentials = Credentials(supervisor.folder)
        self.control_plane = ControlPlane(programs, supervisor, self.credentials)
        session = aiohttp.ClientSession(
            f"https://127.0.0.1:{self.control_plane.port}",
            connector=aiohttp.TCPConnector(ssl=self.credentials.client_tls(), limit=48),
            headers={"Authorization": f"Bearer {self.credentials.system_token}"},
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=1 << 21,
        )
        supervisor.stack.push_async_callback(session.close)
        self.api = Api(session)
        self._runtime = Runtime(supervisor)
        self.kubelets = Kubelets(world, self.api, self._runtime, supervisor.folder, tasks)
        self.monitoring = Monitoring(world, programs, supervisor, self.credentials, self.control_plane.port)
        self._webhooks = Webhooks(self.api, world)

    async def start(self) -> None:
        wait_until = self._supervisor.wait_until
        await self.control_plane.start(self.api)
        await self._open_ports()
        self.write_kubeconfig(self.credentials.admin_token)
        await self._install(furniture.definitions(self.world) + furniture.namespaces(self.world))
        await wait_until("the CRDs", self._serves_definitions)
        await self._install([item for node in self.world.nodes for item in node.objects(self._ports["node"])])
        self.control_plane.start_controllers()
        await self._install(furniture.objects(self.world, self._ports["router"]))
        await self._install(self._webhooks.configurations(self._ports["webhook"], self.credentials.ca_bundle))
        await self._install(self.world.objects)
        await self.monitoring.start(self.api, self.kubelets, self._runtime.records, self._tasks)
        self._start_controllers()
        await wait_until("the nodes", self._nodes_are_schedulable)
        await wait_until("the quotas", self._quotas_are_counted)
        await wait_until("the alert rules", self.monitoring.prometheus.has_loaded_rules)
        await wait_until("the fork server", self._runtime.is_ready)
        for prepare in self.world.preparations:
            await prepare(self)
        await self.monitoring.prometheus.until_history_is_loaded()
        for script in self.world.scripts:
            self._tasks.create_task(script(self))
        settings = site_file.tuning(self.world, self._ports["router"]) | self.monitoring.published_keys()
        await self._install(site_file.published(settings, self.credentials))
        site_file.write(self._folder / "site.yaml", self.world, self.credentials, settings | self.monitoring.own_keys())

    def write_kubeconfig(self, token: str) -> None:
        port = self.control_plane.port if self.world.api_trouble == ApiTrouble() else self._ports["proxy"]
        self.credentials.write_kubeconfig(self._folder / "kubeconfig", port, token)

    async def until_notebook_pods(self, count: int) -> list[Pod]:
        """For scripts that strike in mid-launch."""
        while True:
            pods = [pod for pod in self.kubelets.pods() if "notebook-name" in pod.item["metadata"].get("labels", {})]
            if len(pods) >= count:
                return pods
            await asyncio.sleep(0.05)

    async def _open_ports(self) -> None:
        serve, ports, tls = self._supervisor.serve, self._ports, self.credentials.server_tls
        jupyter = Jupyter(self.kubelets, self.world, self.credentials.student_token)
        await serve(NodeEndpoint(self.kubelets).routes, ports["node"], tls(demand_certificate=True))
        await serve(jupyter.routes_in_pods, self._supervisor.folder / "jupyter.sock")
        # These two change nothing and run nothing.
        await serve(self._webhooks.routes, ports["webhook"], tls(demand_certificate=False))
        await serve(jupyter.published_routes, ports["router"], tls(demand_certificate=False))
        if self.world.api_trouble != ApiTrouble():
            proxy = TroubleProxy(self.world.api_trouble, self.credentials, self.control_plane.port)
            self._supervisor.stack.callback((await proxy.start(ports["proxy"])).close)

    def _start_controllers(self) -> None:
        start = self._tasks.create_task
        start(self.kubelets.run())
        if self.world.controllers_run:
            start(NotebookControllers(self.api, self.world, self._ports["router"], self._tasks).run())
            start(self._webhooks.admit_from_queue())
            start(volumes.provision(self.api, self.world, self._tasks))
            start(volumes.reclaim(self.api, self._supervisor.folder, self._tasks))

    async def _install(self, objects: list[Object]) -> None:
        for item in objects:
            await self.api.install(item)

    async def _serves_definitions(self) -> bool:
        kinds = furniture.KINDS[self.world.platform]
        return all([await self.api.get(collection(*kind.split())) for kind in kinds])

    async def _nodes_are_schedulable(self) -> bool:
        taints = [taint for node in await self.api.items("/api/v1/nodes") for taint in node["spec"].get("taints", [])]
        return not any(taint["key"].startswith("node.kubernetes.io/") for taint in taints)

    async def _quotas_are_counted(self) -> bool:
        return all("used" in quota["status"] for quota in await self.api.items("/api/v1/resourcequotas"))
