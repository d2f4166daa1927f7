"""Two courses through a real hub, kubelet, containers and JupyterLab. Only the GPU is simulated."""

import shutil

import nbformat
import yaml

from gpuproof.sandbox.nodes.volumes import DATASETS, fill_shared_data
from gpuproof.sandbox.world.hub import HUB_NAMESPACE
from selftests.harness import ROOT, SHIPPED_RBAC, eventually, settings
from selftests.node.machinery import hub, images, openshift

CLAIMS = f"/api/v1/namespaces/{HUB_NAMESPACE}/persistentvolumeclaims"
IN_JUPYTERLAB = """
import os, urllib.request
lab = f"http://127.0.0.1:8888{os.environ['JUPYTERHUB_SERVICE_PREFIX']}lab"
asked = urllib.request.Request(lab, headers={"Authorization": f"token {os.environ['JUPYTERHUB_API_TOKEN']}"})
assert b"<title>JupyterLab</title>" in urllib.request.urlopen(asked).read()
"""


def prepare_the_hub(cluster, folder):
    """As its administrator would: the shipped Role in its namespace, and the course's data on a volume."""
    (cluster.folder / hub.WANTED).touch()
    eventually((cluster.folder / hub.SETTINGS).exists, 180)
    for item in (item for item in SHIPPED_RBAC if item["kind"] in ("Role", "RoleBinding")):
        cluster.create(item | {"metadata": item["metadata"] | {"namespace": HUB_NAMESPACE}})
    spec = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": DATASETS}, "spec": spec | {"storageClassName": openshift.STORAGE_CLASS}}
    cluster.client.call("POST", CLAIMS, claim)
    volume = eventually(lambda: cluster.client.call("GET", f"{CLAIMS}/{DATASETS}")["spec"].get("volumeName"))
    fill_shared_data(folder)
    shutil.copy(folder / "volumes" / DATASETS / "points.csv", openshift.VOLUMES / volume)
    return yaml.safe_load((cluster.folder / hub.SETTINGS).read_text())


def test_two_courses_run_their_labs_through_a_real_hub(cluster, check, tmp_path):
    notebooks = prepare_the_hub(cluster, tmp_path)
    cells = [
        IN_JUPYTERLAB,
        "users = !id -u\nassert users == ['1000']",
        "%time total = sum(range(10))",
        "assert total == 45",
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "sums.ipynb")
    both = {"students": 2, "node_selector": hub.ON_THE_NODE}
    vision = {"name": "vision", "profile": "gpu", "image": images.HUB_WORKBENCH, "env": {"DATA": "/data"}}
    vision |= {
        "volumes": [{"claim": DATASETS, "path": "/data"}],
        "notebook": f"{ROOT}/examples/courses/labs/lab1.ipynb",
    }
    statistics = {"name": "statistics", "profile": "cpu", "claim": "none", "notebook": f"{tmp_path}/sums.ipynb"}

    courses = settings(notebooks=notebooks, courses=[both | vision, both | statistics])
    outcome = check("tests/scale/test_courses.py", *courses).expect("passed")

    trained, summed = outcome.records("course")
    assert [(each["finished"], each["started_with"]) for each in (trained, summed)] == [
        (2, {"statistics": 2}),
        (2, {"vision": 2}),
    ]
    assert [name.split()[0] for name in trained["frameworks"]] == ["torch"]
    assert [cell["together"]["count"] for cell in trained["cells"] + summed["cells"]] == [2] * 9
    assert not [note for note in outcome.collected("notes") if "shell line" in note]
    assert [claim["metadata"]["name"] for claim in cluster.items(CLAIMS)] == [DATASETS]
