"""Where one of the GPU Operator's DaemonSets should have a ready pod, and has none."""

from gpuproof.kube.kinds import Object, condition_of, name_of
from gpuproof.kube.selectors import may_run_on, untolerated_taint


class Operand:
    """A DaemonSet, with its pods and the nodes on which it is down."""

    def __init__(self, daemon_set: Object, pods: list[Object], nodes: list[Object]) -> None:
        metadata, status = daemon_set["metadata"], daemon_set.get("status", {})
        self.name, self.namespace = name_of(daemon_set), metadata["namespace"]
        self._template = daemon_set["spec"]["template"]["spec"]
        # Until its controller has seen it, its counts are missing or are those of an earlier version.
        self.is_counted = status.get("observedGeneration", 0) >= metadata.get("generation", 1)
        own = [pod for pod in pods if metadata["uid"] in (owner["uid"] for owner in owners_of(pod))]
        self.ready_nodes = {node_of(pod) for pod in own if is_ready(pod)}
        self.unready_pods = [pod for pod in own if not is_ready(pod) and node_of(pod) not in self.ready_nodes]
        with_a_pod = set(map(node_of, own))
        self._without_a_pod = [node for node in nodes if self._is_meant_for(node) and name_of(node) not in with_a_pod]
        self.down_nodes = {*map(node_of, self.unready_pods), *map(name_of, self._without_a_pod)}
        self.ready: int = status.get("numberReady", 0)
        self.wanted: int = max(status.get("desiredNumberScheduled", 0), self.ready + len(self.down_nodes))

    def is_down_outside(self, excluded: set[str]) -> bool:
        """A missing pod is excused only when it is shown to belong on an excluded node."""
        return self.wanted - self.ready > len(self.down_nodes & excluded)

    def why_down(self, excluded: set[str]) -> str:
        reasons = [why_unready(pod) for pod in self.unready_pods if node_of(pod) not in excluded]
        for node in (node for node in self._without_a_pod if name_of(node) not in excluded):
            taint = untolerated_taint(node, self._template.get("tolerations", []))
            reasons.append(f"{name_of(node)} has no pod" + (f", and has the taint {taint['key']}" if taint else ""))
        return next(filter(None, reasons), "")

    def _is_meant_for(self, node: Object) -> bool:
        """The operator labels the nodes that need an operand. The DaemonSet's counts leave out the tainted ones."""
        is_for_gpu_nodes = any(key.startswith("nvidia.com/") for key in self._template.get("nodeSelector") or {})
        return is_for_gpu_nodes and may_run_on(self._template | {"tolerations": [{"operator": "Exists"}]}, node)


def owners_of(item: Object) -> list[Object]:
    return item["metadata"].get("ownerReferences") or []


def is_ready(pod: Object) -> bool:
    return condition_of(pod, "Ready").get("status") == "True"


def node_of(pod: Object) -> str:
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity. Empty where it names none."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    fields = (field for term in terms for field in term.get("matchFields", []))
    named = (field["values"][0] for field in fields if (field["key"], field["operator"]) == ("metadata.name", "In"))
    return str(pod["spec"].get("nodeName") or next(named, ""))


def why_unready(pod: Object) -> str:
    if "nodeName" not in pod["spec"]:
        return f"not scheduled: {condition_of(pod, 'PodScheduled').get('message', 'the scheduler gives no reason')}"
    status = pod.get("status", {})
    for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        if not container["ready"]:
            for state, detail in container["state"].items():
                return f"{container['name']}: {detail.get('reason', state)} {detail.get('message', '')}".strip()
    return ""
