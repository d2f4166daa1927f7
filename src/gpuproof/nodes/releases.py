"""Which releases of the platform and its operators a cluster runs. They describe a run, and decide no verdict."""

from collections.abc import Iterator
from contextlib import suppress

from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import Object, labels_of
from gpuproof.nodes.operator import find_policy

Release = tuple[str, str]


def find_releases(client: Client) -> dict[str, str]:
    """Without those that the cluster lacks, or does not let us read."""
    impatient, found = client.variant(patience=3), dict[str, str]()
    for look in (_openshift, _notebook_platform, _gpu_operator):
        with suppress(KubeError):
            found |= {name: version for name, version in look(impatient) if version}
    return found


def _openshift(client: Client) -> Iterator[Release]:
    for each in client.items(kinds.CLUSTER_VERSION):
        if history := each.get("status", {}).get("history"):
            newest = history[0]
            unfinished = "" if newest.get("state") == "Completed" else " (partly installed)"
            yield "OpenShift", newest.get("version") and newest["version"] + unfinished


def _notebook_platform(client: Client) -> Iterator[Release]:
    if kind := next(filter(client.serves, kinds.DATA_SCIENCE_CLUSTERS), None):
        for each in client.items(kind):
            release = each.get("status", {}).get("release", {})
            yield release.get("name") or "OpenShift AI", release.get("version", "")


def _gpu_operator(client: Client) -> Iterator[Release]:
    if namespace := (find_policy(client) or {}).get("status", {}).get("namespace"):
        pods = client.items(kinds.POD, namespace, labels="app=gpu-operator")
        yield "GPU Operator", ", ".join(sorted(set(filter(None, map(_installed_version, pods)))))


def _installed_version(pod: Object) -> str:
    """OLM names an operator's bundle in its environment, and the Helm chart labels its pod."""
    environment = {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0].get("env", [])}
    version = environment.get("OPERATOR_CONDITION_NAME", "").partition(".")[2]
    return str(version or labels_of(pod).get("app.kubernetes.io/version", "")).removeprefix("v")
