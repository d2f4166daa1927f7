import pytest

pytestmark = [pytest.mark.semester, pytest.mark.whole_fleet, pytest.mark.at_scale, pytest.mark.needs_jupyter]


def test_largest_class_that_works(site, notebooks):
    """Classes of rising size work, at least up to the site's own."""
    largest = notebooks.largest_class(site.scale.steps, claim=site.scale.claim)

    assert largest >= site.scale.notebooks
