import pytest

pytestmark = [pytest.mark.semester, pytest.mark.whole_fleet, pytest.mark.at_scale, pytest.mark.needs_jupyter]


def test_home_volumes_keep_up_with_the_class(storage):
    """Home volumes stay correct and fast enough while every student writes, reads and saves."""
    storage.assert_homes_keep_up()


def test_data_set_keeps_up_with_the_class(storage):
    """Every student finds the same shared data set, and all can read it fast enough at once."""
    storage.assert_data_set_keeps_up()
