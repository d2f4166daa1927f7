"""Whether the work that a site file asks for can end before its pods' deadline."""

from gpuproof.core.outcome import NotVerified
from gpuproof.site import Site
from gpuproof.site.values import show_duration


def planned_seconds(site: Site) -> dict[str, float]:
    """How long plain pods must work, by the site key that decides it."""
    load, packing = site.monitoring.load, site.packing
    return {
        "perf.burn.duration": 2 * site.perf.burn.duration,  # a device that looks slow is burned again
        "perf.health.duration": site.perf.health.duration,
        "audit.rehearsal": site.audit.rehearsal or 0,
        "monitoring.load.stage": len(load.percents) * load.stage,
        "packing.duration": packing.duration if packing.plan else 0,
    }


def require_time_for(site: Site, key: str) -> None:
    if seconds := planned_seconds(site).get(key):
        require_lifetime(site, key, seconds)


def require_lifetime(site: Site, what: str, seconds: float) -> None:
    """A pod's deadline also runs while it starts, and while the rest of its launch does."""
    if (needed := seconds + site.timeouts.ready) > site.timeouts.pod_lifetime:
        raise NotVerified(
            f"{what} needs pods that live up to {show_duration(needed)}, and they end after "
            f"{show_duration(site.timeouts.pod_lifetime)}; raise timeouts.pod_lifetime"
        )
