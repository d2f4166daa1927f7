"""The objects that each platform's controllers make for one notebook, since a quota can count any of them."""

import re
from contextlib import suppress

from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.quotas import Amounts, object_counts
from gpuproof.site import Site

POLICIES = "networkpolicies.networking.k8s.io"
KUBEFLOW = {"statefulsets.apps": 1, "controllerrevisions.apps": 1, "services": 1}
WITH_A_PROXY = KUBEFLOW | {"services": 2, "serviceaccounts": 1, POLICIES: 2}
BY_PLATFORM = {
    "kubeflow": KUBEFLOW,
    "openshift-ai-2": WITH_A_PROXY | {"secrets": 3, "routes.route.openshift.io": 1},
    "openshift-ai-3": WITH_A_PROXY | {"secrets": 1, "configmaps": 1},
}
FIRST_WITH_OAUTH_CLIENT = (2, 20)


def made_for_each_notebook(client: Client, site: Site, platform: str) -> Amounts:
    """Where the release or the registry cannot be read, as on a current one with the registry on."""
    counts = dict(BY_PLATFORM.get(platform, {}))
    if "serviceaccounts" in counts:
        counts["secrets"] += _makes_pull_secrets(client, site)
    if platform == "openshift-ai-2":
        counts["secrets"] -= _release(client) < FIRST_WITH_OAUTH_CLIENT
    return object_counts(counts)


def _makes_pull_secrets(client: Client, site: Site) -> bool:
    """Each ServiceAccount gets one while OpenShift's internal registry is on, which the ImageStreams show."""
    with suppress(Forbidden):
        streams = client.items(kinds.IMAGE_STREAM, site.notebooks.applications_namespace)
        return any(stream.get("status", {}).get("dockerImageRepository") for stream in streams)
    return True


def _release(client: Client) -> tuple[int, int]:
    with suppress(Forbidden):
        for each in client.items(kinds.DATA_SCIENCE_CLUSTERS[-1]):
            if found := re.match(r"v?(\d+)\.(\d+)", each.get("status", {}).get("release", {}).get("version", "")):
                return int(found[1]), int(found[2])
    return FIRST_WITH_OAUTH_CLIENT
