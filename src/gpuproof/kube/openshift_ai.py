"""What OpenShift AI's operator, or Open Data Hub's, says of its installation. We need not be allowed to read it."""

import re
from contextlib import suppress

from gpuproof.kube import kinds
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import Kind, Object

OPEN_DATA_HUB_NAMESPACE = "opendatahub"


def openshift_ai_release(client: Client) -> tuple[int, int] | None:
    """None if it cannot be read, and for Open Data Hub, whose releases have other numbers."""
    release = _singleton(client, kinds.DATA_SCIENCE_CLUSTERS).get("status", {}).get("release", {})
    numbers = re.match(r"v?(\d+)\.(\d+)", release.get("version", ""))
    return (int(numbers[1]), int(numbers[2])) if numbers and "OpenShift AI" in release.get("name", "") else None


def may_leak_oauth_clients(client: Client) -> bool:
    """Releases 2.20 to 2.24 make an OAuthClient for each notebook, and never delete it."""
    if not client.serves(kinds.OAUTH_CLIENT) or client.serves(kinds.DATA_SCIENCE_CLUSTERS[0]):
        return False
    release = openshift_ai_release(client)
    return client.serves(kinds.DATA_SCIENCE_CLUSTERS[1]) if release is None else (2, 20) <= release < (2, 25)


def find_applications_namespace(client: Client, default: str) -> str:
    """Without the operator's word only the usual two count, since any user can label an ImageStream."""
    if named := _singleton(client, kinds.DSC_INITIALIZATIONS).get("spec", {}).get("applicationsNamespace"):
        return str(named)
    for namespace in (default, OPEN_DATA_HUB_NAMESPACE):
        with suppress(Forbidden):
            if client.items(kinds.IMAGE_STREAM, namespace, metadata_only=True):
                return namespace
    return default


def _singleton(client: Client, versions: tuple[Kind, ...]) -> Object:
    with suppress(Forbidden):
        for kind in filter(client.serves, versions):
            return next(iter(client.items(kind)), {})
    return {}
