"""Judging a staged load from samples that are slow, blended or scaled, as real exporters give them."""

import itertools
from unittest.mock import Mock

import pytest

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed
from gpuproof.core.records.monitoring import LoadRecord, LoadStage
from gpuproof.monitoring.load import StagedLoad, stage_seconds
from gpuproof.monitoring.spelling import ENGINE
from gpuproof.site import Site

SITE = Site.model_validate({"context": "any"})
LOAD, COLLECTION = SITE.monitoring.load, 30
PHASES = list(itertools.product(range(1, COLLECTION, 4), range(0, 60, 5)))


def trace(stage, scrape, phases=(7, 11), hardware="H100", reads=lambda percent: percent):
    """As on Hopper, where a reading is the mean since the collection before it."""
    stages = [LoadStage(each, n * stage, (n + 1) * stage, each, {"NVML": None}) for n, each in enumerate(LOAD.percents)]

    def reading(at):
        collected = at - (at - phases[0]) % COLLECTION
        shares = ((min(each.end, collected) - max(each.start, collected - COLLECTION), each.percent) for each in stages)
        return reads(sum(max(seconds, 0) * percent for seconds, percent in shares) / COLLECTION)

    samples = [(at, reading(at)) for at in range(phases[1], round(stages[-1].end) + 120, scrape)]
    return LoadRecord(node="gpu-1", hardware=hardware, device="GPU-1", stages=stages, samples={ENGINE: samples})


def judge(record):
    """The verdict, and the journal."""
    cluster = Cluster(SITE, Mock())
    load = StagedLoad(cluster, Mock())
    load.match_samples(record)
    try:
        load.assert_reported_truly([record])
    except CheckFailed as failure:
        return failure.problems[0].cause, cluster.journal
    return "not verified" if cluster.journal.gaps else "passed", cluster.journal


@pytest.mark.parametrize(("scrape", "seconds"), [(15, 60), (30, 60), (60, 90), (120, 150)])
def test_a_stage_holds_a_collection_and_a_scrape_so_a_healthy_gpu_always_passes(scrape, seconds):
    def verdicts(**more):
        return {judge(trace(seconds, scrape, phases, **more))[0] for phases in PHASES}

    assert stage_seconds(LOAD, scrape) == stage_seconds(LOAD, scrape + 0.004) == seconds
    assert verdicts() == {"passed"}
    assert verdicts(reads=lambda percent: percent / 2) == {"load-misreported"}


def test_stages_that_were_too_short_for_the_scrape_never_blame_the_cluster():
    judged = [judge(trace(60, 60, phases)) for phases in PHASES]

    assert {verdict for verdict, _ in judged} == {"passed", "not verified"}
    assert all("set monitoring.load.stage to 2m" in gap for _, journal in judged for gap in journal.gaps)


@pytest.mark.parametrize(
    ("hardware", "divisor", "verdict", "note"),
    [
        ("A100 MIG 3g.40gb", 1, "passed", None),
        ("A100 MIG 3g.40gb", 3, "passed", "reads 1/3 of the load"),
        ("A100 MIG 2g.20gb", 2, "passed", "reads 1/2 of the load"),
        ("A100 MIG 3g.40gb", 2, "load-misreported", None),
        ("A100 MIG 3g.40gb", float("inf"), "load-misreported", None),
        ("A100 MIG 1g.10gb", 2, "load-misreported", None),
        ("A100-SXM4-2g", 2, "load-misreported", None),
    ],
)
def test_a_slice_may_read_on_the_scale_of_its_parts(hardware, divisor, verdict, note):
    found, journal = judge(trace(60, 30, hardware=hardware, reads=lambda percent: percent / divisor))

    assert found == verdict
    assert [note in each for each in journal.notes] == [True] * bool(note)


def test_one_scale_must_fit_every_stage():
    mixed = trace(60, 30, hardware="A100 MIG 3g.40gb", reads=lambda percent: percent if percent < 60 else percent / 3)

    assert judge(mixed)[0] == "load-misreported"
