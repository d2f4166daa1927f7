"""Work on more nodes, or dearer ones, than it needs."""

import math
from collections.abc import Iterator

from gpuproof.audit.data import AuditData, Finding, by, by_job, coverage_of, detection, side_by_side
from gpuproof.audit.usage import CPU, INFO, PHASE, REQUESTS, PodUse
from gpuproof.monitoring.suggested_rules import IDLE_BELOW
from gpuproof.site.audit import Fragmentation, SpecialNodes, UnusedNode
from gpuproof.site.values import parse_quantity

SPREAD_ON_PURPOSE = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
WORKING_CORES = 0.5


@detection("Check that the program really runs across nodes.", PHASE, REQUESTS, INFO, CPU)
def unused_node(data: AuditData, settings: UnusedNode) -> Iterator[Finding]:
    """Multi-node jobs with an unused node."""
    for job, pods in _spread_jobs(data):
        # A launcher asks for less than the workers do, and rightly does little.
        workers = [pod for pod in pods if pod.cores >= max(each.cores for each in pods)]
        if len(data.measured("cpu", workers)) < len(workers) or all(
            pod.used["mean_cores"] < WORKING_CORES for pod in workers
        ):
            continue
        unused = {
            node: max(pod.hours for pod in there)
            for node, there in by(lambda pod: pod.node, workers).items()
            if all(
                pod.used["mean_cores"] <= settings.most_cores and pod.used.get("activity", 0) < IDLE_BELOW
                for pod in there
            )
        }
        if unused:
            evidence = f"nothing ran on {', '.join(sorted(unused))}, of its {len({pod.node for pod in workers})} nodes"
            yield Finding(pods[0].user, job, evidence, sum(unused.values()), "node-hours", coverage_of(workers, "cpu"))


@detection("Use fewer, larger pods, or pod affinity: the scheduler spreads pods by default.", PHASE, REQUESTS, INFO)
def fragmentation(data: AuditData, settings: Fragmentation) -> Iterator[Finding]:
    """CPU and GPU fragmentation."""
    for job, pods in _spread_jobs(data):
        nodes = {pod.node for pod in pods}
        if not nodes <= data.fleet.nodes.keys():
            data.cannot_tell[job] = "it ran on a node that is gone"
            continue
        needed = math.ceil(round(sum(1 / _fitting(pod, data) for pod in pods), 6))
        if needed < len(nodes):
            devices, cores = sum(pod.devices for pod in pods), sum(pod.cores for pod in pods)
            size = f"{devices:g} GPUs" if devices else f"{cores:g} cores"
            hours = (len(nodes) - needed) * min(pod.hours for pod in pods)
            yield Finding(pods[0].user, job, f"{size} on {len(nodes)} nodes would fit on {needed}", hours, "node-hours")


@detection("Run it on an ordinary node.", PHASE, REQUESTS, INFO)
def special_nodes(data: AuditData, settings: SpecialNodes) -> Iterator[Finding]:
    """Special nodes used without need."""
    with_gpus = {pool.node: pool.kind.is_dra for pool in data.fleet.pools}
    big = float(parse_quantity(settings.big_memory)) / 2**30

    def excuse(pod: PodUse) -> str | None:
        if pod.node in settings.big_memory_nodes and pod.gibibytes < big and not pod.devices:
            return f"{pod.gibibytes:.4g} GiB on the big-memory node {pod.node}"
        if pod.node not in with_gpus or pod.devices:
            return None
        if with_gpus[pod.node]:
            data.cannot_tell[pod.job] = "it ran on a DRA node, where a claim is no request"
            return None
        return f"no GPU, on the GPU node {pod.node}"

    has_gpus = {pod.job for pod in data.pods if pod.devices}
    candidates = (pod for pod in data.pods if pod.owner[0] not in ("DaemonSet", "Node") and pod.job not in has_gpus)
    for job, pods in by_job(pod for pod in candidates if excuse(pod)).items():
        yield Finding(pods[0].user, job, str(excuse(pods[0])), sum(pod.cores * pod.hours for pod in pods), "core-hours")


def _spread_jobs(data: AuditData) -> Iterator[tuple[str, list[PodUse]]]:
    for job, pods in by_job(pod for pod in data.pods if pod.node and pod.owner[0] not in SPREAD_ON_PURPOSE).items():
        if len({pod.node for pod in side_by_side(pods)}) > 1:
            yield job, side_by_side(pods)


def _fitting(pod: PodUse, data: AuditData) -> int:
    """How many such pods its node would hold."""
    room = data.fleet.nodes[pod.node]["status"]["allocatable"]
    pools = [
        pool for pool in data.fleet.pools if pool.node == pod.node and pool.kind.profile == (pod.profile or "whole")
    ]
    sizes = (
        (pod.cores, float(parse_quantity(room["cpu"]))),
        (pod.gibibytes, float(parse_quantity(room["memory"])) / 2**30),
        (pod.devices, sum(pool.allocatable for pool in pools)),
        (1, float(room["pods"])),
    )
    return max(min(int(offered // asked) for asked, offered in sizes if asked), 1)
