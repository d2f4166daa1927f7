"""The simulated GPUs: published figures, and the record of each device that the shim and the exporter share."""

import random
import struct
import uuid
from dataclasses import dataclass, field
from pathlib import Path

DRIVER = "580.126.20"
SOFTWARE_POWER_CAP, HARDWARE_SLOWDOWN, POWER_BRAKE = 0x4, 0x8, 0x80
ACTIVITY = struct.Struct("d")


@dataclass(frozen=True)
class Model:
    """A GPU model and its published figures."""

    name: str
    family: str
    capability: tuple[int, int]
    multiprocessors: int
    memory_mib: int
    gigabytes_per_second: float
    tflops: dict[str, float]  # dense peaks
    pcie_generation: int
    watts: int
    profiles: dict[str, tuple[int, int]] = field(default_factory=dict)  # multiprocessors and MiB
    is_integrated: bool = False  # it uses the node's memory

    @property
    def product(self) -> str:
        return self.name.replace(" ", "-")


A100 = Model(
    "NVIDIA A100-SXM4-40GB", "ampere", (8, 0), 108, 40960, 1555, {"fp32": 19.5, "tf32": 156, "half": 312}, 4, 400,
    {"1g.5gb": (14, 4864), "2g.10gb": (28, 9856), "3g.20gb": (42, 19968)},
)  # fmt: skip
H100 = Model(
    "NVIDIA H100 80GB HBM3", "hopper", (9, 0), 132, 81559, 3350, {"fp32": 67, "tf32": 494.5, "half": 989}, 5, 700
)
T4 = Model("Tesla T4", "turing", (7, 5), 40, 15360, 300, {"fp32": 8.1, "tf32": 8.1, "half": 65}, 3, 70)
GB10 = Model(
    "NVIDIA GB10", "blackwell", (12, 1), 48, 122880, 273, {"fp32": 30, "tf32": 50, "half": 100}, 5, 140,
    is_integrated=True,
)  # fmt: skip


@dataclass
class Device:
    """A whole card or a MIG slice. Faults change these fields before any pod runs."""

    model: Model
    uuid: str
    card_uuid: str
    card_index: int
    profile: str | None = None
    instance: int | None = None
    speed: float = 1.0
    driver: str = DRIVER
    fade: float = 0.0  # the share of its speed that it loses with each product
    miscalculates: bool = False
    slowed_by: str | None = None  # the UUID of a device whose work slows this one
    slows_another: bool = False  # its process then never sleeps, since that would read as rest
    memory_is_unbounded: bool = False
    held_mib: int = 0  # by processes outside the pod
    reaches_the_container: bool = True
    shows_only_its_card: bool = False  # `all` gives a container partitioned cards without their slices
    nvml_fails: bool = False
    cuda_error: str | None = None  # why CUDA cannot start, though NVML lists the device
    slowdown_reasons: int = 0  # NVML's mask, under load
    brakes_with: tuple[str, ...] = ()  # its card's slices; the card brakes while most of them run a process
    pcie_width: int = 16
    slot_width: int = 16
    misses_its_mps_daemon: bool = False
    uncorrected_errors: int = 0
    engine_reading: float = 1.0  # the share of its activity that the profiling metric shows

    @property
    def name(self) -> str:
        return f"{self.model.name} MIG {self.profile}" if self.profile else self.model.name

    @property
    def multiprocessors(self) -> int:
        return self.model.profiles[self.profile][0] if self.profile else self.model.multiprocessors

    @property
    def memory_mib(self) -> int:
        return self.model.profiles[self.profile][1] if self.profile else self.model.memory_mib

    def is_braking(self, records: Path) -> bool:
        return 2 * sum(bool(process_state(records, each)) for each in self.brakes_with) > len(self.brakes_with)

    def add_busy_time(self, records: Path, seconds: float) -> None:
        with (records / self.uuid).open("ab") as record:
            record.write(ACTIVITY.pack(seconds))

    def busy_time_since(self, records: Path, position: int) -> tuple[float, int]:
        """The seconds of work recorded past a position in the record, and the position to ask from next."""
        try:
            with (records / self.uuid).open("rb") as record:
                record.seek(position)
                entries = record.read()
        except FileNotFoundError:
            return 0.0, position
        return sum(seconds for (seconds,) in ACTIVITY.iter_unpack(entries)), position + len(entries)


def process_state(records: Path, device_uuid: str) -> str:
    """The kernel's letter for the last process that opened the device; empty once that has ended."""
    try:
        pid = int((records / f"{device_uuid}.pid").read_text())
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1]
    except (OSError, ValueError):
        return ""


def install_cards(node: str, model: Model, cards: int, layout: tuple[str, ...] = ()) -> list[Device]:
    return install_layouts(node, model, [layout] * cards)


def install_layouts(node: str, model: Model, layouts: list[tuple[str, ...]]) -> list[Device]:
    """A card for each layout. Seeded by the node's name, so that a device keeps its UUID and speed from run to run."""
    seeded = random.Random(node)

    def new_uuid(prefix: str) -> str:
        return f"{prefix}-{uuid.UUID(int=seeded.getrandbits(128), version=4)}"

    devices = []
    for index, layout in enumerate(layouts):
        card = new_uuid("GPU")
        for instance, profile in enumerate(layout, start=1):
            devices.append(Device(model, new_uuid("MIG"), card, index, profile, instance, seeded.gauss(1, 0.01)))
        if not layout:
            devices.append(Device(model, card, card, index, speed=seeded.gauss(1, 0.01)))
    return devices
