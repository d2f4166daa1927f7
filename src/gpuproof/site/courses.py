"""Site keys for the courses that will be taught."""

from gpuproof.site.values import Count, Section


class Course(Section):
    """One course."""

    name: str
    """Names its check."""
    students: Count
    """How many start at once."""


Courses = list[Course]
