"""`NotebookPlatform` must fit a hub that is asked over HTTP, and whose pods carry no label of ours."""

import copy

import pytest
import urllib3

from gpuproof.core.outcome import NotVerified
from gpuproof.fleet.discovery import site_scheduling
from gpuproof.kube.cleanup import Cleanup, Found
from gpuproof.kube.kinds import POD, labels_of
from gpuproof.notebooks import platforms
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.payload import saved_file
from gpuproof.pods.manifests import pod_spec
from gpuproof.pods.members import Member
from gpuproof.pods.submit import submit
from gpuproof.pods.tracker import Tracker
from selftests.unit.fake_api import FakeApi, gpu_pod
from selftests.unit.fake_cluster import only_problem, start

SERVERS, USER = "component=singleuser-server", "hub.jupyter.org/username"


class Hub(FakeApi):
    """Makes a pod for POST /users/NAME/server, and removes it for DELETE."""

    def __init__(self, folder, api):
        super().__init__(folder)
        self.api, self.requests, self.can_stop = api, [], True

    def answer(self, method, path, query, body):
        user = path.split("/")[2]
        self.requests.append(method)
        if method == "POST":
            self.spawn(user)
        elif self.can_stop:
            self.api.objects.pop(("pods", f"jupyter-{user}"), None)
        return 202, {}

    def spawn(self, user):
        pod = gpu_pod(f"jupyter-{user}", 1, labels={"component": "singleuser-server", USER: user})
        pod["metadata"]["namespace"] = "jhub"
        pod["spec"]["containers"][0] |= {"name": "notebook", "image": "jupyter"}
        start(pod)
        self.api.put("pods", pod)


class HubTracker(Tracker):
    def _member_of(self, pod):
        return self._members.get(labels_of(pod)[USER])


class HubCleanup(Cleanup):
    """It knows our pods by their users, and asks the hub to remove them."""

    def __init__(self, platform, run_id, members):
        super().__init__(platform.client, run_id, ["jhub"])
        self._platform, self._users = platform, {member.name for member in members}

    def find(self, among=(POD,)):
        pods = self._client.items(POD, "jhub", labels=SERVERS) if POD in among else []
        return [Found(POD, pod) for pod in pods if labels_of(pod)[USER] in self._users]

    def delete(self, among=(POD,)):
        for found in self.find():
            self._platform.ask("DELETE", labels_of(found.item)[USER])


class HubPlatform:
    name, refuses_in_the_pod, sidecars, url = "hub", False, (), None

    def __init__(self, client, site):
        self.client, self.site, self.scheduling, self.images = client, site, site_scheduling(site), ["jupyter"]

    @classmethod
    def is_installed(cls, client):
        return True

    @classmethod
    def open(cls, client, site):
        return cls(client, site)

    def ask(self, method, user):
        assert urllib3.request(method, f"{self.url}/users/{user}/server").status == 202

    def members(self, launch, placements):
        return [
            Member(f"{launch.name}-{number}", "jhub", "notebook", "jupyter", placement, number, is_notebook=True)
            for number, placement in enumerate(placements, 1)
        ]

    def pod_spec(self, member, launch):
        return pod_spec(self.site, member, launch, self.scheduling, is_openshift=False)

    def dry_run(self, member):
        return self.pod_spec(member, member.name)

    def tracker(self, launch, members):
        return HubTracker(self.client, members, SERVERS)

    def cleanup(self, launch, members):
        return HubCleanup(self, launch.run.id, members)

    def create(self, cohort):
        def create_one(member):
            cohort.permit.require()
            self.ask("POST", member.name)

        submit(cohort, create_one)

    def set_stopped(self, member, is_stopped):
        self.ask("DELETE" if is_stopped else "POST", member.name)

    def base_path(self, member):
        return f"/user/{member.name}"

    def urls(self, members):
        return {member: self.url + self.base_path(member) for member in members}


@pytest.fixture
def hub(api, tmp_path, monkeypatch):
    (tmp_path / "hub").mkdir()
    with Hub(tmp_path / "hub", api) as server:
        monkeypatch.setattr(HubPlatform, "url", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(platforms, "all_platforms", lambda: {"hub": HubPlatform})
        yield server


def test_the_stand_in_has_all_that_the_protocol_asks():
    asked = {name for name in (*vars(NotebookPlatform), *NotebookPlatform.__annotations__) if name[0] != "_"}

    assert asked <= {*vars(HubPlatform), "scheduling", "images"}


def test_a_class_is_launched_followed_and_removed_beside_a_real_student(hub, cluster_with, api):
    hub.spawn("ann")
    anns = copy.deepcopy(api.all("pods"))
    cluster = cluster_with()
    cohort = cluster.notebooks.launch(3)
    cohort.assert_all_ready()

    assert [(pod.name, pod.namespace, pod.node) for pod in cohort] == [
        (f"jupyter-{cohort.id.name}-{number}", "jhub", "gpu-1") for number in (1, 2, 3)
    ]
    assert not any("gpuproof" in key for pod in api.all("pods") for key in labels_of(pod))
    assert cohort.time_to_ready.count == 3

    cluster.notebooks.close()
    (launch,) = (record for record in cluster.journal.records if record.kind == "launch")
    assert (launch.noun, launch.ready) == ("notebooks", 3)
    assert (api.all("pods"), hub.requests) == (anns, ["POST"] * 3 + ["DELETE"] * 3)


def test_the_gate_refuses_before_the_hub_is_asked(hub, cluster_with):
    with pytest.raises(NotVerified, match=r"limits\.max_gpus allows 2"):
        cluster_with("limits.max_gpus=2").notebooks.launch(3)

    assert hub.requests == []


def test_a_server_that_the_hub_does_not_remove_is_a_leftover(hub, cluster_with):
    cohort = cluster_with("timeouts.cleanup=1ms").notebooks.launch(1)
    hub.can_stop = False
    problem = only_problem(cohort.remove)

    assert (problem.cause, problem.subjects) == ("leftover", [f"Pod jhub/{cohort[0].name}"])


@pytest.mark.parametrize("keeps_files", [True, False])
def test_a_restart_through_the_hub_shows_whether_files_are_kept(
    keeps_files, hub, cluster_with, api, tmp_path, monkeypatch
):
    cohort = cluster_with().notebooks.launch(1)

    def run_in_the_home(member, payload):
        home = tmp_path / (member.name if keeps_files else member.pod["metadata"]["uid"])
        home.mkdir(exist_ok=True)
        monkeypatch.chdir(home)
        return saved_file.run(**payload.parameters)

    monkeypatch.setattr(cohort.commands, "run", run_in_the_home)
    if keeps_files:
        cohort.assert_files_survive_restart()
    else:
        assert only_problem(cohort.assert_files_survive_restart).cause == "files-lost"
    assert hub.requests == ["POST", "DELETE", "POST"]
