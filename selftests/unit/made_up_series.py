"""What the real servers hold: some pods that run now, and two weeks that ended days ago."""

from gpuproof.sandbox.monitoring.exporter import LEGACY
from gpuproof.sandbox.monitoring.history import lines_of
from gpuproof.sandbox.monitoring.state_metrics import series
from gpuproof.sandbox.server import make_world
from gpuproof.sandbox.world.past import PastPod

DAY, SCRAPE = 86400, 30
UTIL, ENGINE, MEMORY = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_FB_USED"
# How long ago each ended. The second has the exporter's old names.
WASTEFUL_WEEK, LEGACY_WEEK = 2 * DAY, 10 * DAY
OLD_LABELS = {"exported_pod": "pod_name", "exported_namespace": "pod_namespace", "UUID": "uuid"}

# Pod: its node, its namespace, its activity and its notebook-name label.
RUNNING = {
    "idle-whole": ("whole-1", "gpuproof", 0, ""),
    "idle-slice": ("sliced-1", "gpuproof", 0, ""),
    "idle-labelled": ("whole-1", "gpuproof", 0, "gpuproof"),
    "busy-whole": ("whole-1", "gpuproof", 0.9, ""),
    "student-0": ("whole-1", "course", 0.5, "student"),
}
SLICES_OF_THE_WEEK = [
    PastPod("idle", "notebook-0", "h100-1", 30, 30, gpus=1, idle_for=12),
    PastPod("light", "train", "h100-1", 60, 50, gpus=1, activity=0.12, gpu_gibibytes=6),
    PastPod("maybe-busy", "train", "a100-1", 150, 140, gpus=1, profile="3g.20gb", activity=0.23),
    PastPod("surely-light", "train", "a100-1", 150, 140, gpus=1, profile="3g.20gb", activity=0.05),
    PastPod("known-scale", "train", "a100-1", 150, 140, gpus=1, profile="2g.10gb", activity=0.2),
    PastPod("shows-the-scale", "train", "a100-1", 150, 140, gpus=1, profile="2g.10gb", activity=0.9),
]


def world():
    return make_world("varied", "kubeflow", ["wasteful-users"])


def everything(now):
    """The present goes on for an hour, so that a slow test still finds it."""
    times = [now + step * SCRAPE for step in range(-150, 120)]
    lines = [f"{name} {value} {at * 1000:.0f}\n" for name, value in _present() for at in times]
    lines += [_in_old_names(line) for pod in SLICES_OF_THE_WEEK for line in lines_of(pod, now - LEGACY_WEEK)]
    lines += [line for pod in world().history for line in lines_of(pod, now - WASTEFUL_WEEK)]
    return sorted(lines, key=lambda line: line[-14:])


def _present():
    for number, (pod, (node, namespace, activity, notebook)) in enumerate(RUNNING.items()):
        target = {"job": "dcgm", "instance": f"{node}:9400", "namespace": "gpu-operator", "pod": "dcgm-exporter-x"}
        labels = {**target, "Hostname": node, "gpu": number, "UUID": f"GPU-{number}"}
        labels |= {"exported_pod": pod, "exported_namespace": namespace}
        labels |= {"GPU_I_ID": 7, "GPU_I_PROFILE": "1g.5gb"} if node == "sliced-1" else {}
        readings = {ENGINE: activity, MEMORY: 612} | ({} if node == "sliced-1" else {UTIL: 100 * activity})
        yield from ((series(name, **labels), value) for name, value in readings.items())
        who = {"namespace": namespace, "pod": pod}
        yield series("kube_pod_status_phase", **who, phase="Running"), 1
        yield series("kube_pod_labels", **who, **({"label_notebook_name": notebook} if notebook else {})), 1
        yield series("kube_pod_container_resource_requests", **who, container="main", resource="nvidia_com_gpu"), 1
    yield series("kube_namespace_labels", namespace="course", label_kind="course"), 1
    yield series("kube_namespace_labels", namespace="gpuproof"), 1
    # Two nodes of slices with the old names. The first one's exporter does not know its pods.
    old = {"gpu": 0, "GPU_I_PROFILE": "3g.40gb", "GPU_I_ID": 1}
    yield series(ENGINE.lower(), **old, uuid="GPU-a", node="old-1"), 0
    yield series(ENGINE.lower(), **old, uuid="GPU-b", node="old-2", pod_name="busy-old", pod_namespace="gpuproof"), 0.8


def _in_old_names(line):
    if not line.startswith("DCGM"):
        return line
    name, brace, rest = line.partition("{")
    for new, old in OLD_LABELS.items():
        rest = rest.replace(f"{new}=", f"{old}=")
    return LEGACY.get(name, name.lower()) + brace + rest
