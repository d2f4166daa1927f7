import pytest

pytestmark = [pytest.mark.nightly, pytest.mark.node, pytest.mark.whole_fleet]


def test_slice_ignores_busy_neighbours(isolation):
    """A MIG slice is as fast beside busy slices as it is alone."""
    isolation.assert_slices_ignore_their_neighbours()


def test_gpu_ignores_busy_neighbours(isolation):
    """The GPUs of a node do not slow each other."""
    isolation.assert_gpus_ignore_their_neighbours()


def test_speed_follows_slice_size(isolation):
    """A slice with more multiprocessors is faster in proportion."""
    isolation.assert_speed_follows_slice_size()


def test_slice_keeps_to_its_memory(isolation):
    """A slice has the memory that its name says, and is refused more."""
    isolation.assert_slices_keep_to_their_memory()
