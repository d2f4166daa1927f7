"""Gives a container's /dev/shm the size that its pod asked for, and leads mount paths to their volumes.

Nothing is mounted. Python's own file functions and the words of a command are rewritten, so a library that opens files
in C does not find a volume by its absolute path, and only Python keeps a volume read-only.
"""

import builtins
import errno
import functools
import io
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

BLOCK = 4096
READING = ("stat", "lstat", "listdir", "scandir", "chdir", "readlink")
WRITING = ("mkdir", "rmdir", "remove", "unlink", "utime", "chmod", "truncate")


class Mount(NamedTuple):
    """A persistent volume in a container."""

    path: str
    folder: str
    is_read_only: bool


def install(shared_memory_mib: int, mounts: list[Mount]) -> None:
    real, paths = os.statvfs, _Paths(mounts)
    blocks = (shared_memory_mib << 20) // BLOCK

    def statvfs(path: Any) -> os.statvfs_result:
        if path == "/dev/shm":
            return os.statvfs_result((BLOCK, BLOCK, blocks, blocks, blocks, blocks, blocks, blocks, 0, 255))
        *sizes, flags, longest_name = real(paths.outside(path))
        return os.statvfs_result((*sizes, flags | os.ST_RDONLY * paths.is_read_only(path), longest_name))

    vars(os).update(statvfs=statvfs)
    if mounts:
        _redirect(paths)


def in_command(text: str, mounts: list[Mount]) -> str:
    """With each absolute path into a volume replaced."""
    for mount in sorted(mounts, key=lambda mount: -len(mount.path)):
        if not Path(sys.prefix).is_relative_to(mount.path):
            text = re.sub(rf"(?<![\w./-]){re.escape(mount.path)}(?![\w.-])", mount.folder, text)
    return text


class _Paths:
    """Translates a container's paths into this machine's."""

    def __init__(self, mounts: list[Mount]) -> None:
        self.mounts = sorted(mounts, key=lambda mount: -len(mount.path))
        # A volume at /opt or /home must not hide this machine's Python, or the sandbox's own folder.
        needed = (sys.prefix, sys.base_prefix, *sys.path, *(Path(mount.folder).parents[1] for mount in mounts))
        self._own = tuple(f"{folder}/" for folder in needed if len(str(folder)) > 1)

    def outside(self, path: Any, *, writes: bool = False) -> Any:
        if writes and self.is_read_only(path):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), os.fspath(path))
        if isinstance(path, str | os.PathLike) and not f"{os.fsdecode(path)}/".startswith(self._own):
            text = os.path.normpath(os.fsdecode(path))
            for mount in self.mounts:
                if f"{text}/".startswith(f"{mount.path}/"):
                    return mount.folder + text.removeprefix(mount.path)
        return path

    def is_read_only(self, path: Any) -> bool:
        text = f"{self.outside(path)}/"
        return any(mount.is_read_only and text.startswith(f"{mount.folder}/") for mount in self.mounts)


def _redirect(paths: _Paths) -> None:
    def redirected(function: Callable[..., Any], writes: Callable[..., bool], places: int = 1) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            is_writing = writes(*arguments[places:], **keywords)
            moved = (paths.outside(path, writes=is_writing) for path in arguments[:places])
            return function(*moved, *arguments[places:], **keywords)

        return call

    def words(command: Any) -> Any:
        if isinstance(command, list | tuple):
            return [words(word) for word in command]
        return in_command(command, paths.mounts) if isinstance(command, str) else command

    access, execv, execve, start = os.access, os.execv, os.execve, subprocess.Popen.__init__
    opening = redirected(io.open, lambda mode="r", *_, **__: bool(set(mode) & set("wax+")))
    vars(io).update(open=opening)
    vars(builtins).update(open=opening)
    vars(os).update(
        {name: redirected(getattr(os, name), lambda *_, **__: False) for name in READING},
        **{name: redirected(getattr(os, name), lambda *_, **__: True) for name in WRITING},
        **{name: redirected(getattr(os, name), lambda *_, **__: True, 2) for name in ("rename", "replace")},
        open=redirected(os.open, lambda flags, *_, **__: bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))),
        access=lambda path, mode, **more: (
            access(paths.outside(path), mode, **more) and not (mode & os.W_OK and paths.is_read_only(path))
        ),
        execv=lambda program, arguments: execv(program, words(arguments)),
        execve=lambda program, arguments, variables: execve(program, words(arguments), variables),
    )
    subprocess.Popen.__init__ = lambda self, args, *more, **keywords: start(self, words(args), *more, **keywords)  # type: ignore[method-assign]
