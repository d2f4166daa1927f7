"""How the class's storage figures are judged, and which volume counts as a home."""

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import NotVerified
from gpuproof.fabric.mounts import home_of, judge_mounts
from gpuproof.fabric.storage import bytes_for_each
from gpuproof.fabric.storage_figures import Measured, home_figures, judge_storage
from gpuproof.fleet.devices import Placement
from gpuproof.pods.members import Member
from gpuproof.site import load_site


def member(node="gpu-1", **container):
    volumes = [
        {"name": at["name"], "persistentVolumeClaim": {"claimName": at["name"]}}
        for at in container.get("volumeMounts", [])
    ]
    pod = {"spec": {"nodeName": node, "containers": [{"name": "main", **container}], "volumes": volumes}}
    return Member("student", "gpuproof", "main", "image", Placement.without_claim(None), 1, pod=pod)


def result(speed, save=0.01):
    moved = {"amount": 10**7, "seconds": 10 / speed}
    facts = {"file_system": "nfs4", "cold_read_by": "O_DIRECT", "bytes": 10**7}
    return facts | {"write": moved, "read": moved, "save": save, "small files": {"amount": 100, "seconds": 1}}


def judged(api, results_by_node, *overrides):
    together = {member(node): each for node, each in results_by_node.items() for _ in range(5)}
    journal, measures = Journal(), home_figures(load_site(api.site_file, list(overrides)))
    return judge_storage("home", Measured("campus-nfs", result(110), together), measures, journal), journal.records[0]


def test_a_fair_share_of_a_small_server_passes_until_the_site_asks_for_more(api):
    shares = dict.fromkeys(["gpu-1", "gpu-2"], result(0.5))
    problems, record = judged(api, shares)
    (problem,), _ = judged(api, shares, "perf.storage.write_at_least=5")

    assert (problems, record.figures[0].total, record.bytes_moved) == ([], 5, 11 * 10**7)
    assert (problem.cause, problem.nodes) == ("slow-storage", [])
    assert "campus-nfs: write 0.5 MB/s in a class of 10, and 110 MB/s alone" in problem.summary


def test_a_smaller_save_in_the_hold_does_not_loosen_the_limit(api):
    (problem,), _ = judged(api, {"gpu-1": result(0.05)}, "scale.hold.save_size=16Ki")

    assert problem.details["write"].endswith("limit 0.14")


@pytest.mark.parametrize("slow", [result(0.1), result(50, save=31)])
def test_one_nodes_slow_students_are_not_lost_in_the_median(slow, api):
    (problem,), _ = judged(api, {"gpu-1": result(50), "gpu-2": slow, "gpu-3": result(50)})

    assert problem.nodes == ["gpu-2"]


def test_the_cap_covers_the_class_and_the_lone_notebook(api):
    assert 201 * bytes_for_each(load_site(api.site_file, [])) <= 10 << 30
    with pytest.raises(NotVerified, match="under 64Ki for each of 200"):
        bytes_for_each(load_site(api.site_file, ["perf.storage.most_bytes=1Mi"]))


SHARED = {"name": "everyone", "mountPath": "/home/jovyan/shared"}
HOME = {"name": "own", "mountPath": "/home/jovyan"}


@pytest.mark.parametrize(
    ("container", "home"),
    [
        ({"workingDir": "/home/jovyan", "volumeMounts": [SHARED, HOME]}, (".", "own")),
        ({"volumeMounts": [SHARED, HOME]}, ("/home/jovyan", "own")),
        ({"env": [{"name": "HOME", "value": "/home/jovyan"}], "volumeMounts": [HOME]}, ("/home/jovyan", "own")),
        ({"volumeMounts": [SHARED, {"name": "scratch", "mountPath": "/scratch"}]}, None),
        ({"volumeMounts": [{"name": "everyone", "mountPath": "/home/shared"}, HOME]}, ("/home/jovyan", "own")),
        ({"workingDir": "/srv/course", "volumeMounts": [HOME]}, ("/home/jovyan", "own")),
    ],
)
def test_only_the_home_is_written_to(container, home):
    assert home_of(member(**container)) == home


def test_a_wrong_mount_of_the_data_set_names_its_node():
    def seen(listing, is_read_only=True):
        return {"listing": listing, "files": len(listing), "is_read_only": is_read_only}

    results = {member("gpu-1"): seen("stale") for _ in range(9)}
    results |= {member("gpu-2"): seen("all"), member("gpu-3"): seen("all", is_read_only=False)}

    found = {problem.cause: problem.nodes for problem in judge_mounts(results, True, Journal())}
    assert found == {"data-set-writable": ["gpu-3"], "data-set-differs": ["gpu-1"]}
