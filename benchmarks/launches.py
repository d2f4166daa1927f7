"""The checks that `benchmarks.runner` measures. The first release runs them too, so they use only what it documents."""

import pytest


def test_start_up():
    """Only what every run costs."""


@pytest.mark.whole_fleet
def test_class(site, notebooks):
    notebooks.launch(site.scale.notebooks).assert_all_ready()


@pytest.mark.parametrize("number", range(10))
def test_one_pod(pods, number):
    pods.launch(1).assert_all_ready()
