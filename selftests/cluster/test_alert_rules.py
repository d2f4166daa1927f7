"""Rules that are loaded but wrong, in the real Prometheus."""

import pytest

from gpuproof.sandbox.api import manifest, path_of
from selftests.harness import eventually, gpuproof, settings


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ('DCGM_FI_PROF_GR_ENGINE_ACTIVE{exported_pod!=""} >= 0', "rule-fires-on-busy"),
        ('DCGM_FI_DEV_GPU_UTIL{exported_pod!=""} < 5', "alert-never-fires"),  # blind to MIG
    ],
)
def test_a_wrong_rule_fails(expression, cause, healthy, tmp_path):
    groups = [{"name": "wrong", "rules": [{"alert": "Wrong", "expr": expression}]}]
    labels = {"labels": {"release": "monitoring"}}
    rule = manifest(
        "monitoring.coreos.com/v1", "PrometheusRule", "wrong", "monitoring", metadata=labels, spec={"groups": groups}
    )
    options = settings(monitoring__idle_alert="Wrong", timeouts__alert_margin="8s")
    healthy.create(rule)
    try:
        eventually(lambda: "Wrong would be made to fire" in gpuproof("doctor", "--site", healthy.site, *options).stdout)
        outcome = healthy.run(tmp_path, "tests/functional/test_idle_alert.py", *options).expect("failed")
    finally:
        healthy.client.call("DELETE", path_of(rule))

    assert [problem["cause"] for problem in outcome.collected("problems")] == [cause]
