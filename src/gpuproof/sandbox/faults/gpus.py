"""Faults of the GPUs. Most strike a100-2, and one that strikes a single slice strikes its fourth."""

from dataclasses import replace

from gpuproof.sandbox import site_file
from gpuproof.sandbox.api import Object
from gpuproof.sandbox.preinstalled import waiting_pod
from gpuproof.sandbox.world.fleets import BALANCED, SEVEN_SLICES
from gpuproof.sandbox.world.hardware import (
    A100,
    GB10,
    H100,
    HARDWARE_SLOWDOWN,
    POWER_BRAKE,
    SOFTWARE_POWER_CAP,
    T4,
    Device,
    install_cards,
)
from gpuproof.sandbox.world.images import OLD_TORCH_IMAGE
from gpuproof.sandbox.world.node import Node
from gpuproof.sandbox.world.settings import World


def missing_gpu(world: World) -> None:
    """has a node that booted with one GPU fewer, all its counts agreeing"""
    for node in (node for node in world.class_nodes if len(node.devices) == len(SEVEN_SLICES)):
        node.devices = install_cards(node.name, A100, 2, SEVEN_SLICES)
    world.site["inventory"] = site_file.inventory(world.nodes)
    del world.node("a100-2").devices[-len(SEVEN_SLICES) :]


def mig_layout(world: World) -> None:
    """says that MIG configuration succeeded, but offers no slices on one node"""
    world.site["inventory"] = site_file.inventory(world.nodes)
    world.node("a100-2").offers_devices = False


def phantom_gpus(world: World) -> None:
    """has a mixed-MIG node that also offers its partitioned cards as whole GPUs"""
    _add(world, Node("mixed-3", install_cards("mixed-3", A100, 2, BALANCED), "mixed", offers_partitioned_cards=True))


def operand_unscheduled(world: World) -> None:
    """has a GPU Operator pod that no node took"""
    world.operand_requests["nvidia-dcgm"] = {"ephemeral-storage": "20Gi"}
    world.node("h100-1").ephemeral_storage = "10Gi"


def operator_not_ready(world: World) -> None:
    """has a GPU Operator operand down"""
    world.broken_operand = "nvidia-dcgm-exporter"


def driver_skew(world: World) -> None:
    """has one node on another driver than the site expects"""
    for device in world.node("a100-2").devices:
        device.driver = "550.54.15"


def claimless_access(world: World) -> None:
    """shows GPUs to a pod without a claim"""
    world.node("a100-2").shows_gpus_without_a_claim = True


def nvml_unknown_error(world: World) -> None:
    """fails NVML inside containers on one node"""
    for device in world.node("a100-2").devices:
        device.nvml_fails = True


def no_kernel_image(world: World) -> None:
    """has a GPU model that the image was not built for"""
    model = replace(H100, name="NVIDIA B200", family="blackwell", capability=(10, 0))
    _add(world, Node("b200-1", install_cards("b200-1", model, 1)))
    world.site["pods.image"] = OLD_TORCH_IMAGE


def no_cuda(world: World) -> None:
    """gives a claiming pod no device, so that torch would use the CPU"""
    for device in world.node("a100-2").devices:
        device.reaches_the_container = False


def driver_mismatch(world: World) -> None:
    """has a node where CUDA cannot start, since its driver library is not the kernel module's"""
    for device in world.node("h100-1").devices:
        device.cuda_error = (
            "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling "
            "NumCudaDevices() that might have already set an error? "
            "Error 803: system has unsupported display driver / cuda driver combination"
        )


def ranks_missing(world: World) -> None:
    """shows CUDA fewer of a node's GPUs than the pod claimed"""
    world.node("h100-1").injected_environment["CUDA_VISIBLE_DEVICES"] = "0"


def memory_held(world: World) -> None:
    """has an exclusive device with most of its memory held by a stray process"""
    world.node("h100-1").devices[0].held_mib = 70_000


def unified_memory(world: World) -> None:
    """has a GPU whose memory is the node's own"""
    (device,) = install_cards("unified-1", GB10, 1)
    device.held_mib = 60_000  # by the node's other pods and its page cache
    _add(world, Node("unified-1", [device]))
    # Shrunk like the other sizes: the fill asked for is more than such a pod may take from its node.
    world.site |= {"perf.memory_fill.mebibytes": 48, "pods.memory": "128Mi"}


def wrong_results(world: World) -> None:
    """has one device that computes slightly wrong numbers"""
    _victim(world).miscalculates = True


def slow_gpu(world: World) -> None:
    """has one slow device"""
    _victim(world).speed *= 0.8


