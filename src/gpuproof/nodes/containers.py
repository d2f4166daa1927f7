"""What a container is given, and what it is kept from."""

from contextlib import suppress

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, some
from gpuproof.core.steps import step
from gpuproof.fleet.devices import Placement
from gpuproof.kube.kinds import Object
from gpuproof.notebooks.platforms import find_platform
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Finding, Member
from gpuproof.pods.plain import PodLauncher
from gpuproof.site.values import parse_quantity
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result


@step
def assert_claimless_pods_see_no_gpu(pods: PodLauncher) -> None:
    """The pods only list what they see."""
    if pods.site.gpus.claimless_access:
        raise NotApplicable("gpus.claimless_access accepts it")
    obstacles = {pool.node: pool.obstacle for pool in pods.fleet().intended}
    if blocked := [node for node, obstacle in obstacles.items() if obstacle]:
        pods.journal.could_not_verify(f"{some(blocked)} cannot take our pods")
    placements = [Placement.without_claim(node) for node in obstacles if node not in blocked]
    if not placements:
        raise NotVerified("there is no GPU node that we may use")

    def as_cuda_images_do(spec: Object) -> Object:
        spec["containers"][0]["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"})
        return spec

    cohort = pods.launch_on(placements, adjust=as_cuda_images_do).continue_after_failures()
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
def assert_images_run_on_each_model(pods: PodLauncher) -> None:
    """torch can find a GPU, and still have no kernels for it."""
    images = [pods.site.pods.image]
    with suppress(NotApplicable):
        images += find_platform(pods.run.client, pods.site).images
    for image in dict.fromkeys(images):
        cohort = pods.launch_on(pods.reserve_one_of_each(lambda kind: kind.model), image=image)
        with suppress(CheckFailed):  # it is in the journal, and the next image may have another fault
            cohort.continue_after_failures().assert_computed()
        cohort.remove()


def _ask_each(cohort: Cohort, payload: Payload) -> dict[Member, Result]:
    cohort.assert_all_ready()
    return cohort.each(lambda member: cohort.commands.run(member, payload), "the answers", cohort.members)
