"""Image layers made from this machine's own Python, its installed packages and busybox."""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from importlib.util import cache_from_source
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement

from gpuproof.sandbox.programs import cache_folder

APP_ROOT = "opt/app-root"
PYTHON = f"python{sysconfig.get_python_version()}"
UNUSED = re.compile(r"/torch/(include|test)/|/torch/bin/(?!torch_shm_manager)|\.a$|\.js\.map$|\.opt-\d\.pyc$")
UNUSED_IN_STDLIB = {"test", "site-packages", "dist-packages", "idlelib", "ensurepip", "lib2to3", "tkinter"}
UNUSED_PACKAGES = {"rfc3987-syntax"}  # jsonschema does without it, and it doubles the time to import JupyterLab


@dataclass(frozen=True)
class Link:
    target: str


Contents = dict[str, Path | str | Link]  # by place in the image: a file to copy, a script's text, or a link


@dataclass(frozen=True)
class Layer:
    file: Path

    @property
    def digest(self) -> str:
        return f"sha256:{self.file.stem}"


def busybox() -> Contents:
    program = Path(str(shutil.which("busybox")))
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    return {
        **{f"bin/{applet}": Link("busybox") for applet in applets},
        "bin/busybox": program,
        "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "tmp/.keep": "",
    }


def python() -> Contents:
    """The interpreter under /usr/local and a virtual environment on it, where OpenShift AI's images have theirs."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    contents: Contents = {
        f"usr/local/bin/{PYTHON}": Path(sys.executable).resolve(),
        f"{APP_ROOT}/bin/python": Link("python3"),
        f"{APP_ROOT}/bin/python3": Link(f"/usr/local/bin/{PYTHON}"),
        f"{APP_ROOT}/pyvenv.cfg": "home = /usr/local/bin\n",
    }
    for top, folders, names in os.walk(stdlib):
        folders[:] = [folder for folder in folders if folder not in UNUSED_IN_STDLIB]
        for file in (Path(top, name) for name in names if not UNUSED.search(name)):
            if file.exists():
                contents[f"usr/local/lib/{PYTHON}/{file.relative_to(stdlib)}"] = file
    return contents


def compile_imports(*modules: str) -> None:
    """A container cannot save bytecode, so without it each one would compile these modules and all that they import."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"], env=environment, check=True)


def packages(*names: str) -> Contents:
    """With all that they require."""
    wanted, seen = [Requirement(name) for name in names], set()
    contents: Contents = {}
    while wanted:
        requirement = wanted.pop()
        if (key := (requirement.name, frozenset(requirement.extras))) in seen or key[0] in UNUSED_PACKAGES:
            continue
        seen.add(key)
        distribution = metadata.distribution(requirement.name)
        for needed in map(Requirement, distribution.requires or []):
            if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *requirement.extras)):
                wanted.append(needed)
        for entry in distribution.files or []:
            place = os.path.normpath(f"{APP_ROOT}/lib/{PYTHON}/site-packages/{entry}")
            file = Path(str(entry.locate()))
            # A script's first line names this machine's interpreter.
            if not UNUSED.search(place) and not place.startswith(f"{APP_ROOT}/bin/") and file.exists():
                contents[place] = file
                if file.suffix == ".py" and (compiled := Path(cache_from_source(str(file)))).exists():
                    contents[cache_from_source(place)] = compiled
    return contents


def pack(name: str, contents: Contents) -> Layer:
    """Cached for as long as the names and sizes stay the same."""
    listing = sorted(
        (place, source.stat().st_size if isinstance(source, Path) else repr(source))
        for place, source in contents.items()
        if not place.endswith((".pyc", "/RECORD"))  # these tell where the packages were installed
    )
    versions = cache_folder() / "layers" / name
    folder = versions / hashlib.sha256(repr(listing).encode()).hexdigest()[:12]
    if cached := next(folder.glob("*.tar"), None):
        return Layer(cached)
    print(f"Building the {name} layer in {folder}, once", file=sys.stderr, flush=True)
    shutil.rmtree(versions, ignore_errors=True)
    folder.mkdir(parents=True)
    draft = folder / "draft"
    _write(draft, contents | _system_libraries(file for file in contents.values() if isinstance(file, Path)))
    with draft.open("rb") as archive:
        return Layer(draft.rename(folder / f"{hashlib.file_digest(archive, 'sha256').hexdigest()}.tar"))


def _system_libraries(files: Iterable[Path]) -> Contents:
    binaries = {file.resolve() for file in files if re.search(r"\.so(\.|$)", file.name) or file.parent.name == "bin"}
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    libraries = re.findall(r"^\t(\S+) => (/\S+)", listing, re.MULTILINE)
    loaders = re.findall(r"^\t(/\S+) \(", listing, re.MULTILINE)
    return {
        **{f"usr/lib/{name}": Path(file) for name, file in libraries if Path(file).resolve() not in binaries},
        **{loader.lstrip("/"): Path(loader) for loader in loaders},
    }


def _write(path: Path, contents: Contents) -> None:
    folders = {str(parent) for place in contents for parent in PurePosixPath(place).parents} - {"."}
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, copybufsize=1 << 20) as archive:
        for folder in sorted(folders):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if folder == "tmp" else 0o755
            archive.addfile(entry)
        for place, source in contents.items():
            entry = tarfile.TarInfo(place)
            entry.mode = 0o755
            if isinstance(source, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, source.target
                archive.addfile(entry)
            elif isinstance(source, str):
                entry.size = len(source.encode())
                archive.addfile(entry, io.BytesIO(source.encode()))
            else:
                facts = source.stat()
                entry.size, entry.mtime = facts.st_size, int(facts.st_mtime)  # bytecode is checked against both
                with source.open("rb") as file:
                    archive.addfile(entry, file)
