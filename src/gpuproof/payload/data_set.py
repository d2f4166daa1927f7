"""Lists and reads a shared data set, as a student's first epoch does. It writes nothing."""

from __future__ import annotations

import hashlib
import itertools
import os
import stat
from collections import deque

from .files import BLOCK, CHUNK, ColdReader, Step, file_system_of, whole_blocks
from .protocol import Json, PayloadError

MOST_LISTED = 2000  # entries, of files and folders together
LARGEST_FOLDER = 50_000  # names, beyond which a folder's first entries depend on its server's order
Files = list[tuple[str, int]]


def run(folder: str, most_bytes: int, student: int, students: int, sizes: Json, seconds: float) -> Json:
    try:
        is_read_only = bool(os.statvfs(folder).f_flag & os.ST_RDONLY)
        listing, reader = Step(seconds), ColdReader()
        files, digest = _list(folder, listing)
        if not files:
            where = f"among the first {listing.amount} entries of" if listing.amount else "in"
            raise PayloadError("data-set-unreadable", f"there is no file with content {where} {folder}")
        small = _from_own_place([each for each in files if each[1] < CHUNK], student / students)
        large = [each for each in files if each[1] >= CHUNK]

        opening, read = Step(seconds), 0
        for path, size in small[: sizes["small_files"]]:
            allowed = min(whole_blocks(size), ((most_bytes // 2 if large else most_bytes) - read) // BLOCK * BLOCK)
            if opening.is_over or not allowed or (opening.amount and allowed < size):
                break
            read += reader.read(path, 0, min(size, allowed), opening)[0]
            opening.amount += 1
        reading = Step(seconds)
        _read_large(large, student / students, min(sizes["file_bytes"], most_bytes - read), reader, reading)
    except OSError as error:
        raise PayloadError("data-set-unreadable", f"cannot read the data set: {error}") from error
    return {
        "file_system": file_system_of(folder),
        "cold_read_by": reader.method,
        "is_read_only": is_read_only,
        "listing": digest,
        "files": len(files),
        "bytes": read + reading.amount,
        "list": sum(listing.timings),
        # Without a large file, the small ones are what there is to read.
        "read": reading.result() if large else {**opening.result(), "amount": read},
        "small files": opening.result() if small else None,
    }


def _list(root: str, step: Step) -> tuple[Files, str | None]:
    """Depth first and by name, so that every student lists the same part of a large data set.

    The digest is None if this student's part may differ from the others'.
    """
    files: Files = []
    digest, is_comparable, pending = hashlib.sha256(), True, deque([root])
    while pending and step.amount < MOST_LISTED:
        if step.is_over:
            return files, None
        path = pending.popleft()
        with step:
            # A link to a file counts, as in a Hugging Face cache. One to a folder could lead in a circle.
            found = os.stat(path) if path == root or os.path.isfile(path) else os.lstat(path)
            names = _names_in(path) if stat.S_ISDIR(found.st_mode) else []
        is_comparable &= len(names) <= LARGEST_FOLDER
        pending.extendleft(os.path.join(path, name) for name in reversed(names[:MOST_LISTED]))
        size = found.st_size if stat.S_ISREG(found.st_mode) else 0
        digest.update(os.fsencode(f"{os.path.relpath(path, root)}\0{size}\0"))
        files += [(path, size)] * bool(size)
        step.amount += path != root
    return files, digest.hexdigest() if is_comparable else None


def _names_in(folder: str) -> list[str]:
    """Without hidden entries, such as a server's snapshots, and ext4's folder that only root may read."""
    with os.scandir(folder) as entries:
        names = (each.name for each in entries if not each.name.startswith(".") and each.name != "lost+found")
        return sorted(itertools.islice(names, LARGEST_FOLDER + 1))


def _from_own_place(files: Files, share: float) -> Files:
    at = int(share * len(files))
    return files[at:] + files[:at]


def _read_large(files: Files, share: float, most_bytes: int, reader: ColdReader, step: Step) -> None:
    """Each student starts at another place, so that one's read warms no cache for the next."""
    skipped = int(share * sum(size for _, size in files))
    pieces, passed = [], []
    for path, size in files:
        start = min(max(skipped, 0), size) // BLOCK * BLOCK if skipped < size else size
        pieces.append((path, start, size - start))
        passed.append((path, 0, start))
        skipped -= size
    for path, start, size in pieces + passed:
        if (wanted := min(size, (most_bytes - step.amount) // BLOCK * BLOCK)) and not step.is_over:
            step.amount += reader.read(path, start, wanted, step)[0]
