"""Faults of the GPUs. Most strike a100-2, and one that strikes a single slice strikes its fourth."""

from dataclasses import replace

from gpuproof.sandbox import site_file
from gpuproof.sandbox.fleets import BALANCED, SEVEN_SLICES
from gpuproof.sandbox.hardware import A100, H100, Device, install_cards
from gpuproof.sandbox.nodes import Node
from gpuproof.sandbox.world import World

SOFTWARE_POWER_CAP, HARDWARE_SLOWDOWN, POWER_BRAKE = 0x4, 0x8, 0x80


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
    world.nodes.append(Node("b200-1", install_cards("b200-1", model, 1)))


def no_cuda(world: World) -> None:
    """gives a claiming pod no device, so that torch would use the CPU"""
    for device in world.node("a100-2").devices:
        device.reaches_the_container = False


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


def power_cap(world: World) -> None:
    """reports the software power cap under load, as healthy cards do"""
    for device in (device for node in world.nodes for device in node.devices):
        device.slowdown_reasons = SOFTWARE_POWER_CAP


def pcie_degraded(world: World) -> None:
    """has one link below its width under load"""
    for device in _victims_card(world):
        device.pcie_width = 4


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
    world.nodes.append(node)


def slice_memory(world: World) -> None:
    """lets slices take more memory than their own"""
    for device in (device for node in world.class_nodes for device in node.devices):
        device.memory_is_unbounded = True


def unknown_model(world: World) -> None:
    """has a GPU model with no baseline and no siblings"""
    world.nodes.append(Node("novel-1", install_cards("novel-1", replace(H100, name="NVIDIA H20"), 1)))


def _disturb(victim: Device, by: Device) -> None:
    victim.slowed_by, by.slows_another = by.uuid, True


def _victim(world: World) -> Device:
    return world.node("a100-2").devices[3]


def _victims_card(world: World) -> list[Device]:
    return [device for device in world.node("a100-2").devices if device.card_uuid == _victim(world).card_uuid]
