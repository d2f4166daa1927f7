"""Puts the real and the simulated parts of one world together."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from gpuproof.sandbox import copied_site, preinstalled, site_file
from gpuproof.sandbox.api import Api, Object, collection
from gpuproof.sandbox.control_plane import admission
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.control_plane.kueue import Kueue
from gpuproof.sandbox.control_plane.projects import Projects
from gpuproof.sandbox.control_plane.proxy import TroubleProxy
from gpuproof.sandbox.control_plane.servers import ControlPlane
from gpuproof.sandbox.monitoring.stack import Monitoring
from gpuproof.sandbox.nodes import volumes
from gpuproof.sandbox.nodes.endpoint import NodeEndpoint
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.nodes.runtime import Runtime
from gpuproof.sandbox.platforms import PLATFORMS
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.settings import ApiTrouble, World

NOT_READY = "node.kubernetes.io/not-ready"
OF_A_RUN = {"matchExpressions": [{"key": "gpuproof.io/run", "operator": "Exists"}]}
OF_A_NOTEBOOK = {"notebook-name", "hub.jupyter.org/username"}
Preparation = Callable[[Api, list[Object]], Awaitable[None]]  # of a control plane that holds only these CRDs


@dataclass(frozen=True)
class Foundation:
    """The parts that are slow to start, and are the same for every world."""

    programs: Path
    credentials: Credentials
    control_plane: ControlPlane
    api: Api
    runtime: Runtime


class Simulation:
    """One world at work: its nodes, its notebook platform and its monitoring. They end with its supervisor."""

    def __init__(
        self, world: World, folder: Path, foundation: Foundation, supervisor: Supervisor, tasks: asyncio.TaskGroup
    ) -> None:
        self.world, self._folder, self._supervisor, self._tasks = world, folder, supervisor, tasks
        self.api, self.credentials = foundation.api, foundation.credentials
        self.control_plane = foundation.control_plane
        self._programs, self._runtime = foundation.programs, foundation.runtime

    async def start(self, prepare_control_plane: Preparation) -> None:
        """Prometheus takes some seconds to its first scrape, so it starts before the control plane."""
        world, supervisor, credentials = self.world, self._supervisor, self.credentials
        wait_until, port = supervisor.wait_until, supervisor.port
        self.kubelets = Kubelets(world, self.api, self._runtime, supervisor.folder, self._tasks)
        self.monitoring = Monitoring(world, self._programs, supervisor, credentials, self.control_plane.port)
        self.platform = PLATFORMS[world.platform](self.api, world, self.kubelets, port("router"))
        self._kueue, self._projects = Kueue(self.api, world), Projects(self.api, world)
        self._kinds = (*self._kueue.kinds, *self._projects.kinds)
        hooks = self._kueue.webhooks() + self._projects.webhooks()
        hooks += self.platform.webhooks() if world.controllers_run else []
        if world.pod_webhook:
            hooks.append(admission.Webhook("pods.policy.example", "", "pods", world.pod_webhook, OF_A_RUN))
        self.monitoring.start_programs()
        await self.platform.start_programs(supervisor, credentials, self.control_plane.port)
        await prepare_control_plane(self.api, preinstalled.definitions(self.platform, self._kinds))
        await self._open_ports(hooks)
        self.write_kubeconfig(credentials.admin_token)
        await self._install(preinstalled.namespaces(self.platform))
        await volumes.install_shared_volume(self.api)
        await wait_until("the CRDs", self._serves_definitions)
        await self._install([item for node in world.nodes if not node.lost for item in node.objects(port("node"))])
        self.control_plane.start_controllers(supervisor)
        await self._install(
            preinstalled.objects(world, self.platform) + self._kueue.objects() + self._projects.objects()
        )
        await self._install([admission.configuration(hook, port("webhook"), credentials.ca_bundle) for hook in hooks])
        await self._install(world.objects)
        await self.monitoring.start(self.api, self.kubelets, self._runtime.records, self._tasks)
        self._start_controllers()
        await wait_until("the nodes", self._nodes_are_schedulable)
        await wait_until("the operands", self._daemon_sets_are_placed)
        await wait_until("the quotas", self._quotas_are_counted)
        await wait_until("the alert rules", self.monitoring.prometheus.has_loaded_rules)
        await wait_until("the fork server", self._runtime.is_ready)
        await wait_until("the notebook platform", self.platform.is_ready)
        for prepare in world.preparations:
            await prepare(self)
        await self.monitoring.prometheus.until_history_is_loaded()
        for script in world.scripts:
            self._tasks.create_task(script(self))
        settings = site_file.tuning(world) | self.platform.site_keys() | self.monitoring.published_keys()
        if world.is_copy:
            settings["perf.baselines"] = str(baselines := supervisor.folder / "baselines.yaml")
            copied_site.write_baselines(baselines, world)
        await self._install(site_file.published(settings, credentials))
        settings |= self.platform.own_keys()
        site_file.write(self._folder / "site.yaml", world, credentials, settings | self.monitoring.own_keys())

    @property
    def kubelet_port(self) -> int:
        return self._supervisor.port("node")

    def write_kubeconfig(self, token: str) -> None:
        port = self.control_plane.port if self.world.api_trouble == ApiTrouble() else self._supervisor.port("proxy")
        self.credentials.write_kubeconfig(self._folder / "kubeconfig", port, token)

    async def until_notebook_pods(self, count: int) -> list[Pod]:
        """For scripts that strike in mid-launch."""
        while True:
            pods = [
                pod for pod in self.kubelets.pods() if OF_A_NOTEBOOK & pod.item["metadata"].get("labels", {}).keys()
            ]
            if len(pods) >= count:
                return pods
            await asyncio.sleep(0.05)

    async def _open_ports(self, hooks: list[admission.Webhook]) -> None:
        serve, port, tls = self._supervisor.serve, self._supervisor.port, self.credentials.server_tls
        await serve(NodeEndpoint(self.kubelets).routes(), port("node"), tls(demand_certificate=True))
        await serve(self.platform.routes_in_pods(), self._supervisor.folder / "jupyter.sock")
        # These two change nothing and run nothing.
        await serve(admission.routes(hooks), port("webhook"), tls(demand_certificate=False))
        await serve(self.platform.published_routes(), port("router"), tls(demand_certificate=False))
        if self.world.api_trouble != ApiTrouble():
            proxy = TroubleProxy(self.world.api_trouble, self.credentials, self.control_plane.port)
            self._supervisor.stack.callback((await proxy.start(port("proxy"))).close)

    def _start_controllers(self) -> None:
        start = self._tasks.create_task
        start(self.kubelets.run())
        start(self._projects.run())
        if self.world.controllers_run:
            start(self.platform.run(self._tasks))
            start(self._kueue.run())
            start(volumes.provision(self.api, self.world, self._tasks))
            start(volumes.reclaim(self.api, self._supervisor.folder, self._tasks))

    async def _install(self, objects: list[Object]) -> None:
        for item in objects:
            await self.api.install(item)

    async def _serves_definitions(self) -> bool:
        kinds = (*preinstalled.KINDS, *self.platform.kinds, *self._kinds)
        return all([await self.api.get(collection(*kind.split())) for kind in kinds])

    async def _nodes_are_schedulable(self) -> bool:
        """Every new node is tainted until the node controller has seen that it is ready."""
        lost = {node.name for node in self.world.nodes if node.lost}
        nodes = [node for node in await self.api.items("/api/v1/nodes") if node["metadata"]["name"] not in lost]
        return not any(taint["key"] == NOT_READY for node in nodes for taint in node["spec"].get("taints", []))

    async def _daemon_sets_are_placed(self) -> bool:
        return all("observedGeneration" in each["status"] for each in await self.api.items("/apis/apps/v1/daemonsets"))

    async def _quotas_are_counted(self) -> bool:
        return all("used" in quota["status"] for quota in await self.api.items("/api/v1/resourcequotas"))
