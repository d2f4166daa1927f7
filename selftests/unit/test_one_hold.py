"""Several workloads in one pod on each device, as the checks of one run take their turns."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from gpuproof.core.outcome import CheckFailed, NotVerified
from gpuproof.kube.errors import ExecCutOff, ExecTimedOut
from gpuproof.payload.protocol import PayloadError
from gpuproof.perf import hold
from gpuproof.perf.burn_progress import burn_progress
from gpuproof.perf.past import NO_PAST, Past
from gpuproof.perf.run import survey
from gpuproof.perf.selected import SelectedWorkloads
from gpuproof.workloads.catalog import SHARE_PODS
from selftests.unit.fake_api import gpu_pod
from selftests.unit.fake_cluster import open_cluster
from selftests.unit.fake_payloads import Pods, until

TWO_NODES = {"a": 2, "b": 2}


@pytest.fixture
def run_of(api, tmp_path, monkeypatch):
    """A run that has selected these workloads' checks. `check` runs one of them, and returns its journal."""
    monkeypatch.setattr(hold, "FLEET_IS_FRESH_SECONDS", 0)

    def prepare(names, *overrides, nodes=TWO_NODES, slices=False, past=NO_PAST):
        run = Pods(api, monkeypatch, nodes, slices)
        run.trouble, admit = None, api.admit

        def check(name):
            with closing(open_cluster(api, tmp_path, overrides)) as cluster:
                del api.objects["nodes", "gpu-1"], api.objects["nodes", "gpu-2"]
                api.admit, run.cluster = admit, cluster
                try:
                    survey(
                        cluster, name, past, SelectedWorkloads(tmp_path, names, lambda: run.trouble)
                    ).assert_healthy()
                except CheckFailed as failure:
                    cluster.journal.fail(failure.problems)
                except NotVerified as reason:
                    cluster.journal.could_not_verify(str(reason))
            return cluster.journal

        run.check = check
        return run

    return prepare


def record(journal, kind="workload"):
    (found,) = (each for each in journal.records if each.kind == kind)
    return found


def outcome(journal):
    return [(each.cause, *each.devices) for each in journal.problems], journal.gaps, record(journal).covered


def fails(workload, uuid, error):
    def answer(*asked):
        if asked == (workload, uuid):
            raise error

    return answer


def test_each_device_is_claimed_once_and_timed_before_it_burns(run_of):
    run = run_of(SHARE_PODS)
    journals = [run.check(name) for name in reversed(SHARE_PODS)]

    assert [outcome(each) for each in journals] == [([], [], 4)] * 7
    assert list(run.claims.values()) == list(run.starts.values()) == [1] * 4
    assert [name for name, uuid in run.ran if uuid == "GPU-a-0"] == list(SHARE_PODS)
    assert SHARE_PODS[-1] == "burn"
    assert (record(journals[0], "gpu-time").devices, record(journals[0], "gpu-time").work_minutes) == (4, 2.8)


def test_a_workload_selected_alone_runs_alone_and_a_repeated_check_measures_again(run_of):
    run = run_of(["matmul", "burn"])
    for name in ("matmul", "burn", "burn"):
        run.check(name)

    assert [name for name, uuid in run.ran if uuid == "GPU-a-0"] == ["matmul", "burn", "burn"]


def test_a_crash_fails_only_its_own_check_and_the_next_workload_starts_afresh(run_of):
    run = run_of(["matmul", "health", "burn"])
    run.answer = fails("matmul", "GPU-a-1", PayloadError("wrong-results", "off by 1"))
    health, matmul, burn = map(run.check, ["health", "matmul", "burn"])

    assert outcome(matmul) == ([("wrong-results", "GPU-a-1")], [], 3)
    assert outcome(health) == outcome(burn) == ([], [], 4)
    assert f"{matmul.problems[0].subjects[0]}.yaml" in matmul.evidence
    assert (run.starts["GPU-a-1"], run.starts["GPU-a-0"], max(run.claims.values())) == (2, 1, 1)


@pytest.mark.parametrize("order", [("burn", "matmul"), ("matmul", "burn")])
def test_a_pod_that_does_not_start_fails_only_the_workloads_that_miss_it(run_of, order):
    run = run_of(["matmul", "burn"], "perf.burn.sample=2", nodes={"a": 1, "b": 1, "c": 1})
    run.broken_nodes = {"c"}
    journals = {name: run.check(name) for name in order}

    assert outcome(journals["burn"]) == ([], [], 2)
    assert [each.nodes for each in journals["matmul"].problems] == [["c"]]
    assert record(journals["matmul"]).covered == 2


def test_after_a_hang_the_other_workloads_get_a_new_pod(run_of):
    run = run_of(["matmul", "burn"])
    run.answer = fails("matmul", "GPU-a-1", ExecTimedOut("too long"))

    assert outcome(run.check("burn")) == ([], [], 4)
    assert outcome(run.check("matmul")) == ([("payload-hung", "GPU-a-1")], [], 3)
    assert (run.claims["GPU-a-1"], run.claims["GPU-b-1"], run.ran.count(("burn", "GPU-a-0"))) == (2, 1, 1)


