"""OpenShift AI 3.x: one Gateway that asks for a login, an HTTPRoute for each notebook, and hardware profiles."""

from collections import defaultdict
from functools import cached_property

from aiohttp import web

from gpuproof.sandbox.api import Object, collection, manifest, path_of
from gpuproof.sandbox.control_plane.admission import Denied, Webhook
from gpuproof.sandbox.nodes.pods import Pod
from gpuproof.sandbox.platforms.kubeflow import owned
from gpuproof.sandbox.platforms.openshift_ai import PROFILE, OpenShiftAI
from gpuproof.sandbox.platforms.router import STUDENT, Logins, logged_in
from gpuproof.sandbox.world.images import STREAM_TAGS
from gpuproof.sandbox.world.node import GPU

GATEWAY = {"name": "data-science-gateway", "namespace": "openshift-ingress"}
GATEWAY_API = "gateway.networking.k8s.io"
PROFILE_API = "infrastructure.opendatahub.io/v1"


class OpenShiftAI3(OpenShiftAI):
    """From 3.4 on."""

    name, version, operator_version = "openshift-ai-3", "3.4.0", "v2"
    stream_tags: tuple[str, ...] = STREAM_TAGS
    own_kinds = (
        f"{PROFILE_API} HardwareProfile",
        f"{GATEWAY_API}/v1 Gateway",
        f"{GATEWAY_API}/v1 HTTPRoute",
        f"{GATEWAY_API}/v1beta1 ReferenceGrant",
    )
    auth_annotation = "notebooks.opendatahub.io/inject-auth"
    sidecar = "kube-rbac-proxy"
    proxy_service, proxy_policy = "-kube-rbac-proxy", "-kube-rbac-proxy-np"
    proxy_secrets = ("-kube-rbac-proxy-tls",)
    finalizers = tuple(
        f"notebook.opendatahub.io/{part}-cleanup" for part in ("httproute", "referencegrant", "kube-rbac-proxy")
    )
    shared_config_maps = (*OpenShiftAI.shared_config_maps, "pipeline-runtime-images")
    labels_stateful_sets = True
    gateway_takes_service_accounts = True

    def objects(self) -> list[Object]:
        identifiers = [
            {"identifier": "cpu", "resourceType": "CPU", "defaultCount": 2, "minCount": 1},
            {"identifier": "memory", "resourceType": "Memory", "defaultCount": "8Gi", "minCount": "1Gi"},
            {"identifier": GPU, "resourceType": "Accelerator", "defaultCount": 1, "minCount": 1, "maxCount": 4},
        ]
        spec = {
            "identifiers": identifiers,
            "scheduling": {"type": "Node", "node": {"tolerations": self._tolerations()}},
        }
        # From 3.2 the listener has no hostname, and a Route of the same name leads to it.
        listeners = [{"name": "https", "port": 443, "protocol": "HTTPS"}]
        route = {"host": f"127.0.0.1:{self._router_port}", "tls": {"termination": "reencrypt"}}
        return [
            *super().objects(),
            manifest(PROFILE_API, "HardwareProfile", PROFILE, self.namespace, spec=spec),
            manifest("v1", "Namespace", GATEWAY["namespace"]),
            manifest(f"{GATEWAY_API}/v1", "Gateway", *GATEWAY.values(), spec={"listeners": listeners}),
            manifest("route.openshift.io/v1", "Route", *GATEWAY.values(), spec=route),
        ]

    def webhooks(self) -> list[Webhook]:
        injector = Webhook("hardwareprofile-notebook-injector.opendatahub.io", "kubeflow.org", "notebooks", self._apply)
        return super().webhooks() + [injector] * self._world.applies_hardware_profiles

    async def _apply(self, notebook: Object) -> None:
        """It adds what the Notebook lacks, and checks no bound."""
        metadata, pod = notebook["metadata"], notebook["spec"]["template"]["spec"]
        annotations = metadata.get("annotations", {})
        if not (name := annotations.get("opendatahub.io/hardware-profile-name")):
            return
        namespace = annotations.get("opendatahub.io/hardware-profile-namespace", metadata["namespace"])
        if not (profile := await self._api.get(f"{collection(PROFILE_API, 'HardwareProfile', namespace)}/{name}")):
            raise Denied(f"hardware profile '{name}' not found in namespace '{namespace}'")
        resources = pod["containers"][0].setdefault("resources", {})
        for each in profile["spec"].get("identifiers", []):
            amount = resources.setdefault("requests", {}).setdefault(each["identifier"], str(each["defaultCount"]))
            resources.setdefault("limits", {}).setdefault(each["identifier"], amount)
        scheduling = profile["spec"].get("scheduling", {})
        if queue := scheduling.get("kueue", {}).get("localQueueName"):
            metadata.setdefault("labels", {})["kueue.x-k8s.io/queue-name"] = queue
        elif node := scheduling.get("node"):
            theirs = node.get("tolerations", [])
            pod["tolerations"] = theirs + [each for each in pod.get("tolerations", []) if each not in theirs]
            pod["nodeSelector"] = pod.get("nodeSelector", {}) | node.get("nodeSelector", {})

    def _logins(self) -> Logins:
        async def at_the_gateway(request: web.Request) -> None:
            takes_them = self.gateway_takes_service_accounts
            request["user"] = await logged_in(self._api, request, takes_service_accounts=takes_them)

        async def may_get_the_notebook(request: web.Request, pod: Pod) -> None:
            user, wanted = request["user"], {"verb": "get", "group": "kubeflow.org", "resource": "notebooks"}
            if self.sidecar in pod.containers and user["username"] != STUDENT:
                wanted |= {key: request.match_info[key] for key in ("namespace", "name")}
                spec = {"user": user["username"], "groups": user["groups"], "resourceAttributes": wanted}
                if not (await self._api.review("authorization.k8s.io/v1", "SubjectAccessReview", spec))["allowed"]:
                    raise web.HTTPForbidden(text=f"Forbidden (user={user['username']}, verb=get, resource=notebooks)")

        return Logins(at_the_gateway, may_get_the_notebook)

    @cached_property
    def _published(self) -> defaultdict[str, set[str]]:
        """By namespace, the notebooks that share its ReferenceGrant."""
        return defaultdict(set)

    async def _publish(self, notebook: Object) -> bool:
        name, namespace = notebook["metadata"]["name"], notebook["metadata"]["namespace"]
        self._published[namespace].add(name)
        if len(self._published[namespace]) == 1:
            await self._api.create(self._grant(namespace))
        return await super()._publish(notebook)

    async def _withdraw(self, name: str, namespace: str) -> None:
        await super()._withdraw(name, namespace)
        self._published[namespace].discard(name)
        if not self._published[namespace]:
            await self._api.delete(path_of(self._grant(namespace)))

    def _grant(self, namespace: str) -> Object:
        source = {"group": GATEWAY_API, "kind": "HTTPRoute", "namespace": self.namespace}
        spec = {"from": [source], "to": [{"group": "", "kind": "Service"}]}
        return manifest(f"{GATEWAY_API}/v1beta1", "ReferenceGrant", "notebook-httproute-access", namespace, spec=spec)

    def _in_the_namespace(self, notebook: Object) -> list[Object]:
        config = owned(notebook, "v1", "ConfigMap", suffix="-kube-rbac-proxy-config")
        return [*super()._in_the_namespace(notebook), config]

    def _outside_the_namespace(self, name: str, namespace: str) -> list[Object]:
        match = {"path": {"type": "PathPrefix", "value": f"/notebook/{namespace}/{name}"}}
        route = manifest(
            f"{GATEWAY_API}/v1",
            "HTTPRoute",
            f"nb-{namespace}-{name}",
            self.namespace,
            metadata={"labels": {"notebook-name": name, "notebook-namespace": namespace}},
            spec={"parentRefs": [GATEWAY], "rules": [{"matches": [match]}]},
        )
        binding = manifest(
            "rbac.authorization.k8s.io/v1",
            "ClusterRoleBinding",
            f"{name}-rbac-{namespace}-auth-delegator",
            roleRef={"kind": "ClusterRole", "name": "system:auth-delegator"},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        )
        return [route, binding]


class OpenShiftAI33(OpenShiftAI3):
    """Its gateway takes only a user's token."""

    name, version = "openshift-ai-3.3", "3.3.1"
    stream_tags = ("2025.1", "2025.2")
    gateway_takes_service_accounts = False
