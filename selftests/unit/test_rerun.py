"""--rerun, and where a run's folder goes, against an API server in memory."""

import json
from pathlib import Path

import pytest

from gpuproof.cli.run import with_checks_of
from gpuproof.core.outcome import Problem
from gpuproof.core.records.measuring import Judgement, Measurement, WorkloadRecord
from gpuproof.perf.baselines import record_baselines
from gpuproof.plugin.rerun import Repeat
from gpuproof.report.results import Check, Results
from gpuproof.site import load_site
from selftests.harness import Outcome, gpuproof, run
from selftests.unit.fake_api import gpu_node, gpu_pod
from selftests.unit.fake_cluster import start
from selftests.unit.site_folder import SiteFolder, statuses

INVENTORY = "tests/functional/test_inventory.py"
LISTED = "inventory: [{product: H100, nodes: [gpu-1, gpu-2, gpu-3], resources: {nvidia.com/gpu: 4}}]\n"
# Each check does what it is given only until the file `mended` exists.
CHECKS = """
import os, pytest
from gpuproof.core.outcome import *
from gpuproof.core.records.measuring import WorkloadRecord
from gpuproof.plugin.context import JOURNAL
def slow(*nodes): raise CheckFailed(Problem("slow-gpu", "slow", nodes=list(nodes)))
def test_sound(): pass
{marker}
def test_x(request, site):
    journal = request.node.stash[JOURNAL]
    journal.note(f"sample {{site.perf.matmul.sample}}, passes a cordon: {{site.passes_cordon_of('gpu-2')}}")
    if not os.path.exists("mended"):
        {body}
"""
ONE_POD = """
import os
from gpuproof.core.outcome import *
def test_one_pod(pods):
    if os.path.exists("mended"):
        return pods.launch(1).assert_all_ready()
    pods.launch(1, node="gpu-2")
    raise CheckFailed(Problem("cuda-init", "no CUDA", nodes=["gpu-2"]))
"""
MEASURED = "journal.record(WorkloadRecord(name='matmul', sizing='', sample=None, noun='', offered=1, covered=1))"


@pytest.fixture
def folder(pytester, api, monkeypatch):
    api.site_file.write_text(api.site_file.read_text() + LISTED)
    api.put("nodes", gpu_node("gpu-1", 4), gpu_node("gpu-2", 4), gpu_node("gpu-3", 4), gpu_node("cpu-1", 0, {}))
    return SiteFolder(pytester, api, monkeypatch)


def mended_after(folder, body, *arguments, marker=""):
    folder.write({"test_own.py": CHECKS.format(body=body, marker=marker)})
    earlier = folder.pytest(*arguments)
    assert earlier.status in (1, 10), earlier.output
    folder.write({"mended": ""})
    return earlier


def again(folder, earlier, *arguments):
    return folder.run(*with_checks_of(str(earlier.folder), list(arguments)), f"--rerun={earlier.folder}")


@pytest.mark.parametrize(
    ("body", "marker", "nodes", "why"),
    [
        ("slow('gpu-2')", "", ["gpu-2"], ""),
        ("journal.could_not_verify('busy', ['gpu-3']); slow('gpu-1')", "", ["gpu-1", "gpu-3"], ""),
        ("journal.could_not_verify('no baseline'); slow('gpu-1')", "", [], "is not about certain nodes"),
        ("assert False", "", [], "is not about certain nodes"),
        ("slow('gpu-2')", "@pytest.mark.at_scale", [], "test_x needs them together"),
        ("slow('gpu-2', 'cpu-1')", "", [], "cpu-1 cannot be tested alone"),
        (f"{MEASURED}; slow('gpu-2')", "", [], "matmul has no baseline"),
    ],
)
def test_it_repeats_what_did_not_pass_on_the_nodes_concerned(body, marker, nodes, why, folder):
    earlier = mended_after(folder, body, marker=marker)
    repeated = again(folder, earlier).expect("passed")
    scope = repeated.results["scope"]

    assert list(statuses(repeated)) == ["test_own.py::test_x"]
    assert (scope["nodes"], scope["rerun"]["run_id"]) == (nodes, earlier.results["run_id"])
    assert why in " ".join(repeated.results["notes"])


