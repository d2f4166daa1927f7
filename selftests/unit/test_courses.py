"""Courses in the site file, and whether a slot fits, on two nodes of four GPUs."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as Names

import pytest

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import CheckFailed, InputError, NotVerified, Problem
from gpuproof.core.records.courses import CourseRecord
from gpuproof.core.redaction import redact
from gpuproof.courses.capacity import refusals
from gpuproof.courses.comparing import compare_devices, name_rivals
from gpuproof.courses.placing import Placer
from gpuproof.courses.setup import CourseSetup, site_for
from gpuproof.courses.timetable import Timetable
from gpuproof.pods.members import Member
from gpuproof.preflight.courses import examine_slots
from gpuproof.site import load_site
from gpuproof.site.courses import slots_of
from selftests.harness import ROOT, gpuproof
from selftests.unit.fake_api import GPU, gpu_node, gpu_pod
from selftests.unit.test_queues import admit
from selftests.unit.test_queues import install as install_kueue

DATA = {"claim": "datasets", "path": "/data"}
HUB = "notebooks.hub={url: 'https://hub.example', token_file: token, namespace: jhub, profile: gpu, options: {a: b}}"
A100 = "NVIDIA-A100-SXM4-40GB"


def listed(*courses):
    """Each is a number of students, or that and further keys. They are called a, b, c."""
    pairs = (course if isinstance(course, tuple) else (course, {}) for course in courses)
    entries = [{"name": name, "students": size} | keys for name, (size, keys) in zip("abc", pairs, strict=False)]
    return f"courses={json.dumps(entries)}"


@pytest.fixture
def slot_of(cluster_with, api):
    """The cluster, and what it looks up for each course."""
    api.groups += ["kubeflow.org/v1"]
    api.put("namespaces", {"metadata": {"name": "gpuproof"}})

    def look_up(*overrides):
        cluster = cluster_with(*overrides)
        client, site = cluster.client, cluster.site
        return cluster, [CourseSetup.look_up(client, site, course, cluster.gate.read_fleet) for course in site.courses]

    return look_up


def refused(cluster, setups):
    return {
        setup.course.name: [
            each.problems[0].cause if isinstance(each, CheckFailed) else "not verified" for each, *_ in why
        ]
        for setup, why in refusals(cluster.client, setups).items()
    }


@pytest.mark.parametrize(
    ("courses", "words"),
    [
        ("courses=[{name: CS1, students: 1}, {name: cs1, students: 2}]", "cs1 is listed twice"),
        ("courses=[{name: a}]", "students' is required"),
        ("courses=[{name: a b, students: 1}]", "no spaces"),
        (listed((1, {"volumes": [DATA, DATA | {"path": "/data/"}]})), "two volumes are mounted at /data"),
        (listed((1, {"volumes": [DATA | {"path": "/"}]})), "volumes.0.path"),
        (listed((1, {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}})), "other people's GPUs"),
        (listed((1, {"env": {"A=B": "c"}})), "not a variable's name"),
        (listed((1, {"notebok": "x"})), "nearest valid key is 'courses.notebook'"),
        ("courses=absent.yaml", "a list of courses, or a site file.*cannot read"),
    ],
)
def test_a_mistake_in_a_course_is_named(courses, words, api):
    with pytest.raises(InputError, match=words):
        load_site(api.site_file, [courses])


def test_courses_can_come_from_another_site_file(api):
    courses = load_site(api.site_file, [f"courses={ROOT}/examples/courses/site.yaml"]).courses

    assert courses == load_site(ROOT / "examples/courses/site.yaml").courses
    assert [[each.name for each in slot] for slot in slots_of(courses).values()] == [
        ["vision", "statistics"],
        ["language-models"],
    ]


def test_spelling_does_not_split_a_slot_and_a_token_stays_secret(api):
    first = {"slot": "Monday  10", "claim": "None", "env": {"HF_TOKEN": "hf_0123456789abcdef"}}
    site = load_site(api.site_file, [listed((1, first), (1, {"slot": "monday 10"}))])

    assert len(slots_of(site.courses)) == 1
    assert [course.has_gpus for course in site.courses] == [False, True]
    assert redact("401 for hf_0123456789abcdef") == "401 for [redacted]"


def test_variables_that_differ_only_in_case_are_all_kept(api):
    first = "{name: a, students: 1, Env: &proxy {http_proxy: x, HTTP_PROXY: y}}"
    second = "{name: b, students: 1, env: {<<: *proxy, Http_Proxy: z}}"
    courses = load_site(api.site_file, [f"courses=[{first}, {second}]"]).courses

    both = {"http_proxy": "x", "HTTP_PROXY": "y"}
    assert [course.env for course in courses] == [both, both | {"Http_Proxy": "z"}]
    with pytest.raises(InputError, match="'A' is given twice"):
        load_site(api.site_file, ["courses=[{name: a, students: 1, env: {A: x, A: y}}]"])


def test_a_course_takes_what_it_leaves_unset_from_the_site(api):
    own = {"memory": "8Gi", "image": "x/y", "namespace": "cs", "claim": {"profile": "1g.5gb"}, "ready_p90": "1m"}
    site = load_site(api.site_file, [listed((3, own)), "notebooks={cpu: 2, namespace_per_student: true}"])
    taught = site_for(site, site.courses[0])

    notebooks, scale = taught.notebooks, taught.scale
    assert (notebooks.cpu, notebooks.memory, notebooks.images, notebooks.namespaces) == ("2", "8Gi", ["x/y"], ["cs"])
    assert not notebooks.namespace_per_student
    assert (scale.notebooks, scale.ready_p90, scale.claim.profile) == (3, 60, "1g.5gb")


def test_on_a_hub_another_profile_inherits_nothing_of_the_sites(api):
    site = load_site(api.site_file, [HUB, "notebooks.cpu=2", listed((1, {"profile": "cpu", "memory": "1Gi"}), 1)])
    other, usual = (site_for(site, course).notebooks for course in site.courses)

    assert (other.hub.user_options, other.model_fields_set & {"cpu", "memory"}) == ({"profile": "cpu"}, {"memory"})
    assert (usual.hub.user_options, usual.cpu) == ({"profile": "gpu", "a": "b"}, "2")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"volumes": [DATA]}, "has no PersistentVolumeClaim datasets"),
        ({"namespace": "typo"}, "namespace typo does not exist"),
        ({"profile": "gpu"}, "Kubeflow has no profiles"),
        ({"node_selector": {"a": "b"}}, "for JupyterHub"),
    ],
)
def test_what_a_course_cannot_get_is_not_ignored(keys, words, slot_of):
    with pytest.raises(NotVerified, match=words):
        slot_of(listed((1, keys)))


COMPETE = {"a": ["courses-compete"], "b": ["courses-compete"]}
NO_GPU = {"claim": "none"}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([listed(4, 4, (20, NO_GPU))], {}),
        ([listed(5, 4, (1, NO_GPU))], COMPETE),
        ([listed(9, 4, 4)], {"a": ["too-few-slices"]}),
        ([listed((3, {"claim": {"count": 2}}), 3)], COMPETE),
        ([listed((2, {"memory": "40Gi"}), (2, NO_GPU | {"memory": "30Gi"}))], COMPETE),
        ([listed((3, {"cpu": 12}), 1)], {"a": ["node-full"]}),
        ([listed(3, 3), "limits.max_gpus=5"], {"a": ["not verified"], "b": ["not verified"]}),
        ([listed(3, 3), "limits.exclude_nodes=[gpu-2]"], {"a": ["not verified"], "b": ["not verified"]}),
    ],
)
def test_courses_that_fit_alone_but_not_together(overrides, expected, slot_of):
    assert refused(*slot_of(*overrides)) == expected


def test_the_message_says_what_they_compete_for(slot_of):
    cluster, setups = slot_of(listed(5, 4))

    (problem,) = refusals(cluster.client, setups)[setups[0]][0].error.problems
    assert problem.summary == (
        "a, b compete for the H100 devices: together they need 9 (a 5, b 4), and there are 8; each fits alone"
    )


def test_only_courses_that_can_go_nowhere_else_compete(slot_of, api):
    api.put("nodes", gpu_node("gpu-3", 4, {"nvidia.com/gpu.product": "L4"}))
    on_l4 = {"claim": {"product": "L4"}}

    assert refused(*slot_of(listed((3, on_l4), (2, on_l4), 7))) == COMPETE
    assert refused(*slot_of(listed((3, on_l4), 10))) == COMPETE
    assert refused(*slot_of(listed((4, on_l4), 8))) == {}


def test_devices_that_others_hold_blame_nobody_unless_the_slot_never_fits(slot_of, api):
    api.put("pods", gpu_pod("thesis", 4, "gpu-1"))

    assert refused(*slot_of(listed(3, 3))) == {"a": ["not verified"], "b": ["not verified"]}
    assert refused(*slot_of(listed(5, 4))) == {"a": ["not verified", "courses-compete"], "b": ["courses-compete"]}


@pytest.mark.parametrize(
    ("hard", "used", "expected"),
    [
        (6, 0, {}),
        (5, 0, COMPETE),
        (3, 0, {"a": ["gpu-quota"]}),
        (6, 1, {"a": ["not verified"], "b": ["not verified"]}),
    ],
)
def test_courses_of_one_namespace_share_its_quota(hard, used, expected, slot_of, api):
    amounts = {"spec": {"hard": {f"requests.{GPU}": str(hard)}}, "status": {"used": {f"requests.{GPU}": str(used)}}}
    api.put("resourcequotas", {"metadata": {"name": "gpus"}, **amounts})

    assert refused(*slot_of(listed(4, 2))) == expected


def test_courses_share_their_kueue_queue(slot_of, api):
    install_kueue(api, quota={GPU: "5"})
    together, alone = (slot_of("queue=course", listed(size, 2)) for size in (4, 6))
    api.admit = lambda plural, item: plural == "pods" and admit(item)

    assert refused(*together) == COMPETE
    assert refused(*alone) == {"a": ["queue-too-small"]}


def test_a_queue_that_kueue_does_not_apply_limits_no_course(slot_of, api):
    install_kueue(api, quota={GPU: "5"})

    assert refused(*slot_of("queue=course", "limits.allow_unqueued=true", listed(6, 2))) == {}


def test_the_requests_that_a_webhook_leaves_are_what_counts(slot_of, api):
    cluster, (setup,) = slot_of(listed((8, {"cpu": 8})))
    assert refused(cluster, [setup]) == {"a": ["node-full"]}

    def override(plural, item):
        if plural == "pods":
            item["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2"

    api.admit = override
    lowered = CourseSetup.look_up(cluster.client, cluster.site, setup.course, cluster.gate.read_fleet)
    assert refused(cluster, [lowered]) == {}


def test_courses_together_keep_an_autoscaled_pool_under_its_ceiling(slot_of, api):
    """Eight fixed devices, two on the pool's one node, and four on the two that it may add."""
    api.put("nodes", gpu_node("pool-1", 2, {"nvidia.com/gpu.product": "H100", "pool": "h100"}))
    pool = f"autoscaled=[{{selector: {{pool: h100}}, resources: {{{GPU}: 2}}, max_nodes: 3}}]"
    placer, (first, second, third) = Placer(), slot_of(pool, listed(6, 8, 1))[1]

    assert Counter(bool(each.autoscaled) for each in placer.place(first)) == {False: 6}
    assert Counter(bool(each.autoscaled) for each in placer.place(second)) == {False: 2, True: 6}
    with pytest.raises(NotVerified, match="only 0 of 1 fit"):
        placer.place(third)


