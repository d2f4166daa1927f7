"""Makes sure that pods get the variables and the existing volumes that were asked for."""

import posixpath
from collections.abc import Iterable, Iterator

from gpuproof.core.outcome import NotVerified, some
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import VOLUME_CLAIM, Object
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.site.launching import PodContents, Volume


def require_volumes(client: Client, site: Site, volumes: list[Volume], namespaces: set[str]) -> list[Object]:
    """Return the claims. We never make one, so a claim that is not there leaves the launch untried."""
    if volumes and site.notebooks.namespace_per_student:
        raise NotVerified(f"the new namespaces of notebooks.namespace_per_student cannot mount {volumes[0].claim}")
    claims = []
    for namespace in sorted(namespaces):
        for name in dict.fromkeys(volume.claim for volume in volumes):
            if not (claim := client.get(VOLUME_CLAIM, namespace, name)):
                raise NotVerified(f"the namespace {namespace} has no PersistentVolumeClaim {name}")
            claims.append(claim)
    return claims


def require_contents(members: Iterable[Member]) -> None:
    """A hub makes its pods from its own profile, and a webhook may change any pod."""
    lacking = {
        each: None
        for member in members
        if member.pod and member.contents
        for each in _lacking(member.pod["spec"], main_container(member), member.contents)
    }
    if lacking:
        raise NotVerified(f"the platform made the notebooks without {some(lacking)}; on a hub, the profile must add it")


def main_container(member: Member) -> Object:
    containers: list[Object] = (member.pod or {})["spec"]["containers"]
    return next((each for each in containers if each["name"] == member.container), containers[0])


def _lacking(spec: Object, container: Object, contents: PodContents) -> Iterator[str]:
    """It names no variable's value, which may be a credential."""
    variables = {each["name"]: each.get("value", "") for each in container.get("env") or []}
    yield from (f"the given value of {name}" for name, value in contents.env.items() if variables.get(name) != value)
    sources = {each["name"]: each.get("persistentVolumeClaim") or {} for each in spec.get("volumes") or []}
    mounted = {
        (
            source.get("claimName"),
            posixpath.normpath(at["mountPath"]),
            bool(at.get("readOnly") or source.get("readOnly")),
        )
        for at in container.get("volumeMounts") or []
        if (source := sources.get(at["name"]))
    }
    for volume in contents.volumes:
        if (volume.claim, posixpath.normpath(volume.path), volume.read_only) not in mounted:
            yield f"{volume.claim} mounted {'read-only' if volume.read_only else 'writable'} at {volume.path}"
