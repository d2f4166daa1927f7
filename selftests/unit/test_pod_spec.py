"""What a pod's spec needs so that it works on a healthy node."""

import pytest

from gpuproof.fleet.devices import DeviceKind, Placement
from gpuproof.pods.manifests import mounts_shared_memory, pod_spec
from gpuproof.pods.members import Member
from gpuproof.site import Site
from gpuproof.workloads import Workload


def spec_of(sharing="none", is_notebook=False, **keys):
    placement = Placement((DeviceKind("nvidia.com/gpu", "T4", sharing=sharing),))
    member = Member("pod", "tests", "main", "image", placement, 1, is_notebook=is_notebook)
    return pod_spec(Site(context="any", **keys), member, "launch", {}, is_openshift=False)


def threads_of(spec):
    return [(each["name"], each["value"]) for each in spec["containers"][0]["env"] if "THREADS" in each["name"]]


@pytest.mark.parametrize("is_notebook", [False, True])
@pytest.mark.parametrize(("sharing", "has_volume"), [("none", True), ("time-slicing", True), ("mps", False)])
def test_no_volume_hides_the_shared_memory_of_mps(sharing, has_volume, is_notebook):
    assert mounts_shared_memory({"spec": spec_of(sharing, is_notebook)}, "main") == has_volume


@pytest.mark.parametrize(("cpu", "threads"), [("250m", "1"), ("1", "1"), ("2500m", "3")])
def test_threads_follow_the_cpu_limit(cpu, threads):
    expected = [("OMP_NUM_THREADS", threads), ("MKL_NUM_THREADS", threads)]

    assert threads_of(spec_of(pods={"cpu": cpu})) == expected
    assert threads_of(spec_of(is_notebook=True, notebooks={"cpu": cpu})) == expected


def test_threads_follow_a_workloads_own_limit():
    class Solver(Workload):
        name, cpu = "solver", "6"

    assert threads_of(Solver().pod_spec(spec_of())) == [("OMP_NUM_THREADS", "6"), ("MKL_NUM_THREADS", "6")]
