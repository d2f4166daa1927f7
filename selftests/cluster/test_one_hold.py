"""The built-in workloads in one pod for each device, with real payloads and several pytest workers."""

from selftests.harness import settings


def test_two_workers_share_one_hold_in_waves(sandbox_with, tmp_path):
    keys = settings(limits__max_gpus=7, limits__exclude_nodes=["a100-1"], perf__burn__sample=None)
    checks = ("-n", "2", "-k", "matmul or burn or keeps_what")
    outcome = sandbox_with().run(tmp_path, *checks, *keys).expect("passed")

    covered = {each["name"]: each["covered"] for each in outcome.records("workload")}
    assert covered == {"matmul": 9, "burn": 9, "memory-fill": 2}
    assert [each["size"] for each in outcome.records("launch")] == [7, 2]
    assert all(0 < each["work_minutes"] < each["held_minutes"] for each in outcome.records("gpu-time"))
    (burn,) = outcome.records("burn")
    assert len(burn["series"]) == 9
    assert all(point["tflops"] and point["celsius"] for each in burn["series"] for point in each["points"])
