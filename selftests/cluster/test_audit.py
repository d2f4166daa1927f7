"""The detections and their mail, against the real Prometheus with a made-up week in it."""

import json

import pytest

from selftests.harness import gpuproof, sandbox_up, settings, start
from selftests.mailbox import mail_server

# By detection and user: the hours, worked out from the cases in the sandbox's faults/waste.py.
EXPECTED = {
    "idle-gpu": {"idle": 12},
    "low-efficiency": {
        "inefficient": 2 * 50 * 0.8,
        "small-model": 42 * 0.88,
        "inefficient-cpu": (20 - 4) * 50,
    },
    "unused-memory": {"memory": (200 - 20) * 20},
    "serial-jobs": {"serial": (16 - 1) * 20},
    "unused-node": {"unused-node": 10},
    "fragmentation": {"fragmented": (2 - 1) * 15, "fragmented-cpu": (3 - 1) * 6},
    "time-limits": {"time-limit": 16 * (168 - 4)},
    "longest-queued": {"queued": 30},
    "special-nodes": {"special": 8 * 10},
    "fits-mig": {"small-model": 42 * 5 / 7},
}


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    with sandbox_up(tmp_path_factory.mktemp("week"), "wasteful-users", fleet="varied") as sandbox:
        yield sandbox


def audit(week, *arguments, status=0):
    done = gpuproof("audit", "--site", week.site, "--format=json", *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    review = json.loads(done.stdout)
    return review, {section["name"]: section for section in review["sections"]}


def hours_by_user(section):
    return {finding["user"]: finding["hours"] for finding in section["findings"]}


def test_the_week_is_read_rightly(week, tmp_path):
    """One test, since the history's running pods go stale five minutes after it is loaded."""
    review, sections = audit(week)
    totals = {each["namespace"]: [each[key] for key in ("held", "used", "wasted")] for each in review["totals"]}
    assert totals["inefficient"] == pytest.approx([2 * 50, 2 * 50 * 0.2, 2 * 50 * 0.8], rel=0.02)
    assert totals["thin-data"] == pytest.approx([35, 35 * 0.3 * 0.02, 35 * 0.3 * 0.98], rel=0.05)
    for name, hours in EXPECTED.items():
        assert hours_by_user(sections[name]) == pytest.approx(hours, rel=0.02), name
    assert "would fit a 2g.10gb slice" in sections["fits-mig"]["findings"][0]["evidence"]
    assert list(sections["low-efficiency"]["cannot_tell"]) == ["Pod thin-data/train"]
    largest = {
        unit: [each["evidence"] for each in sections["largest-jobs"]["findings"] if each["unit"] == unit]
        for unit in ("core-hours", "GPU-hours")
    }
    assert largest["core-hours"][:3] == ["300 cores at once", "300 cores at once", "48 cores at once"]
    assert largest["GPU-hours"][:2] == ["4 GPUs at once", "2 GPUs at once"]

    narrowed = settings(
        audit__low_efficiency={"excluded_users": ["small-*"], "nodes": ["h100-*"]},
        audit__fragmentation__top=1,
        audit__unused_memory__namespaces=["memory-near"],
        audit__special_nodes={"big_memory_nodes": ["cpu-3"], "least_hours": 600},
    )
    _, sections = audit(
        week,
        *narrowed,
        *(f"--only={name}" for name in ("low-efficiency", "Fragmentation", "unused_memory", "special-nodes")),
    )
    assert {name: set(hours_by_user(section)) for name, section in sections.items()} == {
        "low-efficiency": {"inefficient"},
        "fragmentation": {"fragmented"},
        "unused-memory": set(),
        "special-nodes": {"unused-node", "unused-node-near", "time-limit-near"},
    }
    assert sections["fragmentation"]["more"] == 1

    review, _ = audit(week, "--days=0.2", status=10)
    assert review["missing"] == {"kube_job_spec_active_deadline_seconds": ["time-limits"]}

    review, sections = audit(week, "--only=serial-jobs", *settings(audit__user_label="example.edu/user"), status=10)
    assert (sections, review["missing"]) == ({}, {'kube_pod_labels{label_example_edu_user!=""}': ["serial-jobs"]})

    with mail_server(tmp_path / "smtp") as (inbox, mail):
        keys = [
            "--only=serial-jobs",
            "--only=unused-memory",
            *settings(audit__mail=mail, audit__log=str(tmp_path / "log")),
        ]
        audit(week, *keys)
        assert inbox == []

        inbox.refuses = {"serial@campus.example"}
        review, _ = audit(week, *keys, "--email", status=10)
        assert [each.to for each in inbox] == [["memory@campus.example"], ["root@campus.example"]]
        assert "asked for 200 GiB, and used at most 20" in inbox[0].body
        assert "serial@campus.example" in review["failures"][0]

        inbox.refuses = set()
        overlapping = [start("audit", "--site", week.site, *keys, "--email") for _ in range(2)]
        assert [(run.communicate()[0], run.returncode)[1] for run in overlapping] == [0, 0]
        assert [each.to for each in inbox[2:]] == [["serial@campus.example"]]

    history = gpuproof("audit", "--site", week.site, *keys, "--history").stdout.splitlines()
    assert [line.split()[::3] for line in history[1:]] == [
        ["(administrators)", "report"],
        ["memory", "unused-memory"],
        ["serial", "serial-jobs"],
    ]
