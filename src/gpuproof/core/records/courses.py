"""What the courses' checks measured."""

from typing import Literal

from pydantic.dataclasses import dataclass

from gpuproof.core.records.base import Record
from gpuproof.core.records.launching import Percentiles


@dataclass
class CellTimes:
    """One cell of a lab: its seconds alone and in the class, and how many students it stopped."""

    number: int
    title: str  # its first line
    alone: float | None
    together: Percentiles | None  # of the students who got through it
    failed: int


class CourseRecord(Record):
    """One course, and how far its students got."""

    kind: Literal["course"] = "course"
    name: str
    slot: str | None
    students: int
    ready: int = 0
    started_with: dict[str, int] = {}  # the ready notebooks of each other course of the slot
    frameworks: list[str] = []  # that computed on the GPU, with their versions
    lab: str | None = None
    finished: int = 0  # students who ran all of it
    cells: list[CellTimes] = []
