"""The cluster's unfinished pods, each with what the fleet asks about it. A run works that out once for each change."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from gpuproof.fleet.autoscaling import is_daemon
from gpuproof.fleet.devices import gpus_requested
from gpuproof.kube.client import Client
from gpuproof.kube.jupyterhub import is_placeholder, run_of
from gpuproof.kube.kinds import POD, Object
from gpuproof.kube.run import RUN_LABEL, Run
from gpuproof.kube.shapes import PodForScheduling
from gpuproof.kube.view import View
from gpuproof.kube.watch import Selection

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Occupant(NamedTuple):
    """A pod that is on a node, or waits for one."""

    pod: Object  # only the fields of `PodForScheduling`
    run_id: str | None
    node: str | None
    priority: int
    gpus: Counter[str]
    is_daemon: bool
    is_placeholder: bool


def occupant(pod: Object) -> Occupant:
    spec = pod["spec"]
    node, priority = spec.get("nodeName"), spec.get("priority", 0)
    return Occupant(pod, run_of(pod), node, priority, gpus_requested(spec), is_daemon(pod), is_placeholder(pod))


def list_occupants(client: Client, labels: str = "") -> list[Occupant]:
    return list(map(occupant, client.items(POD, labels=labels, fields=UNFINISHED, shape=PodForScheduling)))


def watched_occupants(run: Run) -> list[Occupant]:
    """The pods of runs are listed anew, since we may have only just made or deleted some."""
    return list_occupants(run.client, RUN_LABEL) + _view_of(run).items()


@cache
def _view_of(run: Run) -> View[Occupant]:
    return View(Selection(run.client, POD, None, f"!{RUN_LABEL}", UNFINISHED, PodForScheduling), occupant)
