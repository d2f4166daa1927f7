"""Shows the tracker one notebook's pod and events, or the payload one error, and returns the problem reported."""

import warnings
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from gpuproof.core.journal import Journal
from gpuproof.fleet.devices import DeviceKind, Fleet, Placement, Pool
from gpuproof.kube.errors import ApiError
from gpuproof.kube.kinds import NODE
from gpuproof.payload.errors import cause_of
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods import tracker
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.diagnosis import diagnose
from gpuproof.pods.evidence import gather_evidence
from gpuproof.pods.follow_up import with_cluster_facts
from gpuproof.pods.grouping import group
from gpuproof.pods.members import Member
from gpuproof.site import Site
from selftests.unit.fake_api import GPU, gpu_node

KIND = DeviceKind(GPU, "H100", product="H100")
IMAGE = "registry.example/course:1"


class Cluster:
    """One GPU node, which is sound before the launch, and the logs of one pod's containers."""

    def __init__(self, logs, node_changes):
        self.logs, self.node = logs, gpu_node("gpu-1", 8) | node_changes

    def variant(self, **_):
        return self

    def items(self, kind, **_):
        return [self.node] if kind == NODE else []

    def log(self, namespace, pod, container, previous):
        if container not in self.logs:
            raise ApiError(400, "BadRequest", f'container "{container}" in pod "{pod}" is waiting to start')
        log = self.logs[container]
        return log(previous) if callable(log) else log


def notebook():
    return Member("notebook", "course", "notebook", IMAGE, Placement((KIND,)), 1, is_notebook=True)


def replay(status=None, *, scheduler=None, events=(), logs=None, spec=None, metadata=None, volume=None, node=None):
    """Return the problem, and the evidence. `status` may be a list, of one after another.

    With a message from the `scheduler` the pod has no node. `node` is what has changed on the node since the launch.
    """
    member, listeners, client = notebook(), {}, Cluster(logs or {}, node or {})
    member.volume = volume

    def watch(client, kind, namespace, tell, *_):
        return SimpleNamespace(start=lambda: listeners.update({kind.name: tell}))

    with patch.object(tracker, "Watch", watch):
        tracker.Tracker(client, [member], "").start()
    if scheduler:
        status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": scheduler}]}
    spec = {"containers": [{"resources": {"requests": {GPU: "1"}}}], **(spec or {})}
    spec |= {} if scheduler else {"nodeName": "gpu-1"}
    for each in status if isinstance(status, list) else [status] * bool(status):
        pod = {"metadata": {"name": "notebook", "uid": "1", **(metadata or {})}, "spec": spec, "status": each}
        listeners["Pod"](pod, False, 0)
    for event in events:
        about = {"kind": event.get("kind", "Pod"), "name": "notebook"}
        about |= {"fieldPath": f"spec.containers{{{event['container']}}}"} if "container" in event else {}
        listeners["Event"]({"type": "Warning", "involvedObject": about, **event}, False, 0)

    run, journal = SimpleNamespace(client=client, site=Site(context="any"), id="run"), Journal()
    fleet = Fleet({"gpu-1": gpu_node("gpu-1", 8)}, [Pool("gpu-1", KIND, 8, 8)])
    (problem,) = group(with_cluster_facts({member: diagnose(member, 1, None)}, run, fleet, 1), 1, "notebooks")
    gather_evidence(client, [member], journal)
    return problem, journal.evidence


def replay_cuda(*, warning=None, init_error=None, error=None, import_error=None):
    """CUDA is unavailable, with a `warning` or an `init_error`; or the work raises `error` or `import_error`."""
    import torch

    from gpuproof.payload.compute import open_device

    def is_available():
        if warning:
            warnings.warn(warning, UserWarning, stacklevel=1)
        return False

    def init():
        if init_error:
            raise RuntimeError(init_error)

    raised = ImportError(import_error) if import_error else RuntimeError(error)
    if not (error or import_error):
        with patch.multiple(torch.cuda, is_available=is_available, init=init), pytest.raises(PayloadError) as caught:
            open_device("cuda")
        raised = caught.value
    member = notebook()
    member.pod = {"spec": {"nodeName": "gpu-1"}}
    cohort = SimpleNamespace(kind_of=lambda _: KIND)
    finding = Cohort.explain(cohort, member, PayloadError(cause_of(raised), str(raised)), "the first results")
    return group({member: finding}, 1, "notebooks")[0]
