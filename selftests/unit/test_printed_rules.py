"""What `gpuproof rules` prints, evaluated by the real promtool on made-up series."""

import shutil
import subprocess

import pytest
import yaml

from gpuproof.monitoring.suggested_rules import rules_text

PROMTOOL = shutil.which("promtool")
needs_promtool = pytest.mark.skipif(not PROMTOOL, reason="needs promtool, from Debian's prometheus")
UTIL, ENGINE, TEMP = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_GPU_TEMP"
QUIET, FULL, ALWAYS = "0x130", "1x130", "1x130"

# Pod: a sample each minute for 130 minutes, by metric.
IDLE = {
    "idle": {UTIL: QUIET, ENGINE: QUIET},
    "idle-slice": {ENGINE: QUIET},
    "noisy": {UTIL: QUIET, ENGINE: "0.000001x130"},
    "no-profiling": {UTIL: QUIET},
}
NOT_IDLE = {
    "busy": {UTIL: "100x130", ENGINE: FULL},
    "busy-slice": {ENGINE: FULL},
    "stuck-profiling": {UTIL: "100x130", ENGINE: QUIET},
    "bursts": {ENGINE: "0x40 1 0x40 1 0x47"},
    "new": {ENGINE: "_x80 0x50"},
    "deleted": {ENGINE: "0x50 stale"},
    "lingering": {ENGINE: QUIET},
    "gappy": {ENGINE: "0x5 stale _x50 0x9 stale _x50 0x14"},
    "sentinel": {UTIL: "2147483632x130"},
    "unmeasured": {TEMP: "40x130"},
}


def series(name, labels, values):
    return {"series": name + "{" + ", ".join(f'{k}="{v}"' for k, v in labels.items()) + "}", "values": values}


def fleet(pod_label, *, has_phases):
    namespace, exporter = pod_label.replace("pod", "namespace"), {"pod": "nvidia-dcgm-exporter-x", "namespace": "gpu"}
    yield series(ENGINE, {"UUID": "unallocated", "Hostname": "a", **exporter}, QUIET)
    for pod, metrics in (IDLE | NOT_IDLE).items():
        labels = {"UUID": pod, "Hostname": "a", **exporter, pod_label: pod, namespace: "course"}
        yield from (series(name, labels, values) for name, values in metrics.items())
        if has_phases and pod != "lingering":
            yield series("kube_pod_status_phase", {"namespace": "course", "pod": pod, "phase": "Running"}, ALWAYS)


def firing(alert, minutes, label, values):
    samples = [{"labels": f'{{{label}="{value}"}}', "value": 1} for value in values]
    expression = f'group by ({label}) (ALERTS{{alertname="{alert}", alertstate="firing"}})'
    return {"expr": expression, "eval_time": f"{minutes}m", "exp_samples": samples}


def promtool_says(folder, pod_label, inputs, expectations):
    (folder / "rules.yaml").write_text(rules_text("file", pod_label, "", {}))
    test = {"interval": "1m", "input_series": list(inputs), "promql_expr_test": expectations}
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    done = subprocess.run([PROMTOOL, "test", "rules", "test.yaml"], cwd=folder, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip() if done.returncode else "passed"


@needs_promtool
@pytest.mark.parametrize("has_phases", [True, False])
@pytest.mark.parametrize("label", ["exported_pod", "pod"])
def test_exactly_the_idle_pods_climb_the_ladder(label, has_phases, tmp_path):
    idle = [*IDLE, *([] if has_phases else ["lingering"])]
    expectations = [firing("GPUActivityUnknown", 20, label, ["unmeasured"]), firing("GPUIdle", 130, label, idle)]
    for alert, minutes in {"GPUIdle": 60, "GPUIdleSecondWarning": 105, "GPUIdleFinalWarning": 120}.items():
        expectations += [firing(alert, minutes - 1, label, []), firing(alert, minutes, label, idle)]

    assert promtool_says(tmp_path, label, fleet(label, has_phases=has_phases), expectations) == "passed"


@needs_promtool
@pytest.mark.parametrize("host", ["Hostname", "hostname"])
def test_a_node_that_falls_silent_is_named(host, tmp_path):
    inputs = [series(TEMP, {host: "well"}, "40x60"), series(TEMP, {host: "gone"}, "40x10 stale")]
    expectations = [firing("GPUTelemetryMissing", 20, host, []), firing("GPUTelemetryMissing", 40, host, ["gone"])]

    assert promtool_says(tmp_path, "pod", inputs, expectations) == "passed"


@pytest.mark.parametrize(("form", "kind"), [("prometheusrule", "PrometheusRule"), ("alertingrule", "AlertingRule")])
def test_each_form_holds_the_same_alerts_and_no_recording(form, kind):
    document = yaml.safe_load(rules_text(form, "pod", "monitoring", {}))

    assert (document["kind"], document["spec"]) == (kind, yaml.safe_load(rules_text("file", "pod", "", {})))
    assert all("alert" in rule for rule in document["spec"]["groups"][0]["rules"])
