"""Workloads that a site adds, in YAML or as a class."""

from selftests.harness import gpuproof, settings

OWN = ["-k", "own_workloads"]
RATE = {"pattern": r"^rate: (\S+)$", "unit": "images/s", "sample": 2, "gpu": False}
AS_A_CLASS = """
from gpuproof.workloads import Figure, Workload

class Echo(Workload):
    name, command, sample = "echo", ("cat", "figure"), 1

    def before(self, shell):
        shell.run("sh", "-c", "echo 12.5 > figure")

    def figures(self, log):
        return {"latency": Figure(float(log), "ms", lower_is_better=True)}

def test_echo(survey):
    survey(Echo()).assert_healthy()
"""


def test_a_command_is_judged_against_its_recorded_baseline(healthy, tmp_path):
    def timed(folder, seconds):
        steps = {"before": f"echo rate: {seconds} > log", "command": ["cat", "log"], "after": "rm log"}
        workload = RATE | steps | {"name": "solver", "unit": "s", "better": "lower", "static_cpu_manager": True}
        keys = settings(perf__workloads=[workload | {"cpu": "3"}], perf__baselines=str(tmp_path / "baselines.yaml"))
        return healthy.run(tmp_path / folder, *OWN, *keys)

    assert "wants the static CPU manager" in timed("first", 10).expect("incomplete").output
    assert gpuproof("baseline", "record", tmp_path / "first", "--out", tmp_path / "baselines.yaml").returncode == 0
    timed("faster", 5).expect("passed")
    slow = timed("slower", 12).expect("failed").collected("problems")
    assert {problem["details"]["result"] for problem in slow} == {"12 s (baseline 10, bound 11.11)"}


def test_each_bad_log_is_a_named_failure(healthy, tmp_path):
    commands = {
        "empty": ("true", "no-figure"),
        "truncated": ("printf 'noise\\nrate:'", "no-figure"),
        "nan": ("echo rate: nan", "no-figure"),
        "unproved": ("echo rate: 5", "wrong-results"),
        "crashed": ("echo rate: 5; echo VERIFIED; exit 3", "command-failed"),
        "hung": ("sleep 600", "payload-hung"),
    }
    common = RATE | {"proof": "^VERIFIED$", "sample": 1}
    workloads = [common | {"name": name, "command": command} for name, (command, _) in commands.items()]
    workloads[-1]["timeout"] = "1s"
    outcome = healthy.run(tmp_path, *OWN, *settings(perf__workloads=workloads)).expect("failed")

    assert [problem["cause"] for problem in outcome.collected("problems")] == [cause for _, cause in commands.values()]


def test_a_workload_can_be_one_small_class(healthy, tmp_path):
    (tmp_path / "test_own.py").write_text(AS_A_CLASS)
    outcome = healthy.run(tmp_path / "out", tmp_path / "test_own.py", "-k", "test_echo").expect("incomplete")

    measurements = outcome.records("workload")[0]["measurements"]
    assert {(each["value"], each["unit"], each["device"][:4]) for each in measurements} == {
        (12.5, "ms", "GPU-"),
        (12.5, "ms", "MIG-"),
    }
