import pytest

from gpuproof.core.outcome import NotApplicable
from gpuproof.plugin.context import SITE

pytestmark = [pytest.mark.nightly, pytest.mark.whole_fleet, pytest.mark.at_scale, pytest.mark.needs_jupyter]


def pytest_generate_tests(metafunc):
    """Makes one check for each course that the site file lists."""
    if courses := metafunc.config.stash[SITE].courses:
        metafunc.parametrize("course", [course.name for course in courses])


@pytest.fixture
def course():
    """Stands in for the parameter when `courses` is empty."""
    raise NotApplicable("the site file lists no courses")


def test_course_works_in_its_slot(course, timetable):
    """Beside the other courses of its slot, every student gets the course's notebook in time, and runs its lab."""
    timetable.assert_taught(course)
