"""The address at which notebooks are published, and the logins on the way to them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from gpuproof.sandbox.api import Api, Object
from gpuproof.sandbox.nodes.kubelet import Kubelets
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.platforms.jupyter import BASE, VERSION, imitate, pod_of
from gpuproof.sandbox.world.settings import World

STUDENT = "student"  # whom every notebook admits


@dataclass(frozen=True)
class Logins:
    """Each of the two raises the answer with which it turns a request away."""

    at_the_gateway: Callable[[web.Request], Awaitable[None]] | None = None  # before it looks for the notebook
    at_the_notebook: Callable[[web.Request, Pod], Awaitable[None]] | None = None


class Router:
    """Answers at the notebooks' published address."""

    def __init__(self, kubelets: Kubelets, world: World, logins: Logins) -> None:
        self._kubelets, self._world = kubelets, world
        self._logins = logins if world.routes_check_identity else Logins()

    def routes(self) -> list[web.RouteDef]:
        return [web.get(BASE + "/api{rest:.*}", self._answer)]

    async def _answer(self, request: web.Request) -> web.Response:
        pod, logins = pod_of(self._kubelets, request), self._logins
        if logins.at_the_gateway:
            await logins.at_the_gateway(request)
            if pod is None:  # behind a gateway, the dashboard takes every path that no notebook has
                return web.Response(text="<!DOCTYPE html><title>Dashboard</title>", content_type="text/html")
        if pod is None or not self._world.routes_answer or {c.ready for c in pod.containers.values()} != {True}:
            raise web.HTTPServiceUnavailable(text="Application is not available")
        if logins.at_the_notebook:
            await logins.at_the_notebook(request, pod)
        imitate(pod.containers[request.match_info["name"]], request)
        return web.json_response([] if request.match_info["rest"] else VERSION)


async def logged_in(api: Api, request: web.Request, *, takes_service_accounts: bool = True) -> Object:
    """The user of the request's token. Anyone else is sent to the login page."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme == "Bearer" and token:
        review = await api.review("authentication.k8s.io/v1", "TokenReview", {"token": token})
        user: Object = review.get("user", {})
        is_service_account = user.get("username", "").startswith("system:serviceaccount:")
        if review.get("authenticated") and (takes_service_accounts or not is_service_account):
            return user
    raise web.HTTPFound("/oauth/start")