def test_a_broken_connection_repeats_a_short_workload_but_not_a_burn(run_of):
    run = run_of(["matmul", "burn"])

    def answer(name, uuid):
        if uuid == "GPU-a-0" and run.ran.count((name, uuid)) == 1:
            raise ExecCutOff("closed")

    run.answer = answer

    assert outcome(run.check("matmul")) == ([], [], 4)
    problems, (gap,), covered = outcome(burn := run.check("burn"))
    assert (problems, "[connection-lost]" in gap, covered) == ([], True, 3)
    assert [len(each.points) for each in record(burn, "burn").series if each.device != "GPU-a-0"] == [1] * 3


def test_a_fill_that_lost_its_connection_is_not_repeated_beside_itself(run_of):
    run = run_of(["memory-fill", "matmul"])
    run.answer = fails("memory-fill", "GPU-a-0", ExecCutOff("closed"))
    problems, (gap,), _ = outcome(run.check("memory-fill"))

    assert (problems, "[connection-lost]" in gap, run.ran.count(("memory-fill", "GPU-a-0"))) == ([], True, 1)
    assert outcome(run.check("matmul")) == ([], [], 4)


def test_a_node_goes_back_while_another_still_works(run_of):
    run = run_of(["matmul", "burn"])
    run.answer = lambda name, uuid: "-b-" in uuid and until(lambda: run.held == {"GPU-b-0", "GPU-b-1"})
    journal = run.check("matmul")

    assert outcome(journal) == ([], [], 4)
    assert (record(journal, "launch").ready, sorted(record(journal, "launch").nodes)) == (4, ["a", "b"])


def test_a_tenant_who_comes_during_the_timings_is_spared_the_burn(run_of, api):
    run = run_of(["matmul", "burn"], "perf.matmul.sample=3", "perf.burn.sample=3", nodes={"a": 7}, slices=True)
    run.answer = lambda name, uuid: api.put("pods", gpu_pod("thesis", 1, "a"))
    run.check("matmul")

    assert run.check("burn").gaps == ["3 devices on a may share a card with someone else's pod, so burn spared them"]
    assert {name for name, _ in run.ran} == {"matmul"}


def test_a_cards_slices_wait_for_a_late_one_but_not_for_a_broken_one(run_of):
    run, warm = run_of(["burn"], nodes={"a": 8}, slices=True), set()

    def warm_up(name, uuid):
        if uuid == "MIG-a-0":
            raise PayloadError("wrong-results", "it never warmed up")
        if uuid == "MIG-a-1":  # the lone slice of the other card waits for nobody
            until(lambda: len(warm) == 5 and ("burn", "MIG-a-7") in run.ran)
        warm.add(uuid)

    run.warm_up = warm_up
    run.answer = lambda name, uuid: 100 if len(warm) == 6 or uuid == "MIG-a-7" else 1

    assert outcome(run.check("burn")) == ([("wrong-results", "GPU-a-card0", "MIG-a-0")], [], 7)
    assert len(run.ran) == 7


@pytest.mark.parametrize("cause", ["slow-gpu", "wrong-results"])
def test_seven_bad_slices_are_one_problem_with_what_a_ticket_needs(run_of, cause):
    run = run_of(["matmul"], nodes={"a": 7, "b": 7, "c": 7}, slices=True)

    def answer(name, uuid):
        if "-b-" in uuid and cause == "wrong-results":
            raise PayloadError(cause, "off by 1")
        return 70 if "-b-" in uuid else None

    run.answer = answer
    (problem,) = run.check("matmul").problems

    assert (problem.cause, problem.nodes, len(problem.devices)) == (cause, ["b"], 8)
    assert "slices of GPU-b-card0" in problem.summary
    ticket = {"card": "GPU-b-card0", "PCI address": "0000:17:00.0", "serial number": "S-GPU-b-card0"}
    assert ticket.items() <= problem.details.items()


@pytest.mark.parametrize(
    ("cause", "words", "serial"),
    [
        ("payload-crashed", "CUDA error: unspecified launch failure", "S-GPU-a-1"),
        ("nvml-error", "NVML failed in nvmlDeviceGetTemperature: GPU is lost", "S-GPU-a-1"),
        ("payload-crashed", "No module named 'numpy'", None),
    ],
)
def test_a_crash_gives_what_a_ticket_needs_if_the_card_may_have_caused_it(run_of, cause, words, serial):
    run = run_of(["burn"], nodes={"a": 2})
    run.answer = fails("burn", "GPU-a-1", PayloadError(cause, words))
    (problem,) = run.check("burn").problems

    assert (problem.cause, problem.details.get("serial number")) == (cause, serial)


