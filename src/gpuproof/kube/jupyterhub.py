"""What JupyterHub leaves in a cluster. It puts no label of ours on a pod, so the user's name says whose the pod is."""

import hashlib
import re
from contextlib import suppress

from gpuproof.kube.client import Client
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import POD, Object, annotations_of, labels_of
from gpuproof.kube.run import RUN_LABEL

USER = "hub.jupyter.org/username"  # the annotation is exact, and the label is escaped
SERVERS = "component=singleuser-server"
HUB_PODS = "app=jupyterhub,component=hub"
HUB_ITSELF = "app=jupyterhub,component in (hub,proxy,user-scheduler)"
MADE_TO_BE_PREEMPTED = ("user-placeholder", "continuous-image-puller", "hook-image-puller")
OUR_USER = re.compile(r"(?P<launch>gp-(?P<run>[a-z0-9]{8})-[a-z0-9]{4})-(?P<number>\d+)-[0-9a-f]{6}")


def user_name(launch: str, number: int | str) -> str:
    """It ends in a checksum, so that a name which someone else chose is never taken for ours."""
    stem = f"{launch}-{number}"
    return f"{stem}-{hashlib.sha256(f'gpuproof {stem}'.encode()).hexdigest()[:6]}"


def run_of_user(name: str) -> str | None:
    parts = OUR_USER.fullmatch(name)
    return parts["run"] if parts and name == user_name(parts["launch"], parts["number"]) else None


def user_of(item: Object) -> str:
    """Of a pod or a claim. Empty if no hub made it."""
    return annotations_of(item).get(USER, "")


def run_of(item: Object) -> str | None:
    """The run that made an object, or that had a hub make it."""
    return labels_of(item).get(RUN_LABEL) or run_of_user(user_of(item))


def namespaces_of_hubs(client: Client) -> list[str]:
    with suppress(Forbidden):
        pods = client.items(POD, labels=HUB_PODS, metadata_only=True)
        return sorted({pod["metadata"]["namespace"] for pod in pods})
    return []


def is_placeholder(pod: Object) -> bool:
    """The Helm chart gives these a priority below zero, so that any other pod takes their room."""
    labels = labels_of(pod)
    is_the_charts = labels.get("app") == "jupyterhub" and labels.get("component") in MADE_TO_BE_PREEMPTED
    return is_the_charts and pod["spec"].get("priority", 0) < 0
