"""How much of the suite a run takes on. A preset never resizes a workload, so one set of baselines serves them all."""

from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from gpuproof.core.outcome import InputError, some
from gpuproof.site import Site, load_site
from gpuproof.site.perf import Perf

SAMPLED = [name for name in Perf.model_fields if hasattr(getattr(Perf(), name), "sample")]
# Any other override could switch a check off or loosen its bound.
REDUCE_NOTHING = (
    "name",
    "kubeconfig",
    "context",
    "in_cluster",
    "namespace",
    "timeouts",
    "limits.requests_per_second",
    "monitoring.notify_receivers",
)
MAY_GROW = ("scale.notebooks", "scale.pods", "scale.hold.duration", "perf.burn.duration")


@dataclass(frozen=True)
class Preset:
    """Which checks a run takes, by their markers, and on how many devices."""

    name: str
    marker_help: str = ""
    largest_samples: dict[str, int] = field(default_factory=dict)
    must_be_whole: bool = False
    accepts_nodes: bool = False

    def includes(self, markers: Collection[str]) -> bool:
        return not self.name or self.name in (markers if self.accepts_nodes else presets_taking(markers))

    def applied(self, site_file: Path, overrides: list[str], *, every_device: bool = False) -> list[str]:
        """The preset's own overrides and then the user's, which win."""
        site = load_site(site_file, overrides)
        burn = max(site.perf.burn.duration, site.perf.burn.long_duration)
        return [*self._samples(site, every_device), *[f"perf.burn.duration={burn:f}s"] * self.accepts_nodes, *overrides]

    def _samples(self, site: Site, every_device: bool) -> list[str]:
        if self.must_be_whole or self.accepts_nodes or every_device:
            return [f"perf.{name}.sample=null" for name in SAMPLED]
        return [
            f"perf.{name}.sample={min(most, getattr(site.perf, name).sample or most)}"
            for name, most in self.largest_samples.items()
        ]

    def reductions(self, site_file: Path, site: Site, overrides: list[str]) -> list[str]:
        """What keeps a run from being whole, where it must be."""
        if not self.must_be_whole:
            return []
        written = load_site(site_file, [each for each in overrides if _key(each) not in MAY_GROW])
        sampled = [name for name in SAMPLED if getattr(site.perf, name).sample]
        sampled += [workload.name for workload in site.perf.workloads if workload.sample]
        changed = [each for each in overrides if _may_reduce(_key(each), written, site)]
        found = {
            f"it departs from the site file: {some(changed)}": changed,
            f"devices are sampled for {some(sampled)}": sampled,
            f"limits.exclude_nodes leaves out {some(site.limits.exclude_nodes)}": site.limits.exclude_nodes,
            "monitoring.quick tests only a copy of the alert": site.monitoring.quick.enabled,
            "workloads run on the CPU": site.device == "cpu",
        }
        return [text for text, applies in found.items() if applies]


def sets_a_sample(override: str) -> bool:
    return _key(override).endswith(".sample")


def _key(override: str) -> str:
    return override.partition("=")[0].strip().lower()


def _may_reduce(key: str, written: Site, site: Site) -> bool:
    if key in MAY_GROW:
        return bool(attrgetter(key)(site) < attrgetter(key)(written))
    if key == "perf.baselines":
        return site.perf.baselines is None
    return key not in REDUCE_NOTHING and key.partition(".")[0] not in REDUCE_NOTHING


SMOKE = Preset(
    "smoke",
    marker_help="the check is quick, and runs under every preset but node. So does a check with no preset's marker.",
    largest_samples={"matmul": 3, "health": 3},
)
NIGHTLY = Preset(
    "nightly",
    marker_help="the check runs under --preset nightly and --preset semester.",
    largest_samples={name: 3 for name in SAMPLED if name not in ("matmul", "health")} | {"isolation": 1},
)
SEMESTER = Preset("semester", marker_help="of the presets, only --preset semester runs the check.", must_be_whole=True)
PRESETS = {preset.name: preset for preset in (SMOKE, NIGHTLY, SEMESTER)}  # from the smallest to the widest
NODE = Preset("node", marker_help="the check helps to accept a node, and runs under --preset node.", accepts_nodes=True)
ALL_PRESETS = PRESETS | {NODE.name: NODE}


def presets_taking(markers: Collection[str]) -> list[str]:
    """The smallest preset that a check's markers name, and every wider one. If they name none, all of them."""
    names = list(PRESETS)
    return names[min((names.index(marker) for marker in markers if marker in PRESETS), default=0) :]


def find_preset(name: str | None) -> Preset:
    """With no name, the run is as the site file has it."""
    if name is None:
        return Preset("")
    if name.lower() not in ALL_PRESETS:
        raise InputError(f"there is no preset {name!r}; choose from {', '.join(ALL_PRESETS)}")
    return ALL_PRESETS[name.lower()]


def without_own_samples(site: Site) -> Site:
    """--set cannot reach into the list of a site's own workloads."""
    workloads = [workload.model_copy(update={"sample": None}) for workload in site.perf.workloads]
    return site.model_copy(update={"perf": site.perf.model_copy(update={"workloads": workloads})})
