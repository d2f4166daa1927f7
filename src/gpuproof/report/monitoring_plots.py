"""What the report draws of monitoring: the alert's chain, link by link, and a staged load."""

from typing import Literal, NamedTuple

from gpuproof.core.records.monitoring import AlertRecord, LoadRecord
from gpuproof.report.plots import Axis, Chart, Line
from gpuproof.report.results import Check
from gpuproof.site.values import show_duration

ROUTED = "routed"  # Alertmanager says so at once, so it has no time of its own
# Each link's name in the record, its label, the pods that must pass it, and the causes that break it.
LINKS = (
    ("attributed", "Metrics name the pod", "all", ("exporter-down", "no-pod-labels")),
    ("active", "Busy reads as busy", "busy", ("no-activity-metric", "profiling-stuck")),
    ("firing", "Fires when idle", "idle", ("alert-never-fires", "rule-matches-nothing", "rule-blind-to-mig")),
    ("silent", "Silent when busy", "busy", ("rule-fires-on-busy",)),
    ("in Alertmanager", "In Alertmanager", "idle", ("alert-not-received",)),
    (ROUTED, "Routed", "idle", ("alert-silenced", "alert-unrouted")),
    ("delivered", "Delivered", "idle", ("alert-undelivered",)),
    ("resolved", "Resolves", "idle", ("alert-never-resolves",)),
)


class Link(NamedTuple):
    """One link of the chain, and what was seen of it."""

    label: str
    state: Literal["seen", "broken", "not seen"]
    remark: str


def alert_chain(alert: AlertRecord, check: Check) -> list[Link]:
    causes = {problem.cause for problem in [*check.problems, *(each.problem for each in check.waived)]}
    chain = []
    for name, label, wanted, breakers in LINKS:
        pods = [pod for pod in alert.pods if wanted in ("all", "idle" if pod.is_idle else "busy")]
        times = [pod.seconds_until[name] for pod in pods if name in pod.seconds_until]
        passing = f"{len(times)} of {len(pods)} pods"
        if broken := sorted(causes.intersection(breakers)):
            chain.append(Link(label, "broken", broken[0]))
        elif name == ROUTED and (alert.reach or "alert-undelivered" in causes):
            chain.append(Link(label, "seen", f"to {', '.join(alert.reach.receivers)}" if alert.reach else ""))
        elif times and len(times) == len(pods):
            chain.append(Link(label, "seen", f"{passing}, {show_duration(max(times))}"))
        else:
            chain.append(Link(label, "not seen", f"only {passing}" if times else "not seen"))
    return chain


def load_chart(load: LoadRecord) -> Chart:
    asked = [(edge, stage.percent) for stage in load.stages for edge in (stage.start, stage.end)]
    samples = [sample for series in load.samples.values() for sample in series if sample[0] >= 0]
    lines = [Line(asked, "asked", "bound"), Line(samples, "Prometheus' samples", "dots")]
    percent = Axis(0, 100, {0: "0", 50: "50%", 100: "100%"})
    return Chart(f"Load on {load.hardware}", Axis.of_seconds(max(at for at, _ in asked + samples)), percent, lines, 110)
