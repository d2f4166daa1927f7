"""What `perf.floor_waivers` lets one device off."""

from typing import NamedTuple

from gpuproof.site.perf import FloorWaiver


class Waived(NamedTuple):
    """The sum of the waivers that cover a device."""

    floors: frozenset[str] = frozenset()
    pcie_generation: int | None = None
    pcie_width: int | None = None
    set_apart: frozenset[str] = frozenset()  # workloads in which its node is unlike others with the same model

    def link(self, generation: int | None, width: int | None) -> tuple[int | None, int | None]:
        """The link to expect, given what the slot reports."""
        return _least(generation, self.pcie_generation), _least(width, self.pcie_width)


NOTHING = Waived()


def waived_for(waivers: list[FloorWaiver], node: str, *models: str) -> Waived:
    covering = [waiver for waiver in waivers if waiver.covers(node, *models)]
    by_node = [waiver for waiver in covering if waiver.nodes]
    set_apart: set[str] = {name for waiver in by_node for name in waiver.floors}
    if set_apart & {"matmul", "burn"}:  # whatever holds products back, holds training back
        set_apart |= {"matmul", "burn", "wide-deep"}
    if any(waiver.pcie_generation or waiver.pcie_width for waiver in by_node):
        set_apart |= {"host-bandwidth", "all-reduce"}
    return Waived(
        frozenset(name for waiver in covering for name in waiver.floors),
        _least(*(waiver.pcie_generation for waiver in covering)),
        _least(*(waiver.pcie_width for waiver in covering)),
        frozenset(set_apart),
    )


def _least(*numbers: int | None) -> int | None:
    return min(filter(None, numbers), default=None)
