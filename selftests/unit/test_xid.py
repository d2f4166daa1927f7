"""Xid errors, read from made-up series in the real Prometheus and VictoriaMetrics. Each story has a node of its own."""

import time

import pytest

from gpuproof.cluster import Cluster
from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.monitoring.prometheus import Prometheus
from gpuproof.monitoring.xid import XidErrors
from gpuproof.preflight.fabric import xid_lines
from gpuproof.site import load_site
from selftests.unit.fake_api import FakeClock, gpu_node
from selftests.unit.metric_servers import Front, needs, prometheus, victoria_metrics
from selftests.unit.site_folder import SiteFolder

SERVERS = {"prometheus": prometheus, "victoria-metrics": victoria_metrics}
BEGAN = round(time.time()) - 3600
LOAD_ENDED, NEWEST = BEGAN + 200, BEGAN + 300
OURS = "gp-ours-abcd-1"
# A sample a minute: two before the run, three during its load and two after. A dot is no sample.
STORIES = {
    "quiet": "0 0 0 0 0 0 0",
    "fell-off": "0 0 0 79 79 79 79",
    "late": "0 0 0 0 0 0 119",
    "hidden-by-a-later-code": "0 0 79 94 94 94 94",
    "blank-before": ". . . 48 48 48 48",
    "again": "79 79 13 79 79 79 79",
    "old-exporter": "0 0 79 94 94 94 94",
    "repeat-counted": "79 79 79 79 79 79 79",
    "hit-us": "0 0 0 31 31 31 31",
    "hit-a-tenant": "0 0 0 31 31 31 31",
    "killed-ours": "0 0 0 43 43 43 43",
    "old-application": "13 13 13 13 13 13 13",
    "mended-before": "79 0 0 0 0 0 0",
    "remapped": "0 0 0 63 63 63 63",
    "unheard-of": "0 0 0 999 999 999 999",
    "sentinel": "0 0 0 9223372036854775794 NaN 0 0",
    "old-and-serious": "79 79 79 79 79 79 79",
    "old-and-counted": "79 79 79 79 79 79 79",
    "new-exporter": ". . . 79 79 79 79",
    "silenced": "0 0 0 0 . . .",
    "blank": ". . . . . . .",
}
PODS = {"hit-us": OURS, "killed-ours": OURS, "hit-a-tenant": "thesis"}
COUNTS = {"repeat-counted": [0, 0, 0, 1, 1, 1, 1], "old-and-counted": [0] * 7}
WHOLLY_UNSCRAPED = ("new-exporter", "silenced")


def lines():
    for node, story in STORIES.items():
        for minute, code in enumerate(story.split()):
            at = (BEGAN - 90 + 60 * minute) * 1000
            labels = f'UUID="GPU-{node}",Hostname="{node}",exported_pod="{PODS.get(node, "")}"'
            if code != "." or node not in WHOLLY_UNSCRAPED:
                yield f"DCGM_FI_DEV_GPU_TEMP{{{labels}}} 40 {at}\n"
            if code != "." and node == "old-exporter":
                yield f"dcgm_xid_errors{{{labels.replace('UUID', 'uuid')}}} {code} {at}\n"
            elif code != ".":
                yield f'DCGM_FI_DEV_XID_ERRORS{{{labels},err_code="{code}",err_msg="said {code}"}} {code} {at}\n'
            if node in COUNTS:
                count = COUNTS[node][minute]
                counted = labels + ',xid="79"' * count
                yield f"DCGM_EXP_XID_ERRORS_COUNT{{{counted}}} {count} {at}\n"


@pytest.fixture(scope="module", params=[pytest.param(name, marks=needs(name)) for name in SERVERS])
def url(request, tmp_path_factory):
    ordered = sorted(lines(), key=lambda line: line.rsplit(" ", 2)[::2])
    with SERVERS[request.param](tmp_path_factory.mktemp("xid"), ordered, round(time.time())) as url:
        yield url


@pytest.fixture
def cluster_of(url, api, monkeypatch):
    Front(monkeypatch, url)
    monkeypatch.setattr(Prometheus, "now", lambda _: LOAD_ENDED)
    monkeypatch.setattr(Prometheus, "newest", lambda _: NEWEST)

    def cluster_of(*nodes, overrides=()):
        api.put("nodes", *(gpu_node(node, 1) for node in nodes))
        keys = [f"monitoring.prometheus.url={url}", "timeouts.telemetry=1s", "limits.requests_per_second=0"]
        cluster = Cluster.connect(load_site(api.site_file, [*keys, *overrides]))
        cluster.journal.clock = FakeClock()
        return cluster

    return cluster_of


