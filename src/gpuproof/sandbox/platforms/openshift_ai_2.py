"""OpenShift AI 2.x: a Route, an OAuth proxy and an OAuthClient for each notebook."""

from aiohttp import web

from gpuproof.sandbox.api import Object, manifest
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.platforms.kubeflow import owned
from gpuproof.sandbox.platforms.openshift_ai import PROFILE, OpenShiftAI
from gpuproof.sandbox.platforms.router import Logins
from gpuproof.sandbox.world.node import GPU


class OpenShiftAI2(OpenShiftAI):
    """The last 2.x releases."""

    name, version, operator_version = "openshift-ai-2", "2.25.0", "v1"
    stream_tags: tuple[str, ...] = ("2025.1", "2025.2")
    own_kinds = ("dashboard.opendatahub.io/v1 AcceleratorProfile",)
    auth_annotation = "notebooks.opendatahub.io/inject-oauth"
    sidecar = "oauth-proxy"
    proxy_service, proxy_policy = "-tls", "-oauth-np"
    proxy_secrets = ("-tls", "-oauth-config", "-oauth-client")
    finalizers: tuple[str, ...] = ("notebook-oauth-client-finalizer.opendatahub.io",)

    def objects(self) -> list[Object]:
        spec = {"identifier": GPU, "enabled": True, "tolerations": self._tolerations()}
        profile = manifest("dashboard.opendatahub.io/v1", "AcceleratorProfile", PROFILE, self.namespace, spec=spec)
        return [*super().objects(), profile]

    def own_keys(self) -> Object:
        return {"notebooks.student_token_file": None}

    def _logins(self) -> Logins:
        async def wants_a_browser(request: web.Request, pod: Pod) -> None:
            if self.sidecar in pod.containers:
                raise web.HTTPFound("/oauth/start")

        return Logins(at_the_notebook=wants_a_browser)

    def _in_the_namespace(self, notebook: Object) -> list[Object]:
        spec = {"host": f"127.0.0.1:{self._router_port}", "tls": {"termination": "reencrypt"}}
        labels = {"notebook-name": notebook["metadata"]["name"]}
        route = owned(notebook, "route.openshift.io/v1", "Route", labels, spec=spec)
        return [*super()._in_the_namespace(notebook), route]

    def _outside_the_namespace(self, name: str, namespace: str) -> list[Object]:
        metadata = {"labels": {"notebook-owner": name}}
        client = f"{name}-{namespace}-oauth-client"
        return [manifest("oauth.openshift.io/v1", "OAuthClient", client, metadata=metadata, grantMethod="auto")]


class OpenShiftAI222(OpenShiftAI2):
    """It has no finalizer, so it never deletes an OAuthClient."""

    name, version = "openshift-ai-2.22", "2.22.3"
    stream_tags = ("2024.2", "2025.1")
    finalizers = ()
    carries_dra_claims = False


class OpenShiftAI225(OpenShiftAI2):
    """The first release that deletes its OAuthClients."""

    name, version = "openshift-ai-2.25", "2.25.1"
