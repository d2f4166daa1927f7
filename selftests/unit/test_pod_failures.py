"""Each kind of trouble that a scheduler, a kubelet, a runtime, a registry or CUDA reports gets its own cause."""

from itertools import count

import pytest

from gpuproof.core.causes import all_causes, find_cause
from gpuproof.kube.errors import ApiError
from gpuproof.payload.errors import cause_of
from gpuproof.payload.protocol import PayloadError
from gpuproof.pods.diagnosis import diagnose, ending_in
from selftests.unit.replay import IMAGE, notebook, replay, replay_cuda

MASTERS = "3 node(s) had untolerated taint {node-role.kubernetes.io/master: }"
OTHERS = "2 node(s) didn't match Pod's node affinity/selector"
UNNAMED = "1 node(s) had untolerated taint(s)"
NO_GPU = "Insufficient nvidia.com/gpu"
HOOK = "OCI runtime create failed: error running prestart hook #0: exit status 1, stderr: nvidia-container-cli: "
COUNT = "CUDA initialization: Unexpected error from cudaGetDeviceCount(). Error "
NO_CONSTRAINT = "unable to validate against any security context constraint: [provider restricted-v2:"
RUNNING = {"state": {"running": {}}}
READY = RUNNING | {"ready": True}


def waiting(reason, message="", **fields):
    return {"image": IMAGE, "state": {"waiting": {"reason": reason, "message": message}}, **fields}


def ended(status, reason="Error", message=""):
    last = {"terminated": {"exitCode": status, "reason": reason, "message": message}}
    return waiting("CrashLoopBackOff", restartCount=2, lastState=last)


def containers(main, init=None, **sidecars):
    return {
        "initContainerStatuses": [{"name": name, **state} for name, state in (init or {}).items()],
        "containerStatuses": [{"name": name, **state} for name, state in {**sidecars, "notebook": main}.items()],
    }


@pytest.mark.parametrize(
    ("nodes", "clauses", "cause"),
    [
        (4, f"1 node(s) had volume node affinity conflict, {MASTERS}", "volume-unreachable"),
        (5, f"{UNNAMED}, 2 node(s) didn't match PersistentVolume's node affinity, {OTHERS}", "volume-unreachable"),
        (9, f"1 node(s) had no available volume zone, 8 {NO_GPU}", "volume-unreachable"),
        (4, f"1 node(s) didn't find available persistent volumes to bind, {MASTERS}", "volume-unbound"),
        (9, f"1 node(s) exceed max volume count, 8 {NO_GPU}", "attach-limit"),
        (8, f"2 Insufficient cpu, {MASTERS}, 5 {NO_GPU}", "too-few-slices"),  # no node has a GPU to spare
        (8, f"2 Insufficient cpu, {MASTERS}, 4 {NO_GPU}", "node-full"),
        (5, f"2 cannot allocate all claims, {MASTERS}. still not schedulable", "too-few-slices"),
        (2, f"2 {NO_GPU}. no new claims to deallocate", "too-few-slices"),
        (5, f"{OTHERS}, {MASTERS}", "no-matching-node"),
        (6, f"1 node(s) were unschedulable, {OTHERS}, {MASTERS}", "node-cordoned"),
        (4, f"1 node(s) had untolerated taint {{node.kubernetes.io/unreachable: }}, {MASTERS}", "node-lost"),
        (4, f"1 node(s) had untolerated taint {{node.kubernetes.io/disk-pressure: }}, {MASTERS}", "node-pressure"),
        (3, f"1 node(s) had taint {{sku: gpu}}, that the pod didn't tolerate, {OTHERS}", "untolerated-taint"),
        (3, MASTERS, "untolerated-taint"),
        (3, f"{UNNAMED}, {OTHERS}", "unschedulable"),
        (2, "1 node(s) had untolerated taint {sku: gpu}, 1 node(s) were unschedulable", "unschedulable"),
        (4, f"1 node(s) didn't match pod anti-affinity rules, {MASTERS}", "unschedulable"),
        (4, f"1 cannot align pod, 3 {NO_GPU}", "unschedulable"),
        (4, 'persistentvolumeclaim "home" is being deleted', "unschedulable"),
    ],
)
def test_the_nodes_nearest_to_fitting_give_the_cause(nodes, clauses, cause):
    preemption = f"preemption: 0/{nodes} nodes are available: {nodes} Preemption is not helpful for scheduling."
    problem, _ = replay(scheduler=f"0/{nodes} nodes are available: {clauses}. {preemption}")

    assert problem.cause == cause
    assert cause in all_causes()
    assert clauses.partition(". ")[0] in problem.words
    assert "preemption" not in problem.words


