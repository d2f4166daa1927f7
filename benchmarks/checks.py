"""Launches that `benchmarks.launch` runs through gpuproof. Each records what it measured."""

import json

import pytest

from gpuproof.core.records import OtherRecord
from gpuproof.kube.run import random_name

pytestmark = pytest.mark.whole_fleet


def test_submit(site, notebooks):
    """With the controllers paused nothing becomes ready, so this ends with the last create."""
    placements = notebooks.reserve(site.scale.notebooks)
    cohort = notebooks.launch_on(placements)
    assert not any(member.refusal for member in cohort.members)

    marks = [member.marks for member in cohort.members]
    seconds = max(each["submitted"] for each in marks) - min(each["requested"] for each in marks)
    pairs = [notebooks.platform.manifests(member, cohort.id) for member in cohort.members]
    for item in (item for pair in pairs for item in pair):
        del item["metadata"]["ownerReferences"]
    renamed = json.dumps(pairs).replace(cohort.run.id, random_name(8))
    cohort.journal.record(OtherRecord(kind="benchmark", seconds=seconds, pairs=json.loads(renamed)))


def test_launch(site, notebooks):
    notebooks.launch(site.scale.notebooks).assert_all_ready()
