"""What a container is given, and what it is kept from."""

from contextlib import suppress
from functools import partial

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, some
from gpuproof.core.steps import step
from gpuproof.fleet.devices import Placement
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.manifests import with_contents
from gpuproof.pods.members import Finding, Member
from gpuproof.site.launching import PodContents
from gpuproof.site.values import parse_quantity
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result

MOST_AT_ONCE = 50


@step
def assert_claimless_pods_see_no_gpu(cluster: Cluster) -> None:
    """The pods only list what they see."""
    if cluster.site.gpus.claimless_access:
        raise NotApplicable("gpus.claimless_access accepts it")
    obstacles = {pool.node: pool.obstacle for pool in cluster.read_fleet().intended}
    if blocked := [node for node, obstacle in obstacles.items() if obstacle and not obstacle.is_our_limit]:
        cluster.journal.could_not_verify(f"{some(blocked)} cannot take our pods")
    placements = [Placement.without_claim(node) for node in obstacles if node not in blocked]
    if not placements:
        raise NotVerified("there is no GPU node that we may use")

    as_cuda_images_do = partial(with_contents, contents=PodContents(env={"NVIDIA_VISIBLE_DEVICES": "all"}))
    cohort = cluster.pods.launch_on(placements, adjust=as_cuda_images_do).continue_after_failures()
    cohort.fail_with(
        {
            member: Finding("claimless-access", "see GPUs without a claim", some(each["uuid"] for each in seen))
            for member, result in _ask_each(cohort, Payload("devices", {"with_bare_cards": True})).items()
            if (seen := result["devices"])
        }
    )


@step
def assert_shared_memory_suffices(cohort: Cohort) -> None:
    least = int(parse_quantity(cohort.site.gpus.least_shared_memory)) >> 20
    cohort.fail_with(
        {
            member: Finding("small-shm", f"have {size} MiB in /dev/shm, and data loaders need {least} MiB")
            for member, result in _ask_each(cohort, Payload("shared-memory")).items()
            if (size := result["mebibytes"]) < least
        }
    )


@step
def assert_images_run_on_each_model(cluster: Cluster) -> None:
    """torch can find a GPU, and still have no kernels for it."""
    images = [cluster.site.pods.image]
    with suppress(NotApplicable):
        images += cluster.notebooks.platform.images
    for image in dict.fromkeys(images):
        cohort = cluster.pods.launch_on(cluster.pods.reserve_one_of_each(lambda kind: kind.model), image=image)
        with suppress(CheckFailed):  # it is in the journal, and the next image may have another fault
            cohort.continue_after_failures().assert_computed()
        cohort.remove()


def drivers_in_pods(cluster: Cluster, nodes: list[str]) -> dict[str, str]:
    """Each node's driver, as one of its devices reports it. A node without a free device is left out."""
    usable = {p.node: p for p in cluster.read_fleet().pools if p.node in nodes and p.free and not p.obstacle}
    pools, drivers = list(usable.values()), dict[str, str]()
    at_once = cluster.site.limits.max_gpus or MOST_AT_ONCE
    for start in range(0, len(pools), at_once):
        cohort = cluster.pods.launch_on(cluster.gate.reserve([([pool], 1) for pool in pools[start : start + at_once]]))
        for member, result in _ask_each(cohort.continue_after_failures(), Payload("devices")).items():
            drivers |= {str(member.node): device["driver"] for device in result["devices"]}
        cohort.remove()
    return drivers


def _ask_each(cohort: Cohort, payload: Payload) -> dict[Member, Result]:
    cohort.assert_all_ready()
    return cohort.each(lambda member: cohort.commands.run(member, payload), "the answers", cohort.members)