def test_a_volume_in_another_zone_points_to_the_binding_mode():
    problem, _ = replay(scheduler=f"0/4 nodes are available: 1 node(s) had volume node affinity conflict, {MASTERS}.")

    assert "volumeBindingMode: WaitForFirstConsumer" in problem.advice


@pytest.mark.parametrize(
    ("spec", "clauses", "cause"),
    [
        ({"taints": [{"key": "upgrade", "effect": "NoSchedule"}]}, f"{UNNAMED}, {OTHERS}", "untolerated-taint"),
        ({"unschedulable": True}, f"1 node(s) were unschedulable, 2 {NO_GPU}", "node-cordoned"),
        ({"taints": [{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]}, UNNAMED, "node-pressure"),
    ],
)
def test_the_nodes_settle_what_the_message_leaves_open(spec, clauses, cause):
    problem, _ = replay(scheduler=f"0/3 nodes are available: {clauses}.", node={"spec": spec})

    assert (problem.cause, problem.nodes) == (cause, ["gpu-1"])


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [
        (
            "TopologyAffinityError",
            "Pod was rejected: Resources cannot be allocated with Topology locality",
            "numa-rejected",
        ),
        ("UnexpectedAdmissionError", "Pod was rejected: Allocate failed due to no healthy devices", "device-admission"),
        ("UnexpectedAdmissionError", "Pod Allocate failed due to not enough cpus available", "kubelet-rejected"),
        ("OutOfnvidia.com/gpu", "Pod Node didn't have enough resource: nvidia.com/gpu", "device-admission"),
        ("OutOfcpu", "Pod Node didn't have enough resource: cpu", "kubelet-rejected"),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ", "kubelet-rejected"),
        ("SomethingNew", "Pod was rejected: for a new reason", "kubelet-rejected"),
        ("Evicted", "The node was low on resource: memory. ", "pod-failed"),
    ],
)
def test_a_pod_that_was_refused_is_told_from_one_that_was_ended(reason, message, cause):
    problem, _ = replay({"phase": "Failed", "reason": reason, "message": message})

    assert (problem.cause, problem.nodes, problem.words) == (cause, ["gpu-1"], message)
    assert reason in problem.summary


@pytest.mark.parametrize(
    "state",
    [
        lambda message: ended(128, "StartError", message),
        lambda message: ended(128, "ContainerCannotRun", message),
        lambda message: waiting("CreateContainerError", message),
    ],
    ids=["containerd", "docker", "cri-o"],
)
@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (HOOK + "ldcache error: process /sbin/ldconfig terminated with signal 9", "container-toolkit"),
        (HOOK + "requirement error: unsatisfied condition: cuda>=12.6", "driver-too-old"),
        (HOOK + "initialization error: nvml error: driver/library version mismatch", "driver-mismatch"),
        ("CDI device injection failed: unresolvable CDI devices k8s.example/gpu=0", "container-toolkit"),
        ("container init was OOM-killed (memory limit too low?)", "out-of-memory"),
        ("something new", "container-error"),
    ],
)
def test_a_container_that_never_ran_did_not_crash(message, cause, state):
    problem, _ = replay(containers(state(message)), logs={"notebook": ""})

    assert (problem.cause, problem.nodes, problem.words) == (cause, ["gpu-1"], message)
    assert "never started" in problem.summary


@pytest.mark.parametrize(
    "status",
    [
        containers(waiting("PodInitializing"), {"istio": ended(255)}),
        containers(READY, istio=ended(255)),
        containers(waiting("PodInitializing"), {"istio": RUNNING}),
    ],
    ids=["init container", "sidecar", "init container that hangs"],
)
def test_the_container_at_fault_is_named_and_its_log_quoted(status):
    log = "".join(f"line {number}\n" for number in range(20)) + "unable to initialize table 'nat'\n"
    problem, evidence = replay(status, logs={"istio": log})

    assert problem.summary.endswith("container istio")
    assert problem.words.endswith("line 19\nunable to initialize table 'nat'")
    assert evidence["notebook.istio.log"] == log


