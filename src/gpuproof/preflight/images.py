"""Where the images come from, for `init` and `doctor`."""

from collections.abc import Iterator
from contextlib import suppress

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified
from gpuproof.fleet.devices import Fleet
from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import SECRET, Object, name_of
from gpuproof.notebooks.platforms import find_platform
from gpuproof.notebooks.platforms.openshift_ai import OpenShiftAi
from gpuproof.preflight.lines import Line
from gpuproof.site import Site

DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


def draft_pods(client: Client, site: Site) -> Object:
    """OpenShift AI's PyTorch image serves plain pods too, which spares each node a large pull from Docker Hub."""
    with suppress(CheckFailed, NotApplicable, NotVerified, Forbidden):  # doctor says what is wrong with the platform
        if isinstance(platform := find_platform(client, site), OpenShiftAi):
            return {"pods": {"image": platform.images[0]}}
    return {}


def pulls_of(image: str, fleet: Fleet, site: Site) -> Line:
    nodes = {pool.node for pool in fleet.pools}
    cached = sum(fleet.has_image(node, image) for node in nodes)
    text = f"{image} is on {cached} of {len(nodes)} GPU nodes; the rest must pull it"
    if cached < len(nodes) and _is_on_docker_hub(image) and not site.pull_secrets:
        text += "\n  Docker Hub limits anonymous pulls; unless the nodes have a login or a mirror, set pull_secrets"
    return Line("ok", text)


def look_for_pull_secrets(client: Client, site: Site) -> Iterator[Line]:
    """Only their metadata is asked for. A run needs no access to Secrets, so we often may not look."""
    if not site.pull_secrets:
        return
    if site.notebooks.namespace_per_student:
        yield Line("ok", "pull_secrets are not copied to the students' namespaces; notebooks pull without them")
    for namespace in dict.fromkeys([site.namespace, *site.notebooks.namespaces]):
        try:
            present = set(map(name_of, client.items(SECRET, namespace, metadata_only=True)))
        except Forbidden:
            yield Line("ok", f"we may not list Secrets, so check yourself that {namespace} has the pull_secrets")
            continue
        for name in site.pull_secrets:
            if name in present:
                yield Line("ok", f"{namespace} has the pull secret {name}")
            else:
                yield Line("missing", f"{namespace} has no Secret {name}; create it, or correct pull_secrets")


def _is_on_docker_hub(image: str) -> bool:
    """A name's first part is a registry only if it looks like a host."""
    first, slash, _ = image.partition("/")
    return first in DOCKER_HUB or not (slash and ("." in first or ":" in first or first == "localhost"))
