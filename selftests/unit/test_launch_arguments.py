"""What a site's own check may pass to `pods.launch`, and what each argument puts into the pod."""

import pytest

from gpuproof.core.outcome import InputError, NotVerified
from selftests.unit.fake_api import GPU

DATA = {"claim": "datasets", "path": "/data"}


@pytest.fixture
def launched(cluster_with, api):
    """The spec and the container of the one pod that these arguments make."""
    api.put("persistentvolumeclaims", {"metadata": {"name": "datasets", "namespace": "gpuproof"}})

    def launch(**arguments):
        cluster_with().pods.launch(1, **arguments).assert_all_ready()
        (pod,) = api.all("pods")
        return pod["spec"], pod["spec"]["containers"][0]

    return launch


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"count": 0}, "argument count: .* greater than or equal to 1"),
        ({"count": "many"}, "argument count: .* integer"),
        ({"claim": "a gpu"}, "argument claim.resource: .* such as nvidia.com/gpu"),
        ({"claim": {"profil": "1g.5gb"}}, "argument claim.profil"),
        ({"node": "GPU 1"}, "argument node: .* lower-case letters"),
        ({"node": "gpu-9"}, "node='gpu-9': the cluster has no such node"),
        ({"image": ""}, "argument image"),
        ({"command": []}, "argument command"),
        ({"command": ["ls", None]}, "argument command.1"),
        ({"env": ["A=1"]}, "argument env: .* dictionary"),
        ({"env": {"A": None}}, "argument env.A"),
        ({"volumes": DATA}, "argument volumes: .* list"),
        ({"volumes": [{"claim": "datasets"}]}, "argument volumes.0.path: .* required"),
        ({"volumes": [DATA | {"path": "data"}]}, "argument volumes.0.path"),
        ({"volumes": [DATA | {"readonly": False}]}, "argument volumes.0.readonly"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_made(arguments, says, cluster_with, api):
    with pytest.raises(InputError, match=f"^launch cannot use .*{says}"):
        cluster_with().pods.launch(**arguments)

    assert {plural for plural, _ in api.objects} == {"nodes"}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [({"volumes": [DATA]}, "has no PersistentVolumeClaim datasets"), ({"node": "gpu-2"}, "gpu-2 .* is excluded")],
)
def test_an_absent_volume_or_an_excluded_node_is_not_verified(arguments, says, cluster_with, api):
    with pytest.raises(NotVerified, match=says):
        cluster_with("limits.exclude_nodes=[gpu-2]").pods.launch(**arguments)

    assert api.all("pods") == []


def test_without_arguments_a_pod_sleeps_on_one_gpu(launched):
    _, container = launched()

    assert (container["command"][0], container["resources"]["limits"][GPU]) == ("sleep", "1")
    assert "pytorch" in container["image"]


def test_the_image_and_the_variables_reach_the_container(launched):
    _, container = launched(image="registry.example/vision:3", env={"DATA": "/data", "EPOCHS": 3, "USER": "ann"})

    assert container["image"] == "registry.example/vision:3"
    assert sorted((each["name"], each["value"]) for each in container["env"]) == [
        ("DATA", "/data"),
        ("EPOCHS", "3"),
        ("MKL_NUM_THREADS", "1"),
        ("OMP_NUM_THREADS", "1"),
        ("USER", "ann"),
    ]


@pytest.mark.parametrize(
    ("command", "words"), [("ls $DATA", ["sh", "-c", "ls $DATA"]), (("ls", "-l"), ["ls", "-l"])], ids=["line", "words"]
)
def test_only_a_command_in_one_line_gets_a_shell(command, words, launched):
    spec, container = launched(command=command)

    assert (container["command"], spec["restartPolicy"]) == (words, "Never")
    assert spec["activeDeadlineSeconds"] > 0


@pytest.mark.parametrize(("keys", "is_read_only"), [({}, True), ({"read_only": False}, False)])
def test_a_volume_is_read_only_unless_asked_and_its_files_keep_their_group(keys, is_read_only, launched):
    spec, container = launched(volumes=[DATA | keys])
    (volume,) = (each for each in spec["volumes"] if "persistentVolumeClaim" in each)

    assert volume["persistentVolumeClaim"] == {"claimName": "datasets", "readOnly": is_read_only}
    assert {"name": volume["name"], "mountPath": "/data", "readOnly": is_read_only} in container["volumeMounts"]
    assert "fsGroup" not in spec["securityContext"]


@pytest.mark.parametrize(("claim", "gpus"), [(None, "1"), ("none", None), (" None", None)])
def test_a_node_is_asked_of_the_scheduler_with_or_without_a_claim(claim, gpus, launched):
    spec, container = launched(node="gpu-2", claim=claim)
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]

    assert required["nodeSelectorTerms"] == [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-2"]}]}
    ]
    assert [container["resources"][kind].get(GPU) for kind in ("requests", "limits")] == [gpus, gpus]


def test_a_pod_without_a_claim_may_run_anywhere_and_takes_no_lease(launched, api):
    spec, container = launched(claim="none")

    assert container["resources"]["limits"].keys() == {"cpu", "memory"}
    assert not {"affinity", "resourceClaims"} & spec.keys()
    assert api.all("leases") == []