@pytest.mark.parametrize("restarts_after", [0, 1, 2], ids=lambda number: f"restarted after {number} requests")
def test_a_restart_that_the_status_does_not_show_yet_loses_no_log(restarts_after):
    requests = count()

    def log(previous):
        if next(requests) >= restarts_after:
            return "PermissionError" if previous else ""
        if previous:
            raise ApiError(400, "BadRequest", "previous terminated container not found")
        return "PermissionError"

    status = containers({"state": {"terminated": {"exitCode": 1, "reason": "Error"}}, "restartCount": 0})
    problem, evidence = replay(status, logs={"notebook": log})

    assert (problem.cause, problem.words) == ("crash-loop", "PermissionError")
    assert evidence["notebook.log"] == "PermissionError"


def test_the_evidence_has_the_log_of_every_container_that_ran():
    _, evidence = replay(containers(ended(1), proxy=READY), logs={"notebook": "ours", "proxy": "theirs"})

    assert (evidence["notebook.log"], evidence["notebook.proxy.log"]) == ("ours", "theirs")


@pytest.mark.parametrize(("state", "cause"), [(ended(137, "OOMKilled"), "out-of-memory"), (RUNNING, "probe-failing")])
def test_a_sidecars_trouble_is_not_put_down_to_the_image_or_the_site_file(state, cause):
    events = [{"reason": "Unhealthy", "container": name, "message": f"{name} failed"} for name in ("proxy", "notebook")]
    problem, _ = replay(containers(READY, proxy=state), events=events)

    assert problem.cause == cause
    assert problem.summary.endswith("in the container proxy")
    assert problem.words in ("OOMKilled", "proxy failed")
    assert "the cluster adds that container" in problem.advice


def test_a_sidecar_that_is_stopped_after_the_work_is_not_blamed():
    done, stopped = ({"state": {"terminated": {"exitCode": status}}} for status in (0, 143))

    assert replay(containers(done, {"proxy": stopped}))[0].summary.endswith("exited with status 0")


def test_a_mount_that_failed_only_at_first_is_not_blamed_for_a_slow_pull():
    events = [{"reason": "FailedMount", "message": "failed to sync configmap cache"}]
    status = containers(waiting("ContainerCreating"))

    assert replay(status, events=events)[0].cause == "container-error"
    assert replay(status, events=[*events, {"type": "Normal", "reason": "Pulling"}])[0].cause == "slow-start"


def test_a_volume_that_does_not_come_back_after_a_restart_is_blamed():
    events = [{"type": "Normal", "reason": "Pulled"}, {"reason": "FailedAttachVolume", "message": "Multi-Attach error"}]
    problem, _ = replay(containers(waiting("ContainerCreating")), events=events)

    assert (problem.cause, problem.words) == ("container-error", "Multi-Attach error")


@pytest.mark.parametrize(
    ("reason", "message", "quoted", "advice"),
    [
        ("FailedMount", "Unable to attach or mount volumes: timed out", "mount.nfs: access denied", "CSI driver"),
        ("FailedCreatePodSandBox", "no IP addresses available", "no IP addresses available", "network plugin"),
        ("FailedPrepareDynamicResources", "not registered", "not registered", "DRA driver"),
    ],
)
def test_the_last_step_that_failed_is_quoted_in_its_most_exact_words(reason, message, quoted, advice):
    events = [{"reason": "FailedMount", "message": "mount.nfs: access denied"}, {"reason": reason, "message": message}]
    problem, _ = replay(containers(waiting("ContainerCreating")), events=events)

    assert (problem.cause, problem.words) == ("container-error", quoted)
    assert advice in problem.advice


def test_a_rejection_is_no_eviction_though_its_event_comes_first():
    words = "The node had condition: [DiskPressure]. "
    member = notebook()
    member.failure = ending_in({"type": "Warning", "reason": "Evicted", "message": words})
    member.pod = {"status": {"phase": "Failed", "reason": "Evicted", "message": f"Pod was rejected: {words}"}}

    assert diagnose(member, 1, None).cause == "kubelet-rejected"


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ('Container notebook exceeded its local ephemeral storage limit "1Gi". ', "ephemeral-storage limit"),
        ("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ", "ephemeral-storage limit"),
        ("The node was low on resource: ephemeral-storage. ", "the node's conditions"),
    ],
)
def test_an_eviction_is_put_down_to_the_node_only_if_the_node_ran_low(message, advice):
    problem, _ = replay({"phase": "Failed", "reason": "Evicted", "message": message})

    assert problem.cause == "pod-failed"
    assert advice in problem.advice


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ('violates PodSecurity "restricted:latest": capabilities (container "istio-init" must not ...)', "webhook"),
        (f"{NO_CONSTRAINT} .initContainers[0].runAsUser: Invalid value: 0]", "webhook"),
        (f"{NO_CONSTRAINT} .containers[0].runAsUser: Invalid value: 7, .containers[1].runAsUser: ...]", "run_as_user"),
    ],
)
def test_run_as_user_is_blamed_only_when_our_own_container_is_refused(message, advice):
    problem, _ = replay(events=[{"kind": "StatefulSet", "reason": "FailedCreate", "message": message}])

    assert problem.cause == "security-refused"
    assert advice in problem.advice