def test_doctor_looks_at_every_course_and_at_the_slot(slot_of, api, tmp_path):
    claim = {"spec": {"accessModes": ["ReadWriteOncePod"]}, "status": {"phase": "Bound"}}
    api.put("persistentvolumeclaims", {"metadata": {"name": "datasets"}, **claim})
    (tmp_path / "lab.ipynb").write_text("{")
    cluster, _ = slot_of(listed((5, {"volumes": [DATA]}), (4, {"notebook": "lab.ipynb"}), (2, {"slot": "later"})))

    lines = list(examine_slots(cluster, lambda pod, noun: iter(())))

    troubles = [(state, text.partition("\n")[0]) for state, text in lines if state != "ok"]
    assert [state for state, _ in troubles] == ["would fail", "missing", "would fail"]
    for (_, text), words in zip(
        troubles, ("a: the volume datasets is Read", "not a whole notebook", "the slot: a, b compete"), strict=True
    ):
        assert words in text
    assert lines[-1].text == "the slot later: the devices, nodes and quotas have room for the 2 notebooks of c"


@pytest.mark.parametrize(("sizes", "about"), [((4, 1), "a: in gpuproof, "), ((2, 2), "the slot: a, b compete")])
def test_doctor_tells_of_a_quota_once(sizes, about, slot_of, api):
    api.put("resourcequotas", {"metadata": {"name": "gpus"}, "spec": {"hard": {f"requests.{GPU}": "3"}}, "status": {}})
    cluster, _ = slot_of(listed(*sizes))

    (trouble,) = (text for state, text in examine_slots(cluster, lambda pod, noun: iter(())) if state != "ok")
    assert trouble.startswith(about)


