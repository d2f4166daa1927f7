"""Uses a home volume as a student does: a checkpoint, saves of a notebook, and the small files of a package."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import zlib

from .files import BLOCK, CHUNK, ColdReader, Step, file_system_of
from .protocol import Json, PayloadError

LARGEST_WRITE = 32 << 20


def run(folder: str, most_bytes: int, claim_bytes: int, students: int, sizes: Json, seconds: float) -> Json:
    try:
        space = os.statvfs(folder)
        free, whole = space.f_bavail * space.f_frsize, space.f_blocks * space.f_frsize
        # A file system that is far larger than the claim may be the one that holds every student's home.
        room = free // 2 // (students if whole > 2 * claim_bytes else 1) if whole else most_bytes
        budget = min(most_bytes, room)
        if budget < 4 * BLOCK:
            raise PayloadError("volume-write", f"the volume has only {free} bytes free")
        scratch = tempfile.mkdtemp(prefix=".gpuproof-", dir=folder)
        try:
            return {"file_system": file_system_of(folder), **_measure(scratch, budget, seconds, **sizes)}
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise PayloadError("volume-write", f"cannot use the volume: {error}") from error


def _measure(scratch: str, budget: int, seconds: float, file_bytes: int, saves: int, small_files: int) -> Json:
    """The saves and the small files may each take a quarter of the bytes."""
    save_bytes = min(100 << 10, budget // 4)
    saves, small_files = min(saves, budget // 4 // save_bytes), min(small_files, budget // 4 // BLOCK)
    file_bytes = min(file_bytes, budget - saves * save_bytes - small_files * BLOCK) // BLOCK * BLOCK
    checkpoint, reader = os.path.join(scratch, "checkpoint"), ColdReader()

    writing = Step(seconds)
    checksums = _write(checkpoint, file_bytes, writing)
    reading = Step(seconds)
    reading.amount, checksum = reader.read(checkpoint, 0, writing.amount, reading)
    was_cut_short = reading.amount < writing.amount
    if (was_cut_short and not reading.is_over) or checksums.get(reading.amount, checksum) != checksum:
        raise PayloadError("volume-write", "a file read back differently from what was written")
    saving = Step(seconds)
    _save(scratch, saves, save_bytes, saving)
    handling = Step(seconds)
    _handle_small_files(scratch, small_files, handling)
    return {
        "cold_read_by": reader.method,
        "bytes": writing.amount + saving.amount * save_bytes + handling.amount * BLOCK,
        "write": writing.result(),
        "read": reading.result(),
        "save": sorted(saving.timings)[math.ceil(0.95 * len(saving.timings)) - 1],
        "small files": handling.result(),
    }


def _write(path: str, size: int, step: Step) -> dict[int, int]:
    """Return the checksum up to each chunk's end. The synced pieces grow, so that slow storage can be left in time."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    checksums, checksum, piece = {}, 0, CHUNK
    try:
        while step.amount < size and not step.is_over:
            # Random bytes, which no server can compress or deduplicate.
            content = memoryview(os.urandom(min(piece, size - step.amount)))
            with step:
                _write_all(file, content)
                os.fsync(file)
            for at in range(0, len(content), CHUNK):
                chunk = content[at : at + CHUNK]
                step.amount += len(chunk)
                checksum = checksums[step.amount] = zlib.crc32(chunk, checksum)
            piece = min(2 * piece, LARGEST_WRITE)
    finally:
        os.close(file)
    return checksums


def _save(scratch: str, count: int, size: int, step: Step) -> None:
    draft, saved = os.path.join(scratch, "draft"), os.path.join(scratch, "notebook")
    while step.amount < count and not step.is_over:
        content = os.urandom(size)
        with step:
            _create(draft, content, is_synced=True)
            os.rename(draft, saved)
        step.amount += 1


def _handle_small_files(scratch: str, count: int, step: Step) -> None:
    """A few at a time, so that the deleting is within the step's seconds too."""
    while step.amount < count and not step.is_over:
        paths = [os.path.join(scratch, f"small-{number}") for number in range(step.amount, count)[:20]]
        content = os.urandom(BLOCK)
        with step:
            for path in paths:
                _create(path, content, is_synced=False)
            for path in paths:
                os.stat(path)
                os.unlink(path)
        step.amount += len(paths)


def _create(path: str, content: bytes, is_synced: bool) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        _write_all(file, memoryview(content))
        if is_synced:
            os.fsync(file)
    finally:
        os.close(file)


def _write_all(file: int, content: memoryview) -> None:
    while content:
        content = content[os.write(file, content) :]