def test_every_unknown_error_is_said_to_be_unknown_and_is_quoted():
    problems = [
        replay(scheduler="news")[0],
        replay(containers(waiting("CreateContainerError", "news")))[0],
        replay(events=[{"kind": "StatefulSet", "reason": "FailedCreate", "message": "news"}])[0],
        replay_cuda(warning="news"),
        replay_cuda(error="news"),
    ]

    assert all(each.summary.endswith("reason that gpuproof knows") and "news" in each.words for each in problems)


def test_a_pull_that_was_only_throttled_at_first_gives_its_later_error():
    statuses = [containers(waiting("ErrImagePull", words)) for words in ("pull QPS exceeded", "unauthorized")]

    assert replay([*statuses, containers(waiting("ImagePullBackOff"))])[0].words == "unauthorized"


def test_an_unknown_warning_is_quoted_and_not_explained():
    problem, _ = replay(containers(waiting("ContainerCreating")), events=[{"reason": "Novel", "message": "news"}])

    assert "no reason that gpuproof knows" in problem.summary
    assert problem.words == "Pod/Novel: news"


def test_preemption_is_not_put_down_to_a_culler():
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "for one"}
    problem, _ = replay({"conditions": [preempted]}, metadata={"deletionTimestamp": "now"})

    assert problem.summary.endswith("PreemptionByScheduler")
    assert "preempts" in problem.advice


def test_a_rate_limit_is_not_the_clusters_fault_even_without_its_event():
    refusal = "toomanyrequests: You have reached your unauthenticated pull rate limit."
    problem, _ = replay([containers(waiting("ErrImagePull", refusal)), containers(waiting("ImagePullBackOff"))])

    assert (problem.cause, problem.words) == ("pull-rate-limit", refusal)
    assert not find_cause(problem.cause).fails


def test_a_sidecars_rate_limit_does_not_hide_a_missing_image():
    limited = waiting("ErrImagePull", "429 Too Many Requests", image="docker.io/proxy:1")

    assert replay(containers(waiting("ErrImagePull", "not found"), proxy=limited))[0].cause == "image-pull"


@pytest.mark.parametrize("told_by", ["warning", "init_error"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (COUNT + "802: system not yet initialized", "no-fabric-manager"),
        (COUNT + "803: system has unsupported display driver / cuda driver combination", "driver-mismatch"),
        (COUNT + "804: forward compatibility was attempted on non supported HW", "driver-mismatch"),
        ("The NVIDIA driver on your system is too old (found version 11040).", "driver-too-old"),
        ("CUDA driver initialization failed, you might not have a CUDA gpu.", "cuda-init"),
        (COUNT + "2: out of memory", "cuda-init"),  # no work of ours has asked for any
        ("Found no NVIDIA driver on your system.", "no-cuda"),
        ("Torch not compiled with CUDA enabled", "no-cuda"),
    ],
)
def test_cuda_that_cannot_start_is_quoted(words, cause, told_by):
    problem = replay_cuda(**{told_by: words})

    assert (problem.cause, problem.nodes) == (cause, ["gpu-1"])
    assert words in problem.words
    assert (IMAGE in problem.summary) == (cause not in ("no-cuda", "no-fabric-manager"))


def test_nvml_that_does_not_match_the_driver_says_so():
    assert cause_of(PayloadError("nvml-error", "RM has detected an NVML/RM version mismatch.")) == "driver-mismatch"
    assert cause_of(PayloadError("nvml-error", "Unknown Error")) == "nvml-error"


def test_a_library_that_the_image_lacks_is_put_down_to_the_image():
    problem = replay_cuda(import_error="libcudnn.so.9: cannot open shared object file: No such file or directory")

    assert (problem.cause, IMAGE in problem.summary) == ("broken-image", True)
