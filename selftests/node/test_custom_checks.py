"""A site's own checks, from its own repository, on the real node."""

from selftests.harness import eventually, run
from selftests.node.machinery import images, openshift
from selftests.node.machinery.worker import NODE

DATA_SET = '''
def test_the_data_set_is_readable(cluster, pods):
    """A pod on each GPU node reads the course's data."""
    for node in cluster.gpu_nodes:                       # name, labels, devices
        cohort = pods.launch(1, node=node.name, env={"DATA": "/data"}, volumes=[{"claim": "datasets", "path": "/data"}])
        cohort.assert_all_ready()
        (pod,) = cohort                                  # name, namespace, node, ip, run(...), logs()
        assert pod.run("sh", "-c", "ls $DATA").status == 0         # status, output
'''
THE_REST = f"""
import ipaddress

from kubernetes.client import CoreV1Api

def test_a_pod_without_a_claim(cluster, pods, image):
    volumes = [{{"claim": "datasets", "path": "/data"}}]
    cohort = pods.launch(claim="none", node="{NODE.name}", image=image, volumes=volumes)
    cohort.assert_all_ready()
    pod = cohort[0]

    assert pod.run("cat", "/data/rows.csv").output == "1,2"
    assert "Read-only file system" in pod.run("touch", "/data/new").output
    assert pod.run("sh", "-c", "exit 7").status == 7
    assert ipaddress.ip_address(pod.ip) and pod.ip in pod.run("ip", "address").output
    stored = CoreV1Api(cluster.api).read_namespaced_pod(pod.name, pod.namespace)
    assert stored.spec.node_name == pod.node and list(stored.spec.containers[0].resources.limits) == ["cpu", "memory"]

def test_a_command_that_ends(pods, image):
    cohort = pods.launch(image=image, command="echo $GREETING", env={{"GREETING": "hello"}})
    cohort.assert_all_succeed()

    assert cohort[0].logs() == "hello\\n"

def test_a_command_that_fails(pods, image):
    pods.launch(image=image, command="echo no such licence; exit 3").assert_all_succeed()
"""
CONFTEST = f"""
import pytest

@pytest.fixture
def image():
    return "{images.NO_PYTHON}"
"""
CLAIMS = "/api/v1/namespaces/gpuproof/persistentvolumeclaims"


def test_own_checks_run_commands_and_read_a_volume_that_outlives_them(cluster, site, tmp_path):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "datasets"}, "spec": spec | {"storageClassName": openshift.STORAGE_CLASS}}
    cluster.client.call("POST", CLAIMS, claim)
    volume = eventually(lambda: cluster.client.call("GET", f"{CLAIMS}/datasets")["spec"].get("volumeName"))
    (openshift.VOLUMES / volume / "rows.csv").write_text("1,2")
    (tmp_path / "tests").mkdir()
    for name, text in {"conftest.py": CONFTEST, "tests/test_data.py": DATA_SET, "tests/test_rest.py": THE_REST}.items():
        (tmp_path / name).write_text(text)

    outcome = run(tmp_path / "out", "--site", site, "-n", "2", "./tests", cwd=tmp_path).expect("failed")

    statuses = {check["id"].rpartition("::")[2]: check["status"] for check in outcome.results["checks"]}
    assert statuses.pop("test_a_command_that_fails") == "failed"
    assert list(statuses.values()) == ["passed"] * 3, outcome.output
    assert [(each["cause"], each["words"]) for each in outcome.collected("problems")] == [("exited", "no such licence")]
    assert outcome.results["leftovers"] == []
    assert "deletionTimestamp" not in cluster.client.call("GET", f"{CLAIMS}/datasets")["metadata"]
