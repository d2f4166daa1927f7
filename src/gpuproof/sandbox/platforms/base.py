"""What the simulation asks of a notebook platform's stand-in."""

import asyncio
from abc import ABC, abstractmethod
from typing import ClassVar

from aiohttp import web

from gpuproof.sandbox.api import Api, Object
from gpuproof.sandbox.control_plane.admission import Webhook
from gpuproof.sandbox.control_plane.credentials import Credentials
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.processes import Supervisor
from gpuproof.sandbox.world.images import SYSTEM_IMAGE
from gpuproof.sandbox.world.settings import World


class Platform(ABC):
    """One release of one product that starts notebooks."""

    name = ""  # for --platform; a base that several releases share has none
    controller = ""  # the pod that stands for it, if that is not Kubeflow's notebook controller
    controller_labels: ClassVar[dict[str, str]] = {}
    carries_dra_claims = True  # false where its Notebook CRD has no fields for them

    def __init__(self, api: Api, world: World, kubelets: Kubelets, router_port: int) -> None:
        self._api, self._world, self._kubelets = api, world, kubelets
        self._router_port = router_port

    @property
    @abstractmethod
    def namespace(self) -> str:
        """Where its controllers run."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """Its custom resources, each as "group/version Kind"."""
        return ()

    def objects(self) -> list[Object]:
        """What its installation leaves in the cluster."""
        return []

    def webhooks(self) -> list[Webhook]:
        return []

    async def start_programs(self, supervisor: Supervisor, credentials: Credentials, api_port: int) -> None:  # noqa: B027
        """Start any of its parts that are real."""

    async def is_ready(self) -> bool:
        return True

    def site_keys(self) -> Object:
        """What an administrator would have to write into the site file, as for --set."""
        return {}

    def own_keys(self) -> Object:
        """Site keys that name a credential, and so are not published in the cluster."""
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


def sidecar(name: str, memory: str = "64Mi") -> Object:
    amounts = {"cpu": "100m", "memory": memory}
    return {
        "name": name,
        "image": SYSTEM_IMAGE,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
