"""Sound alert rules for a cluster that has none. They use no recording rule, since an AlertingRule allows none."""

from typing import Any, Literal

import yaml

from gpuproof.monitoring.prometheus import Prometheus

Form = Literal["file", "prometheusrule", "alertingrule"]
PodLabel = Literal["exported_pod", "pod"]

UTILIZATION, ENGINE, TEMPERATURE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_GPU_TEMP"
HOST = "Hostname, hostname"  # dcgm-exporter renamed it; grouping by both does no harm
WINDOW_MINUTES, COVERAGE, IDLE_BELOW = 60, 0.8, 0.01
MINUTES_IDLE = {"GPUIdle": 60, "GPUIdleSecondWarning": 105, "GPUIdleFinalWarning": 120}
RUNNING = 'kube_pod_status_phase{phase="Running"}'


def learn_pod_label(prometheus: Prometheus, seconds: float = 86400) -> PodLabel | None:
    """From any pod that held a GPU in that time. An unallocated GPU looks the same in both dialects."""
    labels: tuple[PodLabel, ...] = ("exported_pod", "pod")
    for label in labels:
        if prometheus.query(f"count(last_over_time({TEMPERATURE}{allocated(label)}[{round(seconds)}s]))"):
            return label
    return None


def rules_text(form: Form, pod_label: PodLabel, namespace: str, labels: dict[str, str]) -> str:
    document: dict[str, Any] = {"groups": [{"name": "gpu-idle", "rules": _rules(pod_label)}]}
    if form != "file":
        version, kind = {
            "prometheusrule": ("monitoring.coreos.com/v1", "PrometheusRule"),
            "alertingrule": ("monitoring.openshift.io/v1", "AlertingRule"),
        }[form]
        metadata = {"name": "gpu-idle", "namespace": namespace, **({"labels": labels} if labels else {})}
        document = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": document}
    heading = f"# Written by gpuproof rules, for GPU series that name a workload in the label {pod_label}.\n"
    return heading + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=200)


def _rules(pod: PodLabel) -> list[dict[str, Any]]:
    namespace, held = pod.replace("pod", "namespace"), allocated(pod)
    device, window = f"{namespace}, {pod}, UUID, GPU_I_ID, {HOST}", f"{WINDOW_MINUTES}m"
    present = f"{UTILIZATION}{held} or {ENGINE}{held}"
    running = f"{RUNNING} == 1"
    if pod != "pod":
        running = f'label_join(label_join({running}, "{pod}", "", "pod"), "{namespace}", "", "namespace")'
    idle = f"""\
# The larger of the two metrics: a slice lacks the first, and the second can stick at 0.
max by ({device}) (
  label_replace(max_over_time({UTILIZATION}{held}[{window}]) / 100, "source", "utilization", "", "")
  or max_over_time({ENGINE}{held}[{window}])
) < {IDLE_BELOW}
# Seen now, a window ago, and for most of the time between.
and on ({device}) ({present})
and on ({device}) ({UTILIZATION}{held} offset {window} or {ENGINE}{held} offset {window})
and on ({device}) count_over_time((group by ({device}) ({present}))[{window}:1m]) >= {COVERAGE * WINDOW_MINUTES:g}
# A deleted pod's labels can linger. Without kube-state-metrics, this term lets all through.
and on ({namespace}, {pod}) (
  {running}
  or ({present}) unless on () {RUNNING}
)
"""
    who, host = f"{{{{ $labels.{namespace} }}}}/{{{{ $labels.{pod} }}}}", "{{ $labels.Hostname }}{{ $labels.hostname }}"
    silent = f"""\
group by ({HOST}) (last_over_time({TEMPERATURE}[1d])) unless group by ({HOST}) ({TEMPERATURE})
or group by (instance) (up{{job=~".*dcgm.*"}} == 0)
or absent({TEMPERATURE})
"""
    unmeasured = f"group by ({device}) ({TEMPERATURE}{held}) unless on ({device}) ({present})\n"
    return [
        *(
            _alert(name, idle, minutes - WINDOW_MINUTES, f"{who} has left a GPU on {host} idle for {minutes} minutes.")
            for name, minutes in MINUTES_IDLE.items()
        ),
        _alert("GPUTelemetryMissing", silent, 15, f"No GPU metrics arrive. {host}{{{{ $labels.instance }}}}"),
        _alert("GPUActivityUnknown", unmeasured, 15, f"No metric tells whether {who} uses its GPU on {host}."),
    ]


def _alert(name: str, expression: str, minutes: int, summary: str) -> dict[str, Any]:
    wait = {"for": f"{minutes}m"} if minutes else {}
    return {
        "alert": name,
        "expr": expression,
        **wait,
        "labels": {"severity": "warning"},
        "annotations": {"summary": summary},
    }


def allocated(pod: PodLabel) -> str:
    """With honorLabels, an unallocated GPU takes the exporter's own pod from the scrape target."""
    return '{pod!="", pod!~".*dcgm-exporter.*"}' if pod == "pod" else '{exported_pod!=""}'


class _Dumper(yaml.SafeDumper):
    """Writes an expression of several lines as a YAML block."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in str(value) else style)