def power_brake(world: World) -> None:
    """has one card under hardware slowdown"""
    for device in _victims_card(world):
        device.slowdown_reasons, device.speed = HARDWARE_SLOWDOWN | POWER_BRAKE, device.speed / 2


def brake_at_full_load(world: World) -> None:
    """has a partitioned card that slows down only when most of its slices work"""
    slices = _victims_card(world)
    for device in slices:
        device.brakes_with = tuple(each.uuid for each in slices)
    world.site |= {"perf.burn.sample": None, "perf.burn.duration": "4s"}  # every slice, for long enough to overlap


def power_cap(world: World) -> None:
    """reports the software power cap under load, as healthy cards do"""
    for device in (device for node in world.nodes for device in node.devices):
        device.slowdown_reasons = SOFTWARE_POWER_CAP


def pcie_degraded(world: World) -> None:
    """has one link below its width under load"""
    for device in _victims_card(world):
        device.pcie_width = 4


def narrow_slot(world: World) -> None:
    """has cards in x4 slots, on one host that says so and on one that reports x16"""
    for node, reported in (("a100-1", 4), ("a100-2", 16)):
        for device in world.node(node).devices:
            device.pcie_width, device.slot_width = 4, reported
    world.site["perf.known_limits"] = [{"nodes": ["a100-2"], "pcie_width": 4, "reason": "wired for four lanes"}]
    world.site["perf.host_bandwidth"] = {"mebibytes": 128}  # large enough to have a floor


def tenant_draws_power(world: World) -> None:
    """has someone's pod on one slice, whose work slows the card's other slices"""
    world.objects.append(waiting_pod("training", "research", gpus=1, nodeName="a100-2"))
    for device in _victims_card(world):
        device.speed *= 0.8


def mps_shm_hidden(world: World) -> None:
    """has an MPS node, and a webhook that gives every pod a volume at /dev/shm"""

    async def add_volume(pod: Object) -> None:
        mounts = pod["spec"]["containers"][0].setdefault("volumeMounts", [])
        if not any(mount["mountPath"] == "/dev/shm" for mount in mounts):
            mounts.append({"name": "dshm", "mountPath": "/dev/shm"})
            pod["spec"].setdefault("volumes", []).append({"name": "dshm", "emptyDir": {"medium": "Memory"}})

    _add(world, Node("mps-2", install_cards("mps-2", T4, 1), sharing="mps", replicas=2))
    world.pod_webhook = add_volume


def ecc_errors(world: World) -> None:
    """has one card with uncorrectable errors and a pending row remap"""
    world.node("h100-1").devices[1].uncorrected_errors = 2


def overheating(world: World) -> None:
    """has a card that grows slower the longer it works"""
    world.node("h100-1").devices[0].fade = 0.03


def small_shm(world: World) -> None:
    """gives notebooks 64 MiB of shared memory"""
    for node in world.nodes:
        node.mounts_memory_volumes = False


def noisy_neighbour(world: World) -> None:
    """lets one MIG slice slow another"""
    _disturb(_victim(world), by=world.node("a100-2").devices[5])
    world.site["perf.isolation.sample"] = None


def noisy_gpu(world: World) -> None:
    """lets one whole GPU slow another"""
    first, second, *_ = world.node("h100-1").devices
    _disturb(first, by=second)


def slice_size(world: World) -> None:
    """has large slices that are no faster than small ones"""
    node = Node("mixed-2", install_cards("mixed-2", replace(A100, name="NVIDIA A100-PCIE-40GB"), 1, BALANCED), "mixed")
    node.devices[-1].speed /= 3
    _add(world, node)


def slice_memory(world: World) -> None:
    """lets slices take more memory than their own"""
    for device in (device for node in world.class_nodes for device in node.devices):
        device.memory_is_unbounded = True


def unknown_model(world: World) -> None:
    """has a GPU model with no baseline and no siblings"""
    _add(world, Node("novel-1", install_cards("novel-1", replace(H100, name="NVIDIA H20"), 1)))


def _add(world: World, node: Node) -> None:
    world.nodes.append(node)
    if "inventory" in world.site:  # an earlier fault has already written it
        world.site["inventory"] += site_file.inventory([node])


def _disturb(victim: Device, by: Device) -> None:
    victim.slowed_by, by.slows_another = by.uuid, True


def _victim(world: World) -> Device:
    return world.node("a100-2").devices[3]


def _victims_card(world: World) -> list[Device]:
    return [device for device in world.node("a100-2").devices if device.card_uuid == _victim(world).card_uuid]
