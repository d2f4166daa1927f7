"""What to try next for each cause, and the grouping of members that share one."""

from collections import defaultdict

from gpuproof.core.outcome import Problem
from gpuproof.fleet.offers import ADVICE
from gpuproof.pods.members import Finding, Member

REMEDIES = ADVICE | {
    "gpu-quota": "raise the quota, or use a namespace that allows the whole class",
    "quota": "raise the quota; on OpenShift AI each notebook's proxy counts too",
    "quota-incomplete": "give the namespace a LimitRange with defaults for what the quota demands",
    "limit-range": "widen the LimitRange, or lower the cpu and memory in the site file",
    "webhook-down": "look at the webhook's Service and pods",
    "policy-denied": "use what the policy allows, or change the policy",
    "security-refused": "set or remove run_as_user",
    "create-refused": "read the API server's message",
    "slow-controller": "look at the notebook controller's log and CPU limit; it unlocks one notebook at a time",
    "no-pod": "look at the notebook controller's log",
    "volume-unbound": "look at the storage class and its provisioner",
    "attach-limit": "spread the class over more nodes, or use storage without a limit for each node",
    "node-full": "lower the cpu and memory that each asks for, or add nodes",
    "unschedulable": "read the scheduler's message",
    "image-pull": "check the image's name, the pull secret and the node's way to the registry",
    "container-error": "read the kubelet's message",
    "probe-failing": "check that the image starts Jupyter on port 8888 under its base URL",
    "slow-start": "pull the image ahead of time, or raise timeouts.ready",
    "device-admission": "read the device plugin's log on the node",
    "deadline-exceeded": "raise timeouts.pod_lifetime",
    "pod-failed": "look at the node's conditions",
    "out-of-memory": "raise the memory in the site file",
    "crash-loop": "read the log in the evidence",
    "exited": "read the log in the evidence",
    "culled": "look for a culler or clean-up job that acts on this namespace",
    "device-shared": "look at the device plugin's configuration and the kubelet's device checkpoint",
    "wrong-devices": "look at the node's container toolkit and device plugin, and for what sets CUDA_VISIBLE_DEVICES",
    "no-cuda": "check the runtime class, the container toolkit, and that torch in the image is a CUDA build",
    "nvml-error": "run nvidia-smi on the node, and look at the container toolkit",
    "no-kernel-image": "use an image that was built for this GPU model",
    "driver-too-old": "upgrade the driver, or use an image with an older CUDA",
    "ecc-errors": "drain the node and reset or replace the GPU",
    "wrong-results": "take the device out of service",
    "device-memory": "look with nvidia-smi for a process that holds memory, or shrink the workload in the site file",
    "memory-held": "run nvidia-smi on the node, and end the process that holds the memory or reset the GPU",
    "no-torch": "set pods.image to an image with torch",
    "no-python": "set 'python' to the image's interpreter",
    "exec-failed": "try kubectl exec on the pod, and look at the node's kubelet",
    "payload-killed": "raise the memory in the site file",
    "jupyter-error": "read the notebook's log in the evidence",
    "kernel-died": "raise notebooks.memory",
    "volume-write": "look at the volume's permissions and free space",
    "volume-slow": "look at the storage system's load",
    "files-lost": "look at the storage class; the volume did not keep what was written",
    "speed-collapse": "look at the nodes' CPU, power and cooling, and at how the GPUs are shared",
    "route-broken": "look at the router or gateway, and at the notebook's proxy",
    "auth-open": "stop all notebooks until their authentication works",
    "student-refused": "check that the token is current, and that its user may get these Notebooks",
    "payload-hung": "look for Xid errors in the node's kernel log, or raise timeouts.workload",
    "no-fabric-manager": "start NVIDIA's fabric manager on the node",
    "bad-data": "mend the files in perf.wide_deep.adult_folder",
    "no-figure": "compare the workload's pattern with what it prints",
    "command-failed": "run the workload's command in its image by hand",
    "slow-node": "compare the node's CPUs, their governor and its other load with its siblings'",
    "claimless-access": "have the container toolkit ignore NVIDIA_VISIBLE_DEVICES in unprivileged pods, or use CDI",
    "small-shm": "look for a policy that drops or caps the memory volume at /dev/shm",
    "slow-gpu": "compare the device's clocks, temperature and power with its siblings'",
}


def group(findings: dict[Member, Finding], total: int, noun: str) -> list[Problem]:
    alike: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for member, finding in findings.items():
        alike[finding.cause, finding.summary].append(member)
    return [
        Problem(
            cause,
            f"{len(members)} of {total} {noun} {summary}",
            REMEDIES.get(cause, "read the evidence"),
            next((findings[member].words for member in members if findings[member].words), ""),
            sorted({member.node for member in members if member.node}),
            [member.name for member in members],
        )
        for (cause, summary), members in sorted(alike.items(), key=lambda entry: -len(entry[1]))
    ]
