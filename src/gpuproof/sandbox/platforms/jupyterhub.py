"""JupyterHub. The hub, KubeSpawner and the proxy are real; only the servers in the pods are simulated."""

import asyncio
from typing import ClassVar

from aiohttp import web

from gpuproof.sandbox.api import Object, manifest, path_of
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.nodes.containers import Container
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.platforms.base import Platform
from gpuproof.sandbox.platforms.hub_programs import HubPrograms
from gpuproof.sandbox.platforms.jupyter import Jupyter
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.hub import HUB_NAMESPACE
from gpuproof.sandbox.world.node import GPU, PRODUCT
from gpuproof.sandbox.world.settings import World

IMAGE = "kubeflownotebookswg/jupyter-pytorch-cuda:v1"
HUB_POD = "hub-6c9d8f7b54-w7q2n"
CLASS_PROFILE = "gpu"


class SingleUserServers(Jupyter):
    """`jupyterhub-singleuser` in every pod. It has the hub judge each token but its own."""

    base = "/user/{name}"

    def __init__(self, kubelets: Kubelets, world: World, hub: HubPrograms) -> None:
        super().__init__(kubelets, world)
        self._hub = hub

    def routes_for_the_hub(self) -> list[web.RouteDef]:
        """For a port that every local user can reach, so these change nothing and run nothing."""
        return [
            web.get(self.base + "/api", self._from_outside),
            web.get(self.base + "/api/kernels", self._from_outside),
        ]

    async def _from_outside(self, request: web.Request) -> web.Response:
        """The hub takes any status below 500 for a server that is up, and waits on for one that refuses to connect."""
        pod, is_proxied = self._pod_of(request), "X-Forwarded-For" in request.headers
        is_cut_off = not pod or pod.node.lost or pod.node.name in self._world.hub.cannot_reach
        is_running = pod and any(container.is_running for container in pod.containers.values())
        if is_cut_off or not is_running or (is_proxied and not self._world.routes_answer):
            raise web.HTTPServiceUnavailable(text="Your server appears to be down")
        return await (self._list_kernels if request.path.endswith("/kernels") else self._version)(request)

    def _pod_of(self, request: web.Request) -> Pod | None:
        return self._kubelets.find(HUB_NAMESPACE, f"jupyter-{request.match_info['name']}")

    async def _logged_in(self, request: web.Request) -> Container:
        container, authorization = self._server(request), request.headers.get("Authorization", "")
        is_its_own = authorization == f"token {container.environment['JUPYTERHUB_API_TOKEN']}"
        if is_its_own or not self._world.routes_check_identity:
            return container
        owner = await self._hub.ask("GET", "/user", authorization) if authorization else None
        if not {"access:servers", f"access:servers!user={request.match_info['name']}"} & {
            *(owner or {}).get("scopes", [])
        }:
            raise web.HTTPForbidden
        return container


class JupyterHub(Platform):
    """Zero to JupyterHub, with a profile for the class and one without a GPU."""

    name = "jupyterhub"
    namespace = HUB_NAMESPACE
    controller = HUB_POD
    controller_labels: ClassVar[dict[str, str]] = {"app": "jupyterhub", "component": "hub"}

    async def start_programs(self, supervisor: Supervisor, credentials: Credentials, api_port: int) -> None:
        self.hub = HubPrograms(supervisor, self._world.hub)
        self._servers = SingleUserServers(self._kubelets, self._world, self.hub)
        await supervisor.serve(self._servers.routes_for_the_hub(), supervisor.port("hub-servers"))
        profiles = {"cpu": {}, CLASS_PROFILE: self._for_the_class()} | self._world.hub.profiles
        tolerations = self._world.site.get("tolerations", [{"key": PRODUCT, "operator": "Exists"}])
        listed = [{"display_name": slug, "slug": slug, "kubespawner_override": each} for slug, each in profiles.items()]
        await self.hub.start(
            credentials, api_port, {"image": IMAGE, "tolerations": tolerations, "profile_list": listed}
        )

    async def is_ready(self) -> bool:
        if is_ready := await self.hub.is_ready():  # as a cloud's load balancer would
            balancer = {"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}}
            await self._api.patch(f"{path_of(self._public_service())}/status", balancer)
        return is_ready

    def objects(self) -> list[Object]:
        return [self._public_service()]

    def site_keys(self) -> Object:
        return {"notebooks.hub.profile": CLASS_PROFILE}

    def own_keys(self) -> Object:
        hub = {"url": self.hub.url, "token_file": str(self.hub.token_file), "namespace": HUB_NAMESPACE}
        keys = {f"notebooks.hub.{key}": value for key, value in hub.items()}
        return keys | {"notebooks.platform": self.name, "notebooks.student_token_file": None}

    def routes_in_pods(self) -> list[web.RouteDef]:
        return self._servers.routes()

    def published_routes(self) -> list[web.RouteDef]:
        return []

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        if self._world.holds_one_finalizer:
            async for claim, _ in self._api.follow("v1", "PersistentVolumeClaim"):
                if claim["metadata"].get("labels", {}).get("component") == "singleuser-storage":
                    held = {"metadata": {"finalizers": ["backup.example.edu/snapshot"]}}
                    await self._api.patch(path_of(claim), held, "strategic-merge")
                    return

    async def cull(self, count: int) -> None:
        """Stop servers as jupyterhub-idle-culler does, which leaves pending ones alone."""
        while len(ready := list(await self.hub.ask("GET", "/users?state=ready") or [])) < count:
            await asyncio.sleep(0.2)
        await asyncio.gather(*(self.hub.ask("DELETE", f"/users/{user['name']}/server") for user in ready[:count]))

    def _for_the_class(self) -> Object:
        world = self._world
        if world.is_copy:
            return {"extra_resource_limits": {world.site["scale.claim"].get("resource", GPU): "1"}}
        selector = {PRODUCT: world.class_nodes[0].product_label()}
        return {"extra_resource_limits": {GPU: "1"}, "node_selector": selector}

    def _public_service(self) -> Object:
        port = {"name": "https", "port": int(self.hub.url.rpartition(":")[2])}
        spec = {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": False, "ports": [port]}
        labels = {"labels": {"app": "jupyterhub", "component": "proxy-public"}}
        return manifest("v1", "Service", "proxy-public", HUB_NAMESPACE, metadata=labels, spec=spec)
