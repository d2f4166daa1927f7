"""The ways in which a card can be cut into MIG slices."""

from functools import cache

from gpuproof.packing.hardware import KNOWN

Layout = tuple[str, ...]  # slice names, sorted


@cache
def layouts(gpu: str) -> dict[Layout, tuple[int, ...]]:
    """Every set of slices that fits the card, with a start for each slice."""
    hardware = KNOWN[gpu]
    found: dict[Layout, tuple[int, ...]] = {}

    def extend(placed: list[tuple[str, int]], first_free: int, compute_left: int) -> None:
        in_order = sorted(placed)
        found.setdefault(tuple(name for name, _ in in_order), tuple(start for _, start in in_order))
        for name, shape in hardware.slices.items():
            for start in shape.starts:
                if start >= first_free and shape.compute <= compute_left:
                    extend([*placed, (name, start)], start + shape.width, compute_left - shape.compute)

    extend([], 0, hardware.compute)
    return found


def with_slice(layout: Layout, name: str) -> Layout:
    return tuple(sorted((*layout, name)))


@cache
def full_layouts(gpu: str) -> list[Layout]:
    """Those to which no slice can be added."""
    possible = layouts(gpu)
    return [each for each in possible if not any(with_slice(each, name) in possible for name in KNOWN[gpu].slices)]
