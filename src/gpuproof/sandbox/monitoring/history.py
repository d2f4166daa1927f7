"""Made-up past workloads, as kube-state-metrics, cAdvisor and dcgm-exporter would have shown them.

The real Prometheus scrapes them once, each sample with its own timestamp.
"""

import itertools
import time
from collections.abc import Callable, Iterator

from aiohttp import web

from gpuproof.sandbox.monitoring.state_metrics import series
from gpuproof.sandbox.world.past import PastPod

SAMPLE_SECONDS = 240  # within Prometheus' look-back of five minutes
LINES_A_SCRAPE = 400_000
LOADED = "history_loaded"


def routes(pods: list[PastPod]) -> list[web.RouteDef]:
    now = time.time()
    lines = itertools.chain((line for pod in pods for line in lines_of(pod, now)), [f"{LOADED} 1 {now * 1000:.0f}\n"])

    async def next_lines(request: web.Request) -> web.Response:
        return web.Response(text="".join(itertools.islice(lines, LINES_A_SCRAPE)))

    return [web.get("/history", next_lines)]


def lines_of(pod: PastPod, now: float) -> Iterator[str]:
    start = now - pod.began * 3600
    end, who = start + pod.hours * 3600, {"namespace": pod.namespace, "pod": pod.name}
    times = [start + step * SAMPLE_SECONDS for step in range(round((end - start) / SAMPLE_SECONDS))] + [end]
    seen, container = times[: round(len(times) * pod.measured)], {**who, "container": "main"}

    def sampled(name: str, value: float | Callable[[float], float], at: list[float] = times) -> Iterator[str]:
        return (f"{name} {value(each) if callable(value) else value} {each * 1000:.0f}\n" for each in at)

    yield from sampled(
        series("kube_pod_status_phase", **who, phase="Running"), lambda at: int(at < end or end > now - 1)
    )
    made_by = {"created_by_kind": pod.owner[0], "created_by_name": pod.owner[1]}
    yield from sampled(series("kube_pod_info", **who, node=pod.node, **made_by), 1)
    for resource, amount in {"cpu": pod.cores, "memory": pod.gibibytes * 2**30, "nvidia_com_gpu": pod.gpus}.items():
        yield from sampled(
            series("kube_pod_container_resource_requests", **container, resource=resource),
            amount,
            times if amount else [],
        )
    cores = 0.8 * pod.cores if pod.used_cores is None else pod.used_cores
    yield from sampled(series("container_cpu_usage_seconds_total", **container), lambda at: cores * (at - start), seen)
    yield from sampled(
        series("container_memory_working_set_bytes", **container),
        (pod.used_gibibytes or 0.7 * pod.gibibytes) * 2**30,
        seen,
    )
    if pod.was_killed:
        yield from sampled(
            series("kube_pod_container_status_terminated_reason", **container, reason="OOMKilled"), 1, [end]
        )
    if pod.deadline:
        fields = {
            "spec_active_deadline_seconds": pod.deadline * 3600,
            "status_start_time": start,
            "status_completion_time": end,
        }
        for field, value in fields.items():
            yield from sampled(
                series(f"kube_job_{field}", namespace=pod.namespace, job_name=pod.owner[1]), value, [end]
            )

    def activity(at: float) -> float:
        return 0 if pod.idle_for and at >= end - pod.idle_for * 3600 else pod.activity

    for number in range(pod.gpus):
        labels = {"exported_namespace": pod.namespace, "exported_pod": pod.name, "UUID": f"GPU-{pod.name}-{number}"}
        labels |= {"GPU_I_PROFILE": pod.profile, "GPU_I_ID": "1"} if pod.profile else {}
        yield from sampled(series("DCGM_FI_PROF_GR_ENGINE_ACTIVE", **labels), activity, seen)
        yield from sampled(
            series("DCGM_FI_DEV_GPU_UTIL", **labels), lambda at: 100 * activity(at), [] if pod.profile else seen
        )
        yield from sampled(series("DCGM_FI_DEV_FB_USED", **labels), pod.gpu_gibibytes * 1024, seen)
        yield from sampled(series("DCGM_FI_DEV_GPU_TEMP", **labels), 50, seen)