def check(cluster):
    XidErrors(cluster, "ours", time.time() - (LOAD_ENDED - BEGAN)).assert_none_is_serious()
    return cluster.journal


def test_serious_codes_during_the_run_fail_and_the_rest_are_told_by_kind(cluster_of):
    cluster = cluster_of(*STORIES)
    with pytest.raises(CheckFailed) as failure:
        check(cluster)

    (record,), journal = cluster.journal.records, cluster.journal
    assert {(event.node, event.code): event.verdict for event in record.events} == {
        ("fell-off", 79): "failed",
        ("late", 119): "failed",
        ("hidden-by-a-later-code", 79): "failed",
        ("hidden-by-a-later-code", 94): "warning",
        ("old-exporter", 79): "failed",
        ("old-exporter", 94): "warning",
        ("blank-before", 48): "failed",
        ("again", 13): "note",
        ("again", 79): "failed",
        ("repeat-counted", 79): "failed",
        ("hit-us", 31): "failed",
        ("hit-a-tenant", 31): "note",
        ("killed-ours", 43): "note",
        ("old-application", 13): "note",
        ("remapped", 63): "warning",
        ("unheard-of", 999): "warning",
        ("old-and-serious", 79): "not verified",
        ("new-exporter", 79): "not verified",
        ("old-and-counted", 79): "warning",
    }
    failed = [(["GPU-" + event.node], [event.node]) for event in record.events if event.verdict == "failed"]
    assert [(problem.devices, problem.nodes) for problem in failure.value.problems] == failed
    assert {problem.cause for problem in failure.value.problems} == {"xid-error"}
    assert journal.gaps[0] == "Prometheus has no reading from silenced since the last load ended"
    assert "Xid 79 (GPU has fallen off the bus) of unknown age" in journal.gaps[1]
    assert "Warning: Xid 999 (said 999) during the run" in " ".join(journal.notes)
    assert record.nodes_without_series == ["blank"]


def test_errors_of_excluded_nodes_and_of_other_clusters_do_not_count(cluster_of):
    journal = check(cluster_of("quiet", "fell-off", overrides=["limits.exclude_nodes=[fell-off]"]))

    assert (journal.gaps, journal.notes, journal.records[0].events) == ([], [], [])


def test_no_series_at_all_applies_only_where_the_site_expects_them(cluster_of):
    with pytest.raises(NotApplicable, match="either no error or no collection"):
        check(cluster_of("blank"))

    assert "either no error" in check(cluster_of("blank", overrides=["monitoring.xid.expected=true"])).gaps[0]


@pytest.mark.parametrize(
    "body",
    [
        "<html>Log in</html>",
        '{"data": {"result": []}, "warnings": ["a store is down"]}',
        '{"data": {"result": [{"value": 1}]}}',
    ],
)
def test_an_unreadable_answer_is_not_an_empty_one(body, cluster_of, monkeypatch):
    cluster, get = cluster_of("quiet"), Web.get
    monkeypatch.setattr(Web, "get", lambda web, url, *_: Reply(200, body) if "max_over" in url else get(web, url))

    with pytest.raises(NotVerified):
        check(cluster)


def test_doctor_foresees_an_old_serious_code(cluster_of):
    cluster = cluster_of("quiet", "old-and-serious", "old-application")

    _, line = xid_lines(cluster, cluster.read_fleet())
    assert line.state == "missing"
    assert line.text.startswith("GPU-old-and-serious on old-and-serious shows Xid 79")


LAST_AND_OTHERS = """
import pathlib, time, pytest
@pytest.mark.runs_last
def test_last(): assert len(list(pathlib.Path().glob("ended-*"))) == 3
@pytest.mark.parametrize("seconds", [0, 0.1, 0.5])
def test_other(seconds): time.sleep(seconds); pathlib.Path(f"ended-{seconds}").touch()
"""
SORTS_BY_NAME = "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name)"


@pytest.mark.parametrize("spread", [[], ["-n", "2", "--dist", "worksteal"]])
def test_a_last_check_begins_after_all_the_others_have_ended(spread, pytester, api, monkeypatch):
    folder = SiteFolder(pytester, api, monkeypatch)
    folder.write({"test_own.py": LAST_AND_OTHERS, "conftest.py": SORTS_BY_NAME})

    assert len(folder.run("test_own.py", *spread).expect("passed").results["checks"]) == 4
