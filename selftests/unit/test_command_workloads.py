"""Reading figures from the logs of Kubernetes' CPU workloads, and the site keys that describe a site's own."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuproof.core.outcome import InputError
from gpuproof.payload.protocol import PayloadError
from gpuproof.site import load_site
from gpuproof.site.perf import Upstream
from gpuproof.workloads.commands import upstream_workload

# Made up, in the programs' formats.
NPB = " Class           =      D\n Time in seconds =     83.41\n Verification    =    SUCCESSFUL\n"
WIDE_DEEP = "a really early warning: real 1\nTest accuracy: 0.8412\nreal 412.07\nuser 5800.12\nsys 90.30\n"


def read(name, log):
    return upstream_workload(name, Upstream()).measure(SimpleNamespace(run=lambda *_: log)).figures["result"]


@pytest.mark.parametrize(
    ("name", "log", "seconds"),
    [
        ("npb-is", NPB, 83.41),
        ("npb-ep", "CPU Time in seconds = 1\n" + NPB.replace("\n", "\r\n"), 83.41),
        ("pytorch-wide-deep", WIDE_DEEP, 412.07),
    ],
)
def test_only_the_real_line_is_read(name, log, seconds):
    figure = read(name, log)

    assert (figure.value, figure.unit, figure.lower_is_better) == (seconds, "s", True)


@pytest.mark.parametrize(
    ("name", "log", "cause"),
    [
        ("npb-is", "", "no-figure"),
        ("npb-is", NPB[:45], "no-figure"),
        ("npb-is", NPB[:55], "wrong-results"),
        ("npb-is", NPB.replace("83.41", "NaN"), "no-figure"),
        ("npb-is", NPB.replace("83.41", "0.00"), "no-figure"),
        ("npb-is", NPB.replace("83.41", "*****"), "no-figure"),
        ("npb-ep", NPB.replace("SUCCESSFUL", "UNSUCCESSFUL"), "wrong-results"),
        ("pytorch-wide-deep", WIDE_DEEP.replace("0.8412", "0.7638"), "wrong-results"),
        ("pytorch-wide-deep", WIDE_DEEP.partition("user")[0], "no-figure"),
    ],
)
def test_a_damaged_log_is_a_named_failure(name, log, cause):
    with pytest.raises(PayloadError) as failure:
        read(name, log)

    assert failure.value.cause == cause


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("name: x, pattern: '('", "no regular expression"),
        ("name: x, pattern: 'rate'", "exactly one"),
        ("name: matmul, pattern: '(.)'", "the name matmul is taken"),
    ],
)
def test_a_bad_workload_is_refused_by_key(entry, words):
    text = f"context: c\nperf:\n  workloads:\n    - {{{entry}, command: run, unit: s}}\n"

    with pytest.raises(InputError, match=rf"perf\.workloads.*{words}"):
        load_site(Path("site.yaml"), [], text=text)
