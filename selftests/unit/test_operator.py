"""The operator check, on objects shaped as the API server gives them."""

from types import SimpleNamespace

import pytest

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified
from gpuproof.nodes.operator import assert_operator_is_ready
from gpuproof.site import Site

PLUGIN, DEPLOY = "nvidia-device-plugin-daemonset", {"nvidia.com/gpu.deploy.device-plugin": "true"}
FULL = "0/3 nodes are available: 1 Insufficient cpu"


def pod(name, node, state, **metadata):
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [named]}}
    if state == "unscheduled":
        spec, condition = {}, {"type": "PodScheduled", "status": "False", "message": FULL}
    else:
        spec, condition = {"nodeName": node}, {"type": "Ready", "status": str(state == "ready")}
    return {
        "metadata": {"name": name, **metadata},
        "spec": spec | {"affinity": {"nodeAffinity": required}},
        "status": {"conditions": [condition]},
    }


def cluster(state="ready", error=None, **states):
    """`states` gives the plugin's pod on each node: ready, crashing, unscheduled, missing, or tainted (and none)."""
    states = {"good": "ready"} | states
    conditions = [{"type": "Error", "status": "True", "reason": error, "message": "see the log"}] if error else []
    status = {"state": state, "namespace": "gpu-operator", "conditions": conditions}
    taint = {"key": "course", "effect": "NoSchedule"}
    return {
        "ClusterPolicy": [{"metadata": {"name": "cluster-policy", "uid": "policy"}, "status": status}],
        "DaemonSet": [
            {
                "metadata": {"name": PLUGIN, "namespace": "gpu-operator", "uid": "plugin", "generation": 2},
                "spec": {"template": {"spec": {"nodeSelector": DEPLOY}}},
                "status": {
                    "observedGeneration": 2,
                    "desiredNumberScheduled": sum(each != "tainted" for each in states.values()),
                    "numberReady": sum(each == "ready" for each in states.values()),
                },
            }
        ],
        "Node": [
            {"metadata": {"name": "cpu"}, "spec": {}},
            *(
                {"metadata": {"name": node, "labels": DEPLOY}, "spec": {"taints": [taint] * (each == "tainted")}}
                for node, each in states.items()
            ),
        ],
        "Pod": [
            pod("gpu-operator-1", "cpu", "ready", labels={"app": "gpu-operator"}),
            *(
                pod(f"plugin-{node}", node, each, ownerReferences=[{"uid": "plugin"}])
                for node, each in states.items()
                if each not in ("missing", "tainted")
            ),
        ],
    }


def check(objects, only_nodes=()):
    site = Site(context="any", limits={"exclude_nodes": ["spare"]}).confined_to(only_nodes)
    at_once = site.model_copy(update={"timeouts": site.timeouts.model_copy(update={"settle": 0})})
    held = Cluster(at_once, SimpleNamespace(items=lambda kind, namespace=None: objects.get(kind.name, [])))
    assert_operator_is_ready(held)
    return held.journal.notes


def only_problem(objects):
    with pytest.raises(CheckFailed) as failure:
        check(objects)
    (problem,) = failure.value.problems
    assert problem.cause == "operator-not-ready"
    return problem


def test_a_ready_operator_passes_and_none_is_not_applicable():
    assert check(cluster(spare="ready")) == []
    with pytest.raises(NotApplicable):
        check({})


@pytest.mark.parametrize("spare", ["ready", "crashing", "unscheduled"])
@pytest.mark.parametrize(
    ("state", "words"), [("unscheduled", FULL), ("missing", "bad has no pod"), ("tainted", "the taint course")]
)
def test_a_node_without_its_operand_is_named_whatever_the_excluded_nodes_do(spare, state, words):
    problem = only_problem(cluster(spare=spare, bad=state))

    assert (problem.summary.split()[0], problem.nodes) == (PLUGIN, ["bad"])
    assert words in problem.words


@pytest.mark.parametrize("spare", ["crashing", "unscheduled", "missing"])
@pytest.mark.parametrize("error", [None, "OperandNotReady"])
def test_an_excluded_node_may_keep_the_policy_from_being_ready(spare, error):
    assert check(cluster("notReady", error, spare=spare)) == ["Operands are down on the excluded nodes spare."]


@pytest.mark.parametrize(
    ("objects", "says"),
    [
        (cluster("notReady", "ReconcileFailed", spare="crashing"), "notReady, and reports ReconcileFailed"),
        (cluster(None, spare="crashing"), "without a state"),
        (cluster("ready", "ReconcileFailed"), "reports ReconcileFailed"),
        (cluster("notReady"), "cluster-policy is notReady"),
        (cluster("ignored"), "that the operator acts on"),
    ],
)
def test_nothing_else_excuses_the_policy(objects, says):
    assert says in only_problem(objects).summary


def test_a_missing_pod_that_cannot_be_placed_is_not_excused():
    objects = cluster("notReady", spare="crashing")
    objects["DaemonSet"][0]["status"]["desiredNumberScheduled"] += 1

    assert only_problem(objects).summary == f"{PLUGIN} is ready on 1 of 3 nodes"


@pytest.mark.parametrize("status", [{}, {"observedGeneration": 1, "desiredNumberScheduled": 1, "numberReady": 1}])
def test_an_operand_without_a_current_status_is_not_ready(status):
    objects = cluster()
    (plugin,) = objects["DaemonSet"]
    metadata = plugin["metadata"] | {"name": "cc-manager", "uid": "other", "ownerReferences": [{"uid": "policy"}]}
    objects["DaemonSet"].append(plugin | {"metadata": metadata, "status": status})

    assert only_problem(objects).subjects == ["cc-manager"]


def test_a_policy_is_believed_only_while_the_operator_runs():
    objects = cluster()
    objects["Pod"][0] = pod("gpu-operator-1", "cpu", "crashing", labels={"app": "gpu-operator"})
    assert only_problem(objects).subjects == ["gpu-operator-1"]

    del objects["Pod"][0]
    with pytest.raises(NotVerified, match="may be out of date"):
        check(objects)


@pytest.mark.parametrize("state", ["crashing", "unscheduled", "missing"])
def test_under_node_only_the_named_nodes_operands_count(state):
    objects = cluster("notReady", bad=state)

    assert check(objects, ["good"]) == ["Operands are down on the other nodes bad."]
    with pytest.raises(CheckFailed, match="nodes: bad"):
        check(objects, ["bad"])
    with pytest.raises(NotVerified, match="no operand is ready on cpu"):
        check(objects, ["good", "cpu"])
