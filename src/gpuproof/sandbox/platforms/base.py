"""What the simulation asks of a notebook platform's stand-in."""

import asyncio
from abc import ABC, abstractmethod

from aiohttp import web

from gpuproof.sandbox.api import Api, Object
from gpuproof.sandbox.control_plane.admission import Webhook
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.world.settings import World


class Platform(ABC):
    """One release of one product that starts notebooks."""

    name = ""  # for --platform; a base that several releases share has none
    namespace: str  # where its controllers run
    kinds: tuple[str, ...] = ()  # its custom resources, each as "group/version Kind"

    def __init__(self, api: Api, world: World, kubelets: Kubelets, router_port: int, student_token: str) -> None:
        self._api, self._world, self._kubelets = api, world, kubelets
        self._router_port, self._student_token = router_port, student_token

    def objects(self) -> list[Object]:
        """What its installation leaves in the cluster."""
        return []

    def webhooks(self) -> list[Webhook]:
        return []

    def site_keys(self) -> Object:
        """What an administrator would have to write into the site file, as for --set."""
        return {}

    @abstractmethod
    def routes_in_pods(self) -> list[web.RouteDef]:
        """What a notebook's server answers on its own port."""

    @abstractmethod
    def published_routes(self) -> list[web.RouteDef]:
        """What the router answers at the published address."""

    @abstractmethod
    async def run(self, tasks: asyncio.TaskGroup) -> None:
        """Do the work of its controllers, until cancelled."""
