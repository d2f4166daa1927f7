"""The simulated kubelet must report what the real one does: status, conditions, events, logs and exec."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from selftests.harness import eventually
from selftests.node.machinery import images
from selftests.node.twins import NODES, Twin

WAITS = {"command": ["sleep", "600"]}
FAILS = {"command": ["sh", "-c", "echo last words; exit 3"]}
MOUNTS_HOME = {"volumeMounts": [{"name": "home", "mountPath": "/opt/app-root/src"}]}
WITH_HOME = {"volumes": [{"name": "home", "emptyDir": {}}], "terminationGracePeriodSeconds": 30}


def jupyter(**probed_paths):
    """The start-up probe holds the others back until the server answers, however busy the machine is."""
    probes = {
        f"{kind}Probe": {"httpGet": {"path": path, "port": 8888}, "periodSeconds": 1, "timeoutSeconds": 30}
        for kind, path in {"startup": "/notebook/a/b/api", **probed_paths}.items()
    }
    # A kubelet drops the warnings about a pod after the first 25.
    probes["startupProbe"] |= {"periodSeconds": 4, "failureThreshold": 24}
    return {"env": [{"name": "NOTEBOOK_ARGS", "value": "--ServerApp.base_url=/notebook/a/b"}], **MOUNTS_HOME, **probes}


def phase_is(phase):
    return lambda status: status["phase"] == phase


def waits_with(reason):
    return lambda status: status["state"].get("waiting", {}).get("reason") == reason


def is_ready(status):
    return status.get("ready")


def has_ended(status):
    return status["phase"] in ("Succeeded", "Failed") and "terminated" in status["state"] and not has_sandbox(status)


def has_sandbox(status):
    return status["conditions"].get("PodReadyToStartContainers", {}).get("status") == "True"


# Name: the container, the rest of the pod, the state to compare in, and words of the last event to wait for.
CASES = {
    "running": (WAITS | {"image": images.WORKBENCH}, {}, is_ready, "Started"),
    "completed": ({"command": ["echo", "done"]}, {}, has_ended, "Started"),
    "failed": (FAILS, {}, has_ended, "Started"),
    "no-such-program": ({"command": ["absent"]}, {}, has_ended, "Error: failed to create"),
    "pull-failed": ({"image": "registry.example/absent:1"}, {}, waits_with("ErrImagePull"), "Error: ImagePullBackOff"),
    "back-off": ({"image": "registry.example/absent:1"}, {}, waits_with("ImagePullBackOff"), "Error: ImagePullBackOff"),
    "crash-loop": (FAILS, {"restartPolicy": "Always"}, waits_with("CrashLoopBackOff"), "Back-off"),
    "probed": (jupyter(readiness="/notebook/a/b/api"), WITH_HOME, is_ready, "Started"),
    "unready": (jupyter(readiness="/api"), WITH_HOME, lambda status: status.get("started"), "statuscode: 404"),
    "not-alive": (jupyter(liveness="/api"), WITH_HOME, has_ended, "Stopping"),
    "no-config-map": (
        WAITS | MOUNTS_HOME,
        {"volumes": [{"name": "home", "configMap": {"name": "absent"}}]},
        waits_with("ContainerCreating"),
        "MountVolume",
    ),
    "too-many-gpus": (WAITS | {"resources": {"limits": {"nvidia.com/gpu": "999"}}}, {}, phase_is("Failed"), "Allocate"),
}
COMMANDS = {
    "streams-and-status": (["sh", "-c", "echo out; echo err >&2; exit 7"], None),
    "input": (["python3", "-c", "print(input().upper())"], "quiet"),
    "killed": (["sh", "-c", "kill -9 $$"], None),
    "no-such-program": (["absent"], None),
}


@pytest.fixture(scope="module")
def make_twins(cluster):
    made = []

    def make(name, container, spec):
        made.extend(Twin(cluster, name, kind, container, **spec) for kind in NODES)
        return made[-2:]

    yield make
    for twin in made:
        twin.delete()
        twin.watch.stop()


@pytest.fixture(scope="module")
def twins(make_twins):
    return {name: make_twins(name, container, spec) for name, (container, spec, _, _) in CASES.items()}


def assert_alike(pair, look):
    with ThreadPoolExecutor() as pool:
        simulated, real = pool.map(look, pair)
    assert simulated == real
    return real


def events_up_to(words):
    def look(twin):
        eventually(lambda: any(words in message for *_, message in twin.events()))
        return sorted(twin.events(), key=str)

    return look


@pytest.mark.parametrize("name", CASES)
def test_status_and_conditions(name, twins):
    assert_alike(twins[name], lambda twin: twin.status_when(CASES[name][2]))


@pytest.mark.parametrize("name", CASES)
def test_events(name, twins):
    assert_alike(twins[name], events_up_to(CASES[name][3]))


@pytest.mark.parametrize("previous", [False, True], ids=["current", "previous"])
@pytest.mark.parametrize("name", ["running", "failed", "no-such-program", "no-config-map", "too-many-gpus"])
def test_log(name, previous, twins):
    assert_alike(twins[name], lambda twin: twin.status_when(CASES[name][2]) and twin.log(previous=previous))


@pytest.mark.parametrize("name", COMMANDS)
def test_exec(name, twins):
    arguments, line = COMMANDS[name]

    assert_alike(twins["running"], lambda twin: twin.status_when(is_ready) and twin.execute(*arguments, line=line))


@pytest.mark.parametrize("name", ["failed", "no-config-map"])
def test_exec_where_nothing_runs(name, twins):
    assert_alike(twins[name], lambda twin: twin.status_when(CASES[name][2]) and twin.execute("true"))


@pytest.mark.parametrize("ending", ["deletion", "deadline"])
def test_pod_that_is_ended_under_a_command(ending, make_twins):
    def end_it(twin):
        twin.status_when(is_ready)
        end = twin.delete if ending == "deletion" else twin.shorten_deadline
        return twin.execute("sh", "-c", "echo begun; exec sleep 600", meanwhile=end)

    pair = make_twins(ending, WAITS, {})

    assert assert_alike(pair, end_it) == (137, "begun\n", "")
    assert_alike(pair, lambda twin: twin.status_when(has_ended))
    assert_alike(pair, events_up_to("Stopping"))
