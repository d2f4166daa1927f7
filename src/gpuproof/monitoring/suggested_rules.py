"""Sound alert rules for a cluster that has none. They use no recording rule, since an AlertingRule allows none."""

from typing import Any, Literal

import yaml

from gpuproof.monitoring.spelling import DEVICE, ENGINE, TEMPERATURE, UTILIZATION, PodLabel, Spelling

Form = Literal["file", "prometheusrule", "alertingrule"]

HOST = "Hostname, hostname"  # dcgm-exporter renamed it; grouping by both does no harm
WINDOW_MINUTES, COVERAGE, IDLE_BELOW = 60, 0.8, 0.01
MINUTES_IDLE = {"GPUIdle": 60, "GPUIdleSecondWarning": 105, "GPUIdleFinalWarning": 120}
RUNNING = 'kube_pod_status_phase{phase="Running"}'


def rules_text(
    form: Form, pod_label: PodLabel, namespace: str, labels: dict[str, str], names: dict[str, str] | None = None
) -> str:
    """`names` has what the cluster calls each metric, where that is known."""
    document: dict[str, Any] = {"groups": [{"name": "gpu-idle", "rules": _rules(Spelling(pod_label, names or {}))}]}
    if form != "file":
        version, kind = {
            "prometheusrule": ("monitoring.coreos.com/v1", "PrometheusRule"),
            "alertingrule": ("monitoring.openshift.io/v1", "AlertingRule"),
        }[form]
        metadata = {"name": "gpu-idle", "namespace": namespace, **({"labels": labels} if labels else {})}
        document = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": document}
    heading = f"# Written by gpuproof rules, for GPU series that name a workload in the label {pod_label}.\n"
    return heading + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=200)


def _rules(spelling: Spelling) -> list[dict[str, Any]]:
    pod, namespace, temperature = spelling.pod, spelling.namespace, spelling.name(TEMPERATURE)
    utilization, engine = spelling.held(UTILIZATION), spelling.held(ENGINE)
    device, window = f"{namespace}, {pod}, {DEVICE}, {HOST}", f"{WINDOW_MINUTES}m"
    present = f"{utilization} or {engine}"
    running = f"{RUNNING} == 1"
    if pod != "pod":
        running = f'label_join(label_join({running}, "{pod}", "", "pod"), "{namespace}", "", "namespace")'
    idle = f"""\
# The larger of the two metrics: a slice lacks the first, and the second can stick at 0.
max by ({device}) (
  label_replace(max_over_time({utilization}[{window}]) / 100, "source", "utilization", "", "")
  or max_over_time({engine}[{window}])
) < {IDLE_BELOW}
# Seen now, a window ago, and for most of the time between.
and on ({device}) ({present})
and on ({device}) ({utilization} offset {window} or {engine} offset {window})
and on ({device}) count_over_time((group by ({device}) ({present}))[{window}:1m]) >= {COVERAGE * WINDOW_MINUTES:g}
# A deleted pod's labels can linger. Without kube-state-metrics, this term lets all through.
and on ({namespace}, {pod}) (
  {running}
  or ({present}) unless on () {RUNNING}
)
"""
    who, host = f"{{{{ $labels.{namespace} }}}}/{{{{ $labels.{pod} }}}}", "{{ $labels.Hostname }}{{ $labels.hostname }}"
    silent = f"""\
group by ({HOST}) (last_over_time({temperature}[1d])) unless group by ({HOST}) ({temperature})
or group by (instance) (up{{job=~".*dcgm.*"}} == 0)
or absent({temperature})
"""
    unmeasured = f"group by ({device}) ({spelling.held(TEMPERATURE)}) unless on ({device}) ({present})\n"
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


class _Dumper(yaml.SafeDumper):
    """Writes an expression of several lines as a YAML block."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in str(value) else style)