def test_waves_cover_the_fleet_under_the_cap_and_judge_siblings_at_the_end(run_of):
    run = run_of(["matmul", "health"], "limits.max_gpus=3", nodes={"a": 2, "b": 2, "c": 3, "d": 1})
    run.answer = lambda name, uuid: 80 if "-a-" in uuid else None  # the first wave has no better sibling to go by

    assert outcome(run.check("matmul")) == ([("slow-gpu", "GPU-a-0"), ("slow-gpu", "GPU-a-1")], [], 8)
    assert outcome(run.check("health")) == ([], [], 8)
    assert (run.most_held, run.ran.count(("matmul", "GPU-a-0")), run.claims["GPU-b-0"]) == (3, 2, 1)


def test_a_wave_has_only_so_many_pods_but_never_splits_a_node(run_of):
    run = run_of(["matmul"], "perf.pods_per_wave=2", nodes={"a": 1, "b": 3, "c": 1})
    journal = run.check("matmul")

    assert outcome(journal) == ([], [], 5)
    assert [each.size for each in journal.records if each.kind == "launch"] == [2, 3]


def test_a_passing_slowness_in_the_first_wave_is_no_failure(run_of):
    run = run_of(["matmul"], "limits.max_gpus=1", nodes={"a": 1, "b": 1, "c": 1})
    run.answer = lambda name, uuid: 60 if len(run.ran) == 1 else None

    assert outcome(run.check("matmul")) == ([], [], 3)


def test_a_node_larger_than_the_cap_or_taken_meanwhile_is_not_verified(run_of, api):
    run = run_of(["matmul"], "limits.max_gpus=2", nodes={"a": 2, "b": 3, "c": 2})
    run.answer = lambda name, uuid: api.put("pods", gpu_pod("thesis", 2, "c"))
    journal = run.check("matmul")

    assert list(journal.gap_nodes.values()) == [["b"], ["c"]]
    assert "limits.max_gpus allowed measuring 2 of 3 devices on b" in journal.gaps[0]
    assert (run.most_held, record(journal).covered, record(journal).busy, record(journal).failed) == (2, 4, 2, 0)


def test_one_uuid_in_two_waves_counts_once(run_of, monkeypatch):
    run = run_of(["health"], "limits.max_gpus=1", nodes={"a": 1, "b": 1})
    monkeypatch.setattr(run, "describe", lambda pod: {"uuid": "GPU-0", "card_uuid": "GPU-0", "name": "H100"})

    assert outcome(run.check("health")) == ([], ["1 devices were not measured, or have the UUID of another"], 1)


def test_samples_and_waves_take_the_nodes_that_waited_longest(run_of):
    class Known(Past):
        def last_measured(self, workload, node, card=None):
            return {"a": 30, "b": 20, "c": 10}[node]

    nodes = {"a": 1, "b": 1, "c": 1}
    run = run_of(["health"], "limits.max_gpus=1", "perf.health.sample=2", nodes=nodes, past=Known())
    run.check("health")

    assert run.ran == [("health", "GPU-c-0"), ("health", "GPU-b-0")]


def test_an_interruption_keeps_whole_findings_and_failures_and_the_rest_is_measured_again(run_of):
    run = run_of(["matmul", "wide-deep", "health", "burn"], nodes={"a": 2})

    def answer(name, uuid):
        if len(run.claims) == run.claims.total():  # the first time
            fails("wide-deep", "GPU-a-0", PayloadError("wrong-results", "once"))(name, uuid)
            if name == "burn":
                run.cluster.journal.interrupt("a tenant waits")
                until(run.cluster.pods._cohorts[0].abandon.is_set)

    run.answer = answer
    interrupted = run.check("burn")

    assert (interrupted.problems, interrupted.gaps, run.held) == ([], ["a tenant waits"], set())
    assert outcome(run.check("matmul")) == outcome(run.check("health")) == ([], [], 2)
    assert run.claims.total() == 2
    assert outcome(run.check("wide-deep")) == ([("wrong-results", "GPU-a-0")], [], 2)


def test_nothing_is_passed_on_after_trouble_on_the_runner(run_of):
    run = run_of(["matmul", "burn"])
    run.trouble, run.answer = "it was suspended", fails("burn", "GPU-a-0", ExecTimedOut("too long"))
    run.check("matmul")
    run.trouble, run.answer = None, lambda *_: None

    assert outcome(run.check("burn")) == ([], [], 4)


def test_a_burn_under_way_says_how_it_is_going_and_keeps_its_series(run_of):
    run = run_of(["burn"], "perf.burn.duration=10m", nodes={"a": 1})
    point = SimpleNamespace(seconds=300.2, tflops=612.34, celsius=78, watts=None)
    (series,) = record(run.check("burn"), "burn").series
    burning = SimpleNamespace(points={"one": [point]}, readings={}, failed={}, site=run.cluster.site)

    assert (series.device, series.points[0].watts) == ("GPU-a-0", 300)
    assert burn_progress(burning) == "burn: 5m of 10m on 1 device; 612.3 TFLOPS, up to 78 C"
