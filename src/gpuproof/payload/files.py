"""What the storage payloads share: steps that a class takes together, and reads that pass the page cache."""

from __future__ import annotations

import errno
import mmap
import os
import time
import zlib
from contextlib import suppress

from .lockstep import wait_for_the_others
from .protocol import Json

BLOCK = 4096
CHUNK = 1 << 20


class Step:
    """It begins when the runner says so, and counts only the time that is spent inside `with`."""

    def __init__(self, most_seconds: float) -> None:
        wait_for_the_others()
        self._deadline = time.monotonic() + most_seconds
        self.timings: list[float] = []
        self.amount = 0

    @property
    def is_over(self) -> bool:
        """Never before it has timed something."""
        return bool(self.timings) and time.monotonic() > self._deadline

    def __enter__(self) -> None:
        self._began = time.perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        self.timings.append((time.perf_counter_ns() - self._began) / 1e9)

    def result(self) -> Json:
        return {"amount": self.amount, "seconds": sum(self.timings)}


class ColdReader:
    """Reads with O_DIRECT. Where the file system refuses that, it first has the kernel drop the pages."""

    def __init__(self) -> None:
        self.method = "O_DIRECT"
        self._buffer = memoryview(mmap.mmap(-1, CHUNK))  # O_DIRECT needs it aligned

    def read(self, path: str, start: int, size: int, step: Step) -> tuple[int, int]:
        """Return the bytes that were read before the step was over, and their checksum."""
        if self.method == "O_DIRECT":
            try:
                return self._read(path, os.O_DIRECT, start, size, step)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                    raise
                self.method = "POSIX_FADV_DONTNEED"
        return self._read(path, 0, start, size, step)

    def _read(self, path: str, flags: int, start: int, size: int, step: Step) -> tuple[int, int]:
        with step:
            file = os.open(path, os.O_RDONLY | flags)
        try:
            if not flags:
                os.posix_fadvise(file, start, whole_blocks(size), os.POSIX_FADV_DONTNEED)
            os.lseek(file, start, os.SEEK_SET)
            done = checksum = 0
            while done < size and not (done and step.is_over):
                asked = min(CHUNK, whole_blocks(size - done))
                with step:
                    count = os.readv(file, [self._buffer[:asked]])
                done, checksum = done + count, zlib.crc32(self._buffer[:count], checksum)
                if not count:
                    break
            return done, checksum
        finally:
            os.close(file)


def whole_blocks(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def file_system_of(folder: str) -> str:
    """The type of the innermost mount that holds the folder."""
    path, found, depth = os.path.realpath(folder), "unknown", -1
    with suppress(OSError), open("/proc/self/mounts", errors="replace") as mounts:
        for _, place, kind, *_ in map(str.split, mounts):
            place = place.replace("\\040", " ")
            if os.path.commonpath([path, place]) == place and len(place) >= depth:
                found, depth = kind, len(place)
    return found
