"""What the checks make of GPU nodes' labels."""

import pytest

from gpuproof.core.outcome import CheckFailed, NotApplicable, NotVerified
from gpuproof.fleet.devices import DeviceKind, Fleet, Pool
from gpuproof.nodes.labels import assert_drivers_agree, assert_labels_are_sound, assert_mig_layouts_hold
from gpuproof.site import Site

SOUND = {"gpu.product": "A100", "gpu.count": "7", "gpu.memory": "4864", "mig.config": "all-1g.5gb"}
EXPECTING = Site(context="any", gpus={"operator": True})


def fleet(*nodes):
    names = [f"gpu-{number}" for number in range(len(nodes))]
    labelled = ({"metadata": {"labels": {f"nvidia.com/{key}": text for key, text in each.items()}}} for each in nodes)
    kind = DeviceKind("nvidia.com/gpu", "A100", "1g.5gb")
    return Fleet(dict(zip(names, labelled, strict=True)), [Pool(name, kind, 7, 7) for name in names])


@pytest.mark.parametrize(
    ("check", "labels", "words"),
    [
        (
            assert_labels_are_sound,
            {},
            "nvidia.com/gpu.product, nvidia.com/gpu.count, nvidia.com/gpu.memory are missing",
        ),
        (assert_labels_are_sound, SOUND | {"gpu.count": "14"}, "count 14 devices, but 7 are offered"),
        (assert_labels_are_sound, SOUND | {"gpu-driver-upgrade-state": "upgrade-failed"}, "upgrade-failed"),
        (assert_mig_layouts_hold, SOUND | {"mig.config.state": "failed"}, "in the state failed"),
        (assert_mig_layouts_hold, SOUND | {"mig.config": "all-2g.10gb"}, "offers 1g.5gb"),
        (assert_mig_layouts_hold, SOUND | {"mig.config": "all-disabled"}, "offers 1g.5gb"),
        (assert_mig_layouts_hold, SOUND | {"mig.config": "own", "gpu.product": "A100-MIG-INVALID"}, "does not fit"),
    ],
)
def test_only_the_unsound_node_is_named(check, labels, words):
    with pytest.raises(CheckFailed, match=words) as failure:
        check(fleet(SOUND, labels), EXPECTING)

    assert [problem.nodes for problem in failure.value.problems] == [["gpu-1"]]


def test_drivers_compare_as_numbers_in_either_spelling():
    older = {"cuda.driver.major": "535", "cuda.driver.minor": "104", "cuda.driver.rev": "5"}
    nodes = fleet({"cuda.driver-version.full": "535.104.05"}, older, {"cuda.driver-version.full": "535.10.05"})

    assert_drivers_agree(nodes, Site(context="any", gpus={"drivers": ["535"]}))
    with pytest.raises(CheckFailed, match=r"535\.10\.05, where most nodes run 535\.104"):
        assert_drivers_agree(nodes, EXPECTING)


def test_a_cluster_without_labels_fails_only_if_it_should_have_them():
    for check, outcome in ((assert_labels_are_sound, CheckFailed), (assert_drivers_agree, NotVerified)):
        with pytest.raises(NotApplicable):
            check(fleet({}), Site(context="any"))
        with pytest.raises(outcome):
            check(fleet({}), EXPECTING)
