"""What `perf.known_limits` says of one device: its PCIe link, and the floors that it cannot reach."""

from typing import NamedTuple

from gpuproof.site.perf import KnownLimit

OVER_THE_LINK = ("host-bandwidth", "all-reduce")


class Limits(NamedTuple):
    """The entries that cover a device."""

    entries: tuple[KnownLimit, ...] = ()

    def has_floor(self, workload: str) -> bool:
        return not any(workload in each.no_floor for each in self.entries)

    def link(self, generation: int | None, width: int | None) -> tuple[int | None, int | None]:
        """The link to expect, given what the slot reports."""
        generations = filter(None, [generation, *(each.pcie_generation for each in self.entries)])
        widths = filter(None, [width, *(each.pcie_width for each in self.entries)])
        return min(generations, default=None), min(widths, default=None)

    def unlike_its_model(self, workload: str) -> str:
        """How it differs, if at all. A limit of some nodes makes the model's other GPUs no measure for theirs."""
        of_nodes = Limits(tuple(each for each in self.entries if each.nodes))
        generation, width = of_nodes.link(None, None) if workload in OVER_THE_LINK else (None, None)
        if link := " ".join([f"Gen{generation}"] * bool(generation) + [f"x{width}"] * bool(width)):
            return f" (limited to {link})"
        return "" if of_nodes.has_floor(workload) else " (limited)"


NO_LIMITS = Limits()


def limits_on(entries: list[KnownLimit], node: str, *models: str) -> Limits:
    return Limits(tuple(each for each in entries if each.covers(node, *models)))
