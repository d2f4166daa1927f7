"""NVIDIA's GPU Operator and the daemons that it runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, Problem, fail_on, fail_unless_waived, some
from gpuproof.core.steps import step
from gpuproof.core.waiting import wait_for
from gpuproof.kube.client import Client
from gpuproof.kube.kinds import (
    CLUSTER_POLICY,
    DAEMON_SET,
    GPU_CLUSTER,
    NODE,
    POD,
    Object,
    condition_of,
    labels_of,
    name_of,
)
from gpuproof.nodes.operands import Operand, is_ready, node_of, owners_of, why_unready
from gpuproof.site import Site

CAUSE = "operator-not-ready"
OPERAND_NAMES = ("nvidia-", "gpu-feature-discovery")
WAITS_FOR_OPERANDS = ("OperandNotReady", "DriverNotReady")


@dataclass
class OperatorState:
    """What one look at the operator found."""

    problems: list[Problem] = field(default_factory=list)
    excused_nodes: set[str] = field(default_factory=set)  # excluded ones on which an operand is down
    unverified: str = ""
    knows_each_node: bool = False  # on which an operand is down


def find_policy(client: Client) -> Object | None:
    """The operator ignores all but one."""
    return next((each for each in _policies(client) if each.get("status", {}).get("state") != "ignored"), None)


@step
def assert_operator_is_ready(cluster: Cluster) -> None:
    client, site, journal = cluster.client, cluster.site, cluster.journal
    if not site.gpus.operator and not _policies(client):
        raise NotApplicable("the cluster has no GPU Operator, and gpus.operator does not ask for one")
    state = OperatorState()

    def is_settled() -> bool:
        nonlocal state
        state = _look(client, site)
        return not state.problems and not state.unverified

    # A daemon that is just restarting gets time to come back.
    wait_for("the GPU Operator", is_settled, site.timeouts.settle, journal, every=2)
    if state.excused_nodes:
        kind = "other" if site.only_nodes else "excluded"
        journal.note(f"Operands are down on the {kind} nodes {some(sorted(state.excused_nodes))}.")
    # A waiver covers the nodes that a problem names, so it must not hide a missing pod whose node is unknown.
    (fail_unless_waived if state.knows_each_node else fail_on)(state.problems)
    if state.unverified:
        raise NotVerified(state.unverified)


def _policies(client: Client) -> list[Object]:
    """A DRA cluster has a GPUCluster in place of a ClusterPolicy."""
    return client.items(CLUSTER_POLICY) + client.items(GPU_CLUSTER)


def _look(client: Client, site: Site) -> OperatorState:
    if not (policy := find_policy(client)):
        summary = "there is no ClusterPolicy or GPUCluster that the operator acts on"
        raise CheckFailed(Problem(CAUSE, summary, "install the GPU Operator"))
    if not (namespace := policy.get("status", {}).get("namespace")):
        unverified = f"{name_of(policy)} is ready, but does not say in which namespace its operands are"
        return OperatorState(list(_policy_problems(policy, has_operands_down=False)), unverified=unverified)
    daemon_sets = [each for each in client.items(DAEMON_SET, namespace) if _is_operand(each, policy)]
    pods, nodes = client.items(POD, namespace), client.items(NODE)
    excluded = set(filter(site.leaves_out, {*map(name_of, nodes), *map(node_of, pods)} - {""}))
    operands = [Operand(each, pods, nodes) for each in daemon_sets]
    controllers = [pod for pod in pods if labels_of(pod).get("app") == "gpu-operator"]

    state = OperatorState(excused_nodes={node for each in operands for node in each.down_nodes & excluded})
    state.knows_each_node = not any(each.is_down_outside(each.down_nodes - {""}) for each in operands)
    state.problems += _operand_problems(operands, excluded)
    state.problems += _policy_problems(policy, has_operands_down=bool(state.problems or state.excused_nodes))
    if not state.problems and not any(each.wanted for each in operands):
        summary = f"no operand in {namespace} runs on any node"
        state.problems.append(Problem(CAUSE, summary, "look at Node Feature Discovery"))
    # A policy keeps its last state for as long as the operator is away.
    if controllers and not any(map(is_ready, controllers)):
        summary, names = "the GPU Operator's own pod is not ready", list(map(name_of, controllers))
        state.problems.append(Problem(CAUSE, summary, "read its log", why_unready(controllers[0]), subjects=names))
    if not controllers:
        state.unverified = f"{namespace} has no pod labelled app=gpu-operator, so {name_of(policy)} may be out of date"
    elif not any(each.ready_nodes - excluded for each in operands):
        state.unverified = "the operands run only on excluded nodes"
    if bare := [node for node in site.only_nodes if not any(node in each.ready_nodes for each in operands)]:
        state.unverified = f"no operand is ready on {some(bare)}"
    return state


def _is_operand(daemon_set: Object, policy: Object) -> bool:
    owners = [owner["uid"] for owner in owners_of(daemon_set)]
    return name_of(daemon_set).startswith(OPERAND_NAMES) or policy["metadata"]["uid"] in owners


def _operand_problems(operands: list[Operand], excluded: set[str]) -> Iterator[Problem]:
    for operand in operands:
        if not operand.is_counted:
            summary = f"the DaemonSet {operand.name} has no current status"
            yield Problem(CAUSE, summary, "look at the controller manager", subjects=[operand.name])
        elif operand.is_down_outside(excluded):
            yield Problem(
                CAUSE,
                f"{operand.name} is ready on {operand.ready} of {operand.wanted} nodes",
                f"read the events and logs of the DaemonSet and its pods in {operand.namespace}",
                operand.why_down(excluded),
                sorted(operand.down_nodes - excluded - {""}),
                [name_of(pod) for pod in operand.unready_pods if node_of(pod) not in excluded] or [operand.name],
            )


def _policy_problems(policy: Object, *, has_operands_down: bool) -> Iterator[Problem]:
    """An operand that is down, even on an excluded node, explains the state notReady, and nothing else."""
    state, error = policy.get("status", {}).get("state") or "without a state", condition_of(policy, "Error")
    reason = error.get("reason", "Error") if error.get("status") == "True" else None
    is_explained = has_operands_down and state == "notReady" and reason in (None, *WAITS_FOR_OPERANDS)
    if (state != "ready" or reason) and not is_explained:
        summary = f"{name_of(policy)} is {state}" + (f", and reports {reason}" if reason else "")
        yield Problem(CAUSE, summary, "read the operator's log", error.get("message", ""), subjects=[name_of(policy)])
