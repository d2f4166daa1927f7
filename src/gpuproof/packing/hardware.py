"""Published facts about GPUs: their memory, and the MIG slices that each can be cut into."""

from dataclasses import dataclass, field

GIB = 1 << 30


@dataclass(frozen=True)
class Slice:
    """A MIG profile's size."""

    compute: int  # compute slices
    width: int  # memory slices
    starts: tuple[int, ...]
    memory: int  # usable bytes


@dataclass(frozen=True)
class Hardware:
    """A GPU model's memory and MIG profiles."""

    memory: int
    slices: dict[str, Slice] = field(default_factory=dict)

    @property
    def compute(self) -> int:
        return max((each.compute for each in self.slices.values()), default=1)

    @property
    def width(self) -> int:
        return max((each.width for each in self.slices.values()), default=1)


EIGHT_WIDE = (
    (1, 1, (0, 1, 2, 3, 4, 5, 6)),
    (1, 2, (0, 2, 4, 6)),
    (2, 2, (0, 2, 4)),
    (3, 4, (0, 4)),
    (4, 4, (0,)),
    (7, 8, (0,)),
)
FOUR_WIDE = ((1, 1, (0, 1, 2, 3)), (2, 2, (0, 2)), (4, 4, (0,)))


def _mig(mebibytes: int, sizes: dict[int, tuple[int, float]]) -> Hardware:
    """`sizes` gives, for each width, the gigabytes in the slice's name and its usable GiB."""
    slices = {
        f"{compute}g.{sizes[width][0]}gb": Slice(compute, width, starts, int(sizes[width][1] * GIB))
        for compute, width, starts in (EIGHT_WIDE if 8 in sizes else FOUR_WIDE)
    }
    return Hardware(mebibytes << 20, slices)


_A100_40 = _mig(40960, {1: (5, 4.75), 2: (10, 9.62), 4: (20, 19.5), 8: (40, 39.25)})
_A100_80 = _mig(81920, {1: (10, 9.5), 2: (20, 19.5), 4: (40, 39.25), 8: (80, 78.5)})
_H100 = _mig(81559, {1: (10, 9.75), 2: (20, 19.62), 4: (40, 39.5), 8: (80, 79.25)})

# By the nodes' nvidia.com/gpu.product label.
KNOWN = {
    "NVIDIA-A30": _mig(24576, {1: (6, 5.81), 2: (12, 11.69), 4: (24, 23.44)}),
    "NVIDIA-A100-SXM4-40GB": _A100_40,
    "NVIDIA-A100-PCIE-40GB": _A100_40,
    "NVIDIA-A100-SXM4-80GB": _A100_80,
    "NVIDIA-A100-80GB-PCIe": _A100_80,
    "NVIDIA-H100-80GB-HBM3": _H100,
    "NVIDIA-H100-PCIe": _H100,
    "NVIDIA-H100-NVL": _mig(95830, {1: (12, 10.75), 2: (24, 21.62), 4: (47, 46.38), 8: (94, 92.62)}),
    "NVIDIA-H200": _mig(143771, {1: (18, 16.0), 2: (35, 32.5), 4: (71, 69.8), 8: (141, 140.0)}),
    "NVIDIA-L4": Hardware(23034 << 20),
    "NVIDIA-L40S": Hardware(46068 << 20),
    "Tesla-T4": Hardware(15360 << 20),
}
