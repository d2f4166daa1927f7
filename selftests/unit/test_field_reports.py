"""Failures that people have reported in public, each held to the answer that would have helped them."""

import pytest
import yaml

from selftests.harness import ROOT
from selftests.unit.replay import replay, replay_cuda

REPORTS = yaml.safe_load((ROOT / "selftests/data/field-reports.yaml").read_text())


@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS.keys())
def test_a_reported_failure_gets_its_cause(report):
    shows = report["shows"]
    problem = replay_cuda(**shows["cuda"]) if "cuda" in shows else replay(**shows)[0]

    assert problem.cause == report["cause"]
    assert report["quotes"] in problem.words
    assert report.get("advises", "") in problem.advice
    assert problem.nodes == (["gpu-1"] if shows.keys() & {"status", "cuda"} else [])
