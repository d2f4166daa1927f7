"""What reports say of courses."""

from gpuproof.core.outcome import some
from gpuproof.core.records.courses import CourseRecord
from gpuproof.site.values import show_duration


def course_headline(record: CourseRecord) -> str:
    others = [name for name, ready in record.started_with.items() if ready]
    beside = f", beside {some(others, 3)}" * bool(others and record.ready)
    line = f"{record.name}: {record.ready} of {record.students} students got a notebook{beside}"
    if not record.cells:
        return line
    times = [(cell.together.p50, cell.number) for cell in record.cells if cell.together]
    slowest = (
        f"; cell {max(times)[1]} was the slowest, with a median of {show_duration(max(times)[0])}" if times else ""
    )
    return f"{line}; {record.finished} ran all of {record.lab}{slowest}"
