"""One line on a burn that is under way."""

from gpuproof.perf.workload_run import WorkloadRun
from gpuproof.site.values import show_duration


def burn_progress(run: WorkloadRun) -> str | None:
    burning = [
        points[-1]
        for target, points in list(run.points.items())
        if points and target not in run.readings and target not in run.failed
    ]
    if not burning:
        return None
    speeds = sorted(point.tflops for point in burning)
    readings = [" to ".join(dict.fromkeys(f"{each:.4g}" for each in (speeds[0], speeds[-1]))) + " TFLOPS"]
    for unit, values in (("C", [each.celsius for each in burning]), ("W", [each.watts for each in burning])):
        if highest := max(filter(None, values), default=None):
            readings.append(f"up to {highest:.0f} {unit}")
    elapsed, duration = round(min(point.seconds for point in burning)), run.site.perf.burn.duration
    devices = f"{len(burning)} device{'s' * (len(burning) > 1)}"
    return f"burn: {show_duration(elapsed)} of {show_duration(duration)} on {devices}; {', '.join(readings)}"
