"""NVIDIA's GPU Operator and the daemons that it runs."""

from collections.abc import Iterator

from gpuproof.journal import Journal
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import CLUSTER_POLICY, DAEMON_SET, GPU_CLUSTER, POD, Object, condition_of, name_of
from gpuproof.outcome import CheckFailed, NotApplicable, NotVerified, Problem, fail_on
from gpuproof.site import Site
from gpuproof.steps import step
from gpuproof.waiting import wait_for

CAUSE = "operator-not-ready"


def find_policy(client: Client) -> Object | None:
    """A DRA cluster has a GPUCluster in place of a ClusterPolicy. The operator ignores all but one."""
    policies = client.items(CLUSTER_POLICY) + client.items(GPU_CLUSTER)
    return next((each for each in policies if each.get("status", {}).get("state") != "ignored"), None)


@step
def assert_operator_is_ready(client: Client, site: Site, journal: Journal) -> None:
    if not site.gpus.operator and not find_policy(client):
        raise NotApplicable("the cluster has no GPU Operator, and gpus.operator does not ask for one")
    problems: list[Problem] = []

    def is_ready() -> bool:
        problems[:] = _problems(client, site)
        return not problems

    # A daemon that is just restarting gets time to come back.
    wait_for("the GPU Operator", is_ready, site.timeouts.settle, journal, every=2)
    fail_on(problems)


def _problems(client: Client, site: Site) -> list[Problem]:
    if not (policy := find_policy(client)):
        raise CheckFailed(Problem(CAUSE, "there is no ClusterPolicy or GPUCluster", "install the GPU Operator"))
    status = policy.get("status", {})
    namespace, state = status.get("namespace"), status.get("state", "without a state")
    operands = client.items(DAEMON_SET, namespace) if namespace else []
    operands = [each for each in operands if name_of(each).startswith(("nvidia-", "gpu-feature-discovery"))]
    down = list(_operands_down(operands, client.items(POD, namespace))) if operands else []
    if down:
        excluded = set(site.limits.exclude_nodes)
        return [problem for problem in down if not (problem.nodes and set(problem.nodes) <= excluded)]
    if state != "ready":
        words = condition_of(policy, "Error").get("message", "")
        return [Problem(CAUSE, f"{name_of(policy)} is {state}", "read the operator's log", words)]
    if not namespace:
        raise NotVerified(f"{name_of(policy)} is ready, but does not say in which namespace its operands are")
    if not any(each["status"].get("desiredNumberScheduled") for each in operands):
        return [Problem(CAUSE, f"no operand in {namespace} runs on any node", "look at Node Feature Discovery")]
    return []


def _operands_down(operands: list[Object], pods: list[Object]) -> Iterator[Problem]:
    for operand in operands:
        ready, wanted = (operand["status"].get(key, 0) for key in ("numberReady", "desiredNumberScheduled"))
        if ready >= wanted:
            continue
        unready = [
            pod
            for pod in pods
            if any(owner["uid"] == operand["metadata"]["uid"] for owner in pod["metadata"].get("ownerReferences", []))
            and condition_of(pod, "Ready").get("status") != "True"
        ]
        yield Problem(
            CAUSE,
            f"{name_of(operand)} is ready on {ready} of {wanted} nodes",
            f"read the logs of its pods in {operand['metadata']['namespace']}",
            next(filter(None, map(_why_unready, unready)), ""),
            sorted({pod["spec"]["nodeName"] for pod in unready if "nodeName" in pod["spec"]}),
            [name_of(pod) for pod in unready],
        )


def _why_unready(pod: Object) -> str:
    status = pod.get("status", {})
    for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        if not container["ready"]:
            for state, detail in container["state"].items():
                return f"{container['name']}: {detail.get('reason', state)} {detail.get('message', '')}".strip()
    return ""
