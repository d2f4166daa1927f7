"""What a node's labels say is wrong with its MIG layout, or why it offers no GPU."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuproof.fleet.cards import Labels, more_than_the_cards_hold
from gpuproof.fleet.devices import Pool

UNPARTITIONED = ("all-disabled", "all-enabled")
USE_MIXED = "set the MIG strategy to 'mixed' (mig.strategy in the ClusterPolicy)"


class Fault(NamedTuple):
    """Something wrong with one node. Nodes with equal faults are reported together."""

    cause: str
    summary: str
    advice: str | None = None  # unset: the registry's


def layout_faults(labels: Labels, pools: list[Pool]) -> Iterator[Fault]:
    layout, profiles = labels.get("mig.config", ""), sorted({p.kind.profile for p in pools if p.kind.is_slice})
    named, offered = layout.removeprefix("all-"), ", ".join(profiles) or "no slices"
    if stated := _stated_fault(labels, has_slices=bool(profiles)):
        yield stated
    elif layout in UNPARTITIONED:
        if profiles:
            yield Fault("mig-layout", f"the MIG layout is {layout}, but the node offers {offered}")
    elif layout.startswith("all-") and (not profiles or (named[:1].isdigit() and profiles != [named])):
        summary = f"the MIG layout {layout} is said to have succeeded, but the node offers {offered}"
        yield (not pools and _held_back(labels)) or Fault("mig-layout", summary)
    if excess := more_than_the_cards_hold(labels, pools):
        yield Fault("mig-layout", excess)


def why_nothing_is_offered(labels: Labels) -> Fault | None:
    return _stated_fault(labels, has_slices=False) or _held_back(labels)


def _stated_fault(labels: Labels, *, has_slices: bool) -> Fault | None:
    layout = labels.get("mig.config", "")
    if (state := labels.get("mig.config.state", "success")) != "success":
        return Fault("mig-layout", f"the MIG layout {layout} is in the state {state}")
    if labels.get("gpu.product", "").endswith("-MIG-INVALID"):
        return _unfit_for_single(layout)
    if labels.get("mig.strategy") == "none" and layout.startswith("all-") and layout not in UNPARTITIONED:
        summary = f"the MIG layout {layout} cuts the cards, but under the strategy 'none' no slice is offered"
        return None if has_slices else Fault("mig-layout", summary, f"{USE_MIXED} or 'single', or use all-disabled")
    return None


def _unfit_for_single(layout: str) -> Fault:
    """GPU Feature Discovery has one mark for three mistakes, and only a stock layout's name tells them apart."""
    mistake = {
        "all-balanced": "it has several sizes of slice",
        "all-enabled": "it turns MIG on and makes no slices",
    }.get(layout, "it has several sizes of slice, or leaves a card whole or without slices")
    summary = f"the MIG layout {layout or 'of the node'} does not fit the strategy 'single': {mistake}"
    one_size = "choose a layout that cuts every card into slices of one size"
    return Fault("mig-layout", summary, one_size if layout == "all-enabled" else f"{USE_MIXED}, or {one_size}")


def _held_back(labels: Labels) -> Fault | None:
    """The operator's own labels say when it keeps the device plugin off a node."""
    if (state := labels.get("gpu-driver-upgrade-state") or "upgrade-done") not in ("upgrade-done", "upgrade-required"):
        summary = f"the node offers no GPU, and its driver's upgrade is in the state {state}"
        return Fault("missing-gpu", summary, "wait for the upgrade, or read the log of the node's driver pod")
    for key in ("gpu.deploy.operands", "gpu.deploy.device-plugin"):
        if (value := labels.get(key, "true")) != "true":
            summary = f"the node offers no GPU, since its label nvidia.com/{key}={value} keeps the device plugin off"
            return Fault("missing-gpu", summary, "set that label to true, or add the node to 'limits.exclude_nodes'")
    return None