@pytest.mark.parametrize(("judge", "nodes"), [("baseline", ["gpu-2"]), ("siblings", [])])
def test_a_device_that_only_its_siblings_showed_to_be_slow_is_compared_with_them_again(judge, nodes, api, tmp_path):
    slow = Measurement(
        "H100", "matmul", "", "fp32", "gpu-2", "GPU-a", 1, "x", judgements=[Judgement(judge, 2, 2, "slow")]
    )
    record_baselines(tmp_path / "b.yaml", [slow], simulated=False)
    record = WorkloadRecord(name="matmul", sizing="", sample=None, noun="", offered=1, covered=1, measurements=[slow])
    check = Check(id="x", status="failed", problems=[Problem("slow-gpu", "", nodes=["gpu-2"])], records=[record])
    earlier = Results(run_id="a", simulated=False, gpuproof="1", started="", checks=[check])
    site = load_site(api.site_file, [f"perf.baselines={tmp_path}/b.yaml"])

    assert Repeat(tmp_path, earlier, has_own_nodes=False).nodes_concerned(site)[0] == nodes


@pytest.mark.parametrize(
    ("then", "verdict", "landed"),
    [("free", "passed", "gpu-2"), ("busy", "incomplete", "gpu-1"), ("gone", "passed", "gpu-1")],
)
def test_one_pod_cannot_pass_by_landing_on_another_node(then, verdict, landed, folder, api):
    api.admit = lambda plural, item: plural == "pods" and start(item)
    folder.write({"test_pod.py": ONE_POD})
    earlier = mended_after(folder, "assert False")  # which names no node, so all are used again
    if then == "busy":
        api.put("pods", gpu_pod("thesis", 4, "gpu-2"))
    elif then == "gone":
        del api.objects["nodes", "gpu-2"]
    repeated = again(folder, earlier).expect(verdict)

    assert [record["members"][0]["node"] for record in repeated.records("launch")] == [landed]
    if then == "busy":
        assert repeated.collected("reasons") == ["none of its pods ran where it failed earlier: gpu-2"]
        assert again(folder, repeated).expect("incomplete").results["scope"]["nodes"] == ["gpu-2"]


def test_a_notebook_of_a_hub_is_not_confined_since_it_could_then_never_start(api, tmp_path):
    check = Check(id="x", markers=["needs_jupyter"], problems=[Problem("cuda-init", "", nodes=["gpu-2"])])
    repeat = Repeat(tmp_path, Results(run_id="a", simulated=False, gpuproof="1", started="", checks=[check]), False)
    hub = "notebooks.hub={url: 'https://hub.example', token_file: token, namespace: hub}"

    assert repeat.nodes_concerned(load_site(api.site_file))[0] == ["gpu-2"]
    assert repeat.nodes_concerned(load_site(api.site_file, [hub])) == ([], "the hub chooses the node for x")


@pytest.mark.parametrize("sampled", [[], ["--set=perf.matmul.sample=3"]])
def test_it_keeps_the_earlier_options_but_no_sample_that_could_miss_the_device(sampled, folder):
    earlier = mended_after(folder, "slow('gpu-2')", "--preset=smoke", "--set=limits.max_gpus=2", *sampled)
    repeated = again(folder, earlier).expect("passed")

    assert (repeated.results["scope"]["preset"], repeated.results["scope"]["overrides"]) == (
        "smoke",
        ["limits.max_gpus=2"],
    )
    assert ["sample 3" in run.collected("notes")[0] for run in (earlier, repeated)] == [True, False]


