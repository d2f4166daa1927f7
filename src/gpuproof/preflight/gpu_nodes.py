"""What `doctor` and `init` say about the GPU nodes: what will not be tested, and what will not run or fit."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified, some
from gpuproof.fleet.devices import Fleet, our_limits
from gpuproof.fleet.inventory import untested_nodes
from gpuproof.fleet.untested import list_untested
from gpuproof.kube.kinds import Object, labels_of
from gpuproof.nodes.inventory import assert_inventory_matches
from gpuproof.nodes.labels import (
    assert_labels_are_sound,
    assert_mig_layouts_hold,
    drivers_by_node,
    refuse_stray_drivers,
    remarks_on_nodes,
)
from gpuproof.preflight.lines import Line
from gpuproof.site import Site
from gpuproof.site.launching import Pods
from gpuproof.site.values import parse_quantity

Version = tuple[int, int]
TORCH_IMAGE = re.compile(r"(?:^|/)pytorch/pytorch:(\d+)\.(\d+)[.\d]*-cuda(\d+)\.(\d+)")
IMAGES = (Pods().image, "docker.io/pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime")  # the second reaches back to Maxwell
# For nodes without NVIDIA's labels: the models that some of PyTorch's images leave out.
CAPABILITIES = {"p100": (6, 0), "p40?": (6, 1), "v100": (7, 0), "g?b200": (10, 0)}
SHARE_FOR_US = Decimal("0.8")  # of a node, when we suggest a size; its daemons need the rest
LEAST_MEBIBYTES = 2048  # matmul takes nearly that


def inventory_lines(fleet: Fleet, site: Site) -> Iterator[Line]:
    """Each check by itself, so that one fault does not hide another."""
    lines = []
    for check in (assert_inventory_matches, assert_labels_are_sound, _drivers_agree, assert_mig_layouts_hold):
        try:
            with suppress(NotApplicable):
                check(fleet, site)
        except CheckFailed as failure:
            lines += [Line("would fail", str(problem)) for problem in failure.problems]
        except NotVerified as reason:
            lines.append(Line("missing", str(reason)))
    matching = Line("ok", f"{len({pool.node for pool in fleet.pools})} GPU nodes match the site file")
    yield from dict.fromkeys(lines or [matching])


def gpu_node_lines(fleet: Fleet, site: Site) -> Iterator[Line]:
    yield from (Line("ok", f"not tested: {nodes}") for nodes in list_untested(fleet.untested))
    yield from (Line("ok", remark) for remark in remarks_on_nodes(fleet))
    for reason in our_limits(fleet.intended):
        yield Line("missing", f"{reason}; for a verdict on the other nodes, add these to limits.exclude_nodes")
    if mps := sorted({pool.node for pool in fleet.intended if pool.kind.sharing == "mps" and not pool.obstacle}):
        yield Line("ok", f"{some(mps)}: under MPS our pods get no volume at /dev/shm; see that students' get none")
    if site.device == "cuda" and (unserved := _without_kernels(fleet, site.pods.image)):
        better = _image_for(fleet) or "an image that was built for all your models"
        yield Line("would fail", f"{site.pods.image} has no kernels for {some(unserved)}; set pods.image to {better}")
    for key, (summary, size) in _too_large(fleet, site).items():
        advice = f"set pods.{key} to {size}" if size else "set a sample for each workload under perf"
        yield Line("would fail", f"{summary}; {advice}")
    known = {pool.kind.model for pool in fleet.pools}
    for limit in site.perf.known_limits:
        # Without NVIDIA's labels, only a run learns the model.
        if any(limit.covers(p.node, p.kind.model if p.kind.product else limit.model or "") for p in fleet.pools):
            yield Line("ok", f"known limit of {limit}")
        else:
            yield Line("ok", f"no GPU matches the known limit of {limit}; the models are {some(sorted(known))}")


def drafted_keys(fleet: Fleet, site: Site) -> tuple[Object, list[str]]:
    """Site keys that these nodes need, and what the file's reader should check."""
    keys: Object = defaultdict(dict)
    warnings = [f"not tested: {nodes}" for nodes in list_untested(fleet.untested)]
    warnings += remarks_on_nodes(fleet) + our_limits(fleet.pools)
    if fleet.pools and (untested := untested_nodes(fleet)):
        keys["limits"]["exclude_nodes"] = untested
    if unserved := _without_kernels(fleet, site.pods.image):
        if image := _image_for(fleet):
            keys["pods"]["image"] = image
        else:
            warnings.append(f"{site.pods.image} has no kernels for {some(unserved)}; set pods.image")
    for key, (summary, size) in _too_large(fleet, site).items():
        warnings.append(summary + (f"; pods.{key} was lowered to {size}" if size else ""))
        if size:
            keys["pods"][key] = size
    return dict(keys), warnings


