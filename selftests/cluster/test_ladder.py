"""The idle ladder on live pods, with seconds for its minutes."""

import time

import yaml

from gpuproof.kube.execute import Command
from gpuproof.kube.kinds import name_of
from gpuproof.sandbox.api import manifest, path_of
from gpuproof.sandbox.preinstalled import waiting_pod
from selftests.harness import ROOT, eventually, gpuproof, settings
from selftests.mailbox import mail_server

LADDER = {"enabled": True, "stop": True, "first_warning": "4s", "second_warning": "5s", "stop_after": "6s"}
WORK = """
import time, torch
x, end = torch.ones(256, 256, device="cuda"), time.time() + {}
while time.time() < end:
    x @ x
    torch.cuda.synchronize()
"""


def template(name, product="NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", **spec):
    pod = waiting_pod(name, "research", gpus=1, nodeSelector={"nvidia.com/gpu.product": product}, **spec)["spec"]
    pod["containers"][0] |= {"name": name, "image": "pytorch/pytorch:2", "command": ["sleep", "600"]}
    return {"metadata": {"labels": {"app": name, "user": name}}, "spec": pod}


def deployment(name, replicas=1):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name)}
    return manifest("apps/v1", "Deployment", name, "research", spec=spec)


def as_the_cronjob(sandbox, folder):
    """A site file with only the example's access. The API server validates the example, and its job never runs."""
    *access, cronjob = yaml.safe_load_all((ROOT / "examples/audit-cronjob.yaml").read_text())
    for item in [*access, cronjob | {"spec": cronjob["spec"] | {"suspend": True}}]:
        path = path_of(item).rpartition("/")[0]
        sandbox.client.call("POST", path, item, query={"fieldValidation": "Strict"})
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}
    token = sandbox.client.call("POST", "/api/v1/namespaces/gpuproof/serviceaccounts/gpuproof-audit/token", request)
    return sandbox.site_with_token(folder, token["status"]["token"])


def test_idle_work_is_warned_twice_and_stopped_unless_it_resumes(sandbox_with, tmp_path):
    job = manifest("batch/v1", "Job", "job", "research", spec={"template": template("job", restartPolicy="Never")})
    labelled = {"labels": {"user": "notebook"}}
    notebook = manifest(
        "kubeflow.org/v1",
        "Notebook",
        "notebook",
        "research",
        metadata=labelled,
        spec={"template": template("notebook")},
    )
    ours = manifest(
        "v1",
        "Pod",
        "ours",
        "research",
        metadata={"labels": {"user": "ours", "gpuproof.io/run": "abcdefgh"}},
        spec=template("ours")["spec"],
    )
    bare = manifest("v1", "Pod", "bare", "research", **template("bare"))
    shared = manifest("v1", "Pod", "shared", "research", **template("shared", "Tesla-T4-SHARED"))
    planted = [
        deployment("idle", 2),
        deployment("resumes"),
        deployment("half-busy", 2),
        job,
        notebook,
        ours,
        bare,
        shared,
    ]

    sandbox = sandbox_with(fleet="varied", platform="kubeflow")
    with mail_server(tmp_path / "smtp") as (inbox, mail):
        keys = {
            "user_label": "user",
            "mail": mail,
            "log": str(tmp_path / "log"),
            "ladder": LADDER | {"notebook_allowance": "1h"},
        }

        site = as_the_cronjob(sandbox, tmp_path)

        def climb(*flags, **ladder):
            time.sleep(1)
            chosen = settings(audit=keys | {"ladder": keys["ladder"] | ladder})
            return gpuproof("audit", "--site", site, "--only=idle-ladder", *chosen, *flags)

        def running():
            return [
                name_of(pod)
                for pod in sandbox.items("/api/v1/namespaces/research/pods")
                if pod["status"]["phase"] == "Running"
            ]

        def work(name, seconds):
            pod = next(pod for pod in running() if pod.startswith(name))
            return Command(sandbox.client, "research", pod, name, ["python3", "-c", WORK.format(seconds)])

        def now(item):
            return sandbox.client.call("GET", path_of(item))

        def heard(user):
            return [subject.partition(":")[0] for subject in inbox.subjects_for(f"{user}@campus.example")]

        for item in planted:
            sandbox.create(item)
        eventually(lambda: len(running()) == 10)
        with work("half-busy", 600):
            time.sleep(8)
            assert "Due, and not done: the first warning of Deployment research/idle" in climb().stdout
            assert inbox == []
            assert climb("--email", "--enforce", stop=False).returncode == 4

            climb("--email", "--enforce")
            climb("--email", "--enforce")
            assert (
                heard("idle")
                == heard("resumes")
                == heard("job")
                == heard("bare")
                == ["First warning", "Second warning"]
            )
            assert heard("notebook") == heard("half-busy") == heard("ours") == heard("shared") == []
            assert "Due, and not done: the stop of Job research/job" in climb("--email").stdout
            assert len(running()) == 10

            with work("resumes", 1.5) as resumed:
                resumed.wait(60)
            time.sleep(8)  # idle again for longer than the whole ladder
            for _ in range(2):
                assert climb("--email", "--enforce", notebook_allowance="0s").returncode == 0
            assert heard("resumes") == ["First warning", "Second warning"] * 2
            assert now(planted[1])["spec"]["replicas"] == 1
            climb("--email", "--enforce", notebook_allowance="0s", excluded_users=["resumes"])

        assert heard("idle") == heard("job") == heard("notebook") == ["First warning", "Second warning", "Stopped"]
        assert (now(planted[0])["spec"]["replicas"], now(job)["spec"]["suspend"]) == (0, True)
        assert "kubeflow-resource-stopped" in now(notebook)["metadata"]["annotations"]
        assert "kubectl -n research scale deployment idle --replicas=2" in "".join(each.body for each in inbox)
        assert (heard("half-busy"), heard("ours"), len(heard("bare"))) == ([], [], 2)
        assert all("deletionTimestamp" not in now(item)["metadata"] for item in planted)