@pytest.mark.parametrize("named", [[], ["--node=gpu-1,gpu-2"]])
def test_it_passes_a_cordon_only_where_someone_named_the_node(named, folder, api):
    earlier = mended_after(folder, "slow('gpu-2')", *named)
    api.objects["nodes", "gpu-2"]["spec"]["unschedulable"] = True
    repeated = again(folder, earlier)

    assert repeated.results["scope"]["nodes"] == ["gpu-2"]
    assert repeated.collected("notes")[0].endswith(f"passes a cordon: {bool(named)}")
    assert ("add --node gpu-2" in repeated.output) == (not named)


def test_it_is_never_a_whole_semester(folder):
    earlier = mended_after(folder, "slow('gpu-2')", "--preset=semester")
    insisting = again(folder, earlier, "--preset=semester").expect("incomplete")

    assert again(folder, earlier).expect("passed").results["scope"]["preset"] is None
    assert "--rerun repeats only a part of an earlier run" in insisting.results["scope"]["reductions"]


@pytest.mark.parametrize(
    ("now", "says"),
    [("def test_renamed(): pass", "not found or not selected"), ("def test_x(): raise NotApplicable", "nodes alone")],
)
def test_a_check_cannot_pass_by_being_gone(now, says, folder):
    other = CHECKS.format(body="slow('gpu-2')", marker="")
    folder.write({"test_other.py": other})
    earlier = mended_after(folder, "slow('gpu-2')")
    folder.write({"test_own.py": f"from gpuproof.core.outcome import *\n{now}"})
    repeated = again(folder, earlier).expect("incomplete")

    assert statuses(repeated) == {"test_other.py::test_x": "passed", "test_own.py::test_x": "not verified"}
    assert says in " ".join(repeated.collected("reasons"))


def test_a_file_that_did_not_load_is_repeated_whole(folder):
    folder.write({"test_own.py": "import nothing_of_this_name"})
    earlier = folder.pytest()
    folder.write({"test_own.py": "def test_x(): pass\ndef test_y(): pass"})

    assert len(statuses(again(folder, earlier).expect("passed"))) == 2


def test_what_cannot_be_repeated_is_refused(folder):
    earlier = mended_after(folder, "slow('gpu-2')")
    passed = folder.pytest().expect("passed")
    refusals = {
        "nothing to repeat": folder.pytest(f"--rerun={passed.folder}"),
        "No such file": folder.pytest("--rerun=nowhere"),
        "needs the folder": folder.pytest("--rerun="),
        "this one would be on the cluster other": folder.pytest(f"--rerun={earlier.folder}", "--set=name=other"),
    }

    for says, refused in refusals.items():
        assert (refused.status, says in refused.output, refused.folder.exists()) == (4, True, False), refused.output


def test_the_command_needs_only_the_folder_and_new_runs_go_into_the_history(folder, api, tmp_path):
    api.site_file.write_text(api.site_file.read_text() + "history: runs\n")
    api.put("nodes", gpu_node("gpu-2", 3))
    run(tmp_path / "first", "--site", api.site_file, INVENTORY).expect("failed")
    api.put("nodes", gpu_node("gpu-2", 4))
    done = gpuproof("run", "--rerun", tmp_path / "first", "-n1", cwd=folder.path)
    (written,) = (api.site_file.parent / "runs").iterdir()
    repeated = Outcome(done.returncode, done.stdout + done.stderr, written).expect("passed")

    assert list(repeated.records("fleet")[0]["nodes"]) == ["gpu-2"]
    assert not (folder.path / "reports").exists()


def test_a_run_of_the_first_release_can_be_repeated(tmp_path):
    stored = next(Path(__file__).parents[1].glob("data/release-c3e4cab/**/results.json"))
    results = json.loads(stored.read_text()) | {"verdict": "failed"}
    results["checks"][0]["status"] = "failed"
    (tmp_path / "results.json").write_text(json.dumps(results))
    listed = gpuproof("run", "--sandbox", "--rerun", tmp_path, "--collect-only", cwd=tmp_path).stdout

    assert {line for line in listed.splitlines() if "::" in line} == {
        check["id"] for check in results["checks"] if check["status"] in ("failed", "not verified")
    }
