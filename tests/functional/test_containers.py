import pytest

from gpuproof.nodes import containers

pytestmark = pytest.mark.smoke


@pytest.mark.node
def test_claimless_pod_sees_no_gpu(cluster):
    """On each GPU node, a pod without a claim sees no GPU."""
    containers.assert_claimless_pods_see_no_gpu(cluster)


@pytest.mark.needs_jupyter
def test_shared_memory_suffices(notebooks):
    """A notebook has enough shared memory for a data loader."""
    containers.assert_shared_memory_suffices(notebooks.launch(1))


@pytest.mark.node
def test_images_support_each_gpu_model(cluster):
    """Each image has kernels for each model of GPU."""
    containers.assert_images_run_on_each_model(cluster)