def _drivers_agree(fleet: Fleet, site: Site) -> None:
    """A run asks a device for a version that no label gives."""
    refuse_stray_drivers(drivers_by_node(fleet, site), site)


def _built_for(image: str) -> tuple[Version, Version] | None:
    """The oldest and newest GPUs that one of PyTorch's own images has kernels for, from pytorch's RELEASE.md."""
    if not (tag := TORCH_IMAGE.search(image)):
        return None
    torch, cuda = (int(tag[1]), int(tag[2])), (int(tag[3]), int(tag[4]))
    if cuda < (12, 8):
        return (5, 0), (9, 9)
    return (7, 5) if cuda >= (13, 0) or torch >= (2, 11) else (7, 0), (12, 9)


def _without_kernels(fleet: Fleet, image: str) -> list[str]:
    unserved, built_for = dict[str, None](), _built_for(image)
    for pool in fleet.intended:
        capability = _capability(labels_of(fleet.nodes[pool.node]), pool.kind.model)
        if built_for and capability and not built_for[0] <= capability <= built_for[1]:
            unserved[f"{pool.kind.model} (compute capability {capability[0]}.{capability[1]})"] = None
    return list(unserved)


def _capability(labels: dict[str, str], model: str) -> Version | None:
    major, minor = (labels.get(f"nvidia.com/gpu.compute.{part}", "") for part in ("major", "minor"))
    if major.isdecimal() and int(major):
        return int(major), int(minor) if minor.isdecimal() else 0
    return next((each for name, each in CAPABILITIES.items() if re.search(rf"\b{name}\b", model.lower())), None)


def _image_for(fleet: Fleet) -> str | None:
    return next((image for image in IMAGES if not _without_kernels(fleet, image)), None)


def _too_large(fleet: Fleet, site: Site) -> dict[str, tuple[str, str | None]]:
    """The speed checks put a pod on every device at once. By site key, what does not fit and a size that does."""
    devices: dict[str, int] = defaultdict(int)
    for pool in (pool for pool in fleet.pools if not pool.obstacle):
        devices[pool.node] += pool.allocatable
    found = {}
    sampled = site.perf.matmul.sample and site.perf.health.sample
    for key, unit, suffix, least in (("cpu", Decimal("0.001"), "m", 100), ("memory", 1 << 20, "Mi", LEAST_MEBIBYTES)):
        amounts = {node: fleet.nodes[node]["status"].get("allocatable", {}).get(key) for node in devices}
        room = {
            node: parse_quantity(amounts[node]) / count for node, count in devices.items() if count and amounts[node]
        }
        asked = getattr(site.pods, key)
        if not sampled and (tight := sorted(node for node in room if room[node] < parse_quantity(asked))):
            size = int(min(room.values()) * SHARE_FOR_US / unit)
            summary = f"a pod with {asked} of {key} for each device does not fit on {some(tight)}"
            found[key] = summary, f"{size}{suffix}" if size >= least else None
    return found