def started(setup, device="", problems=()):
    """A course with one ready notebook on gpu-1."""
    member = Member(setup.course.name, "cs", "main", "image", setup.placement, 1)
    member.pod, member.devices = gpu_pod(member.name, 1, "gpu-1"), [{"uuid": device}] if device else []
    member.pod["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    journal, kind = Journal(problems=list(problems)), Names(is_exclusive=True)
    return Names(
        setup=setup, cohort=Names(launched=[member], journal=journal, fleet=setup.fleet, kind_of=lambda _: kind)
    )


def test_a_course_that_did_not_start_names_those_that_took_what_it_lacked(slot_of):
    first, *others = slot_of(listed(1, 1, (1, NO_GPU)))[1]
    problems = [Problem(cause, "it did not start") for cause in ("too-few-slices", "node-full", "image-pull")]
    name_rivals([started(first, problems=problems), *map(started, others)])

    b, c = (f"{name}, which has 1 notebooks on the nodes that this course can use" for name in "bc")
    assert [each.details.get("competes with") for each in problems] == [b, f"{b}; {c}", None]


@pytest.mark.parametrize("is_labelled", [True, False])
def test_two_courses_that_see_one_device_do_not_pass(is_labelled, slot_of, monkeypatch):
    setups = slot_of(listed(1, 1, 1))[1]
    monkeypatch.setattr(type(setups[0].fleet), "knows_sharing_on", lambda fleet, node: is_labelled)
    compare_devices(runs := list(map(started, setups, ("GPU-1", "GPU-1", "GPU-2"))))

    found = [([each.cause for each in run.cohort.journal.problems], len(run.cohort.journal.gaps)) for run in runs]
    assert found == [(["device-shared"], 0) if is_labelled else ([], 1)] * 2 + [([], 0)]


def timetable_of(api, tmp_path, selected, runs, ready_in_b=2, b_is_late=False):
    def run_slot(courses):
        runs.append([course.name for course in courses])
        ready = {"a": 1, "b": ready_in_b}
        journals = {name: Journal() for name in ready}
        for name, other in ("ab", "ba"):
            sizes = {"students": 1 + (name == "b"), "ready": ready[name], "started_with": {other: ready[other]}}
            journals[name].record(CourseRecord(name=name, slot=None, **sizes))
        journals["b"].fail([Problem("image-pull", "it failed")] * (ready_in_b < 2))
        journals["b"].fail([Problem("slow-launch", "it was late")] * b_is_late)
        return journals

    journal, courses = Journal(), load_site(api.site_file, [listed(1, 2, (1, {"slot": "later"}))]).courses
    return Timetable(courses, selected, tmp_path, journal, run_slot), journal


def test_a_slot_runs_once_and_each_check_gets_its_own_findings(api, tmp_path):
    runs = []
    (first, of_a), (second, of_b) = (timetable_of(api, tmp_path, "ab", runs, ready_in_b=0) for _ in "ab")
    with ThreadPoolExecutor() as pool:
        list(pool.map(Timetable.assert_taught, (first, second), "ab"))

    assert runs == [["a", "b"]]
    assert (of_a.problems, of_a.gaps, [each.cause for each in of_b.problems]) == ([], [], ["image-pull"])
    assert "not at full size: 0 of the 2 notebooks of b" in of_a.notes[0]


@pytest.mark.parametrize(("ready_in_b", "is_verified"), [(2, True), (1, False)])
def test_a_course_that_is_selected_alone_passes_only_beside_its_whole_slot(ready_in_b, is_verified, api, tmp_path):
    runs = []
    timetable, journal = timetable_of(api, tmp_path, "a", runs, ready_in_b)
    timetable.assert_taught("a")

    assert (runs, journal.problems, not journal.gaps) == ([["a", "b"]], [], is_verified)


def test_the_failure_of_a_course_that_was_not_selected_is_not_lost(api, tmp_path):
    timetable, journal = timetable_of(api, tmp_path, "a", [], b_is_late=True)
    timetable.assert_taught("a")

    assert journal.gaps == ["b shares the slot and failed with slow-launch; select its check to see why"]


@pytest.fixture
def plan(api, tmp_path):
    """Plans on seven small slices, two large ones and a whole card."""
    for name, profile, count in (("small", "-MIG-1g.5gb", 7), ("large", "-MIG-3g.20gb", 2), ("whole", "", 1)):
        labels = {"nvidia.com/gpu.product": A100 + profile, "nvidia.com/mig.strategy": "single"}
        api.put("nodes", gpu_node(name, count, labels))

    def plan(courses, *arguments):
        api.site_file.write_text(f"kubeconfig: kubeconfig\ncontext: c\n{courses.replace('=', ': ', 1)}\n")
        return gpuproof("plan", "--site", api.site_file, "--out", tmp_path / "plan", *arguments)

    return plan


def test_a_plan_takes_the_courses_and_keeps_to_their_profiles(plan, tmp_path):
    large = {"claim": {"profile": "3g.20gb"}}
    done = plan(listed((2, large), 3, (2, large | {"slot": "later"})))

    assert done.returncode == 0, done.stderr
    gpus = json.loads((tmp_path / "plan/plan.json").read_text())["gpus"]
    assert Counter((gpu["tenants"][0]["name"], gpu["slice"]) for gpu in gpus) == {
        ("a", "3g.20gb"): 2,
        ("b", "1g.5gb"): 3,
    }
    assert "The plan for the slot later" in done.stdout


@pytest.mark.parametrize(
    ("courses", "arguments", "status", "words"),
    [
        (listed((3, {"claim": {"profile": "3g.20gb"}})), (), 1, "a hits the stock limit"),
        (listed((1, {"claim": {"profile": "2g.10gb"}})), (), 1, "a claims a 2g.10gb device that is not on offer"),
        (listed((1, NO_GPU)), (), 4, "nothing to plan"),
        (listed((1, {"slot": "monday"})), ("--slot", "mondy"), 4, "its slots: monday"),
    ],
)
def test_a_plan_never_gives_a_course_another_profile(courses, arguments, status, words, plan):
    done = plan(courses, *arguments)

    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
