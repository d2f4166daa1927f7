"""What Istio adds to Kubeflow: a route for each notebook, and a sidecar and a policy in each Profile's namespace."""

from gpuproof.sandbox.api import Object, manifest
from gpuproof.sandbox.control_plane.admission import Webhook
from gpuproof.sandbox.platforms.base import sidecar
from gpuproof.sandbox.world.settings import NAMESPACE

NETWORKING, SECURITY = "networking.istio.io/v1beta1", "security.istio.io/v1beta1"
KINDS = (f"{NETWORKING} VirtualService", f"{SECURITY} AuthorizationPolicy")
PROFILE_NAMESPACE = NAMESPACE  # no other namespace has a Profile


def owner_policy() -> Object:
    owner = {"when": [{"key": "request.headers[kubeflow-userid]", "values": ["student"]}]}
    return manifest(
        SECURITY, "AuthorizationPolicy", "ns-owner-access-istio", PROFILE_NAMESPACE, spec={"rules": [owner]}
    )


def route_spec(name: str, namespace: str) -> Object:
    rule = {
        "match": [{"uri": {"prefix": f"/notebook/{namespace}/{name}/"}}],
        "route": [{"destination": {"host": f"{name}.{namespace}.svc.cluster.local", "port": {"number": 80}}}],
    }
    return {"hosts": ["*"], "gateways": ["kubeflow/kubeflow-gateway"], "http": [rule]}


async def _inject(pod: Object) -> None:
    if pod["metadata"].get("namespace") == PROFILE_NAMESPACE:
        pod["spec"]["containers"].append(sidecar("istio-proxy", memory="128Mi"))


INJECTOR = Webhook("sidecar-injector.istio.io", "", "pods", _inject)
