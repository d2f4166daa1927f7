"""Packs a payload's source, with the libraries it needs, so that an image needs nothing installed."""

import base64
import importlib.util
import json
import threading
import zlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gpuproof import payload

FOLDER = Path(payload.__file__).parent
BOOTSTRAP = (FOLDER / "bootstrap.py").read_text()
USE_NVML = (
    "session",
    "probe",
    "devices",
    "health",
    "staged-load",
    "burn",
    "memory-fill",
    "all-reduce",
    "host-bandwidth",
)
LIBRARIES = dict.fromkeys(("jupyter", "lab"), ("websocket",)) | dict.fromkeys(USE_NVML, ("pynvml",))
_packing = threading.Lock()  # or the thread of each pod would pack a bundle of its own


@dataclass(frozen=True)
class Payload:
    """A module of gpuproof.payload, and the arguments for its `run`."""

    name: str
    parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def bundle(self) -> str:
        with _packing:
            return _bundle(LIBRARIES.get(self.name, ()))

    @property
    def request(self) -> str:
        return json.dumps({"name": self.name, "parameters": self.parameters})

    def from_stdin(self, python: str) -> list[str]:
        """A command that reads the bundle and the request, a line each. They are too long for an exec's URL."""
        return [python, "-c", BOOTSTRAP + "sys.exit(start(sys.stdin.readline(), sys.stdin.readline()))"]

    def from_file(self, python: str, path: str) -> list[str]:
        return [python, "-c", BOOTSTRAP + "sys.exit(start(open(sys.argv[1]).read(), sys.argv[2]))", path, self.request]

    def as_cell(self) -> str:
        return f"{BOOTSTRAP}_ = start({self.bundle!r}, {self.request!r})"


@cache
def _bundle(libraries: tuple[str, ...]) -> str:
    modules = _modules("gpuproof_payload", FOLDER / "__init__.py")
    for name in libraries:
        spec = importlib.util.find_spec(name)
        assert spec is not None
        modules |= _modules(name, Path(str(spec.origin)))
    return base64.b64encode(zlib.compress(json.dumps(modules).encode())).decode()


def _modules(name: str, origin: Path) -> dict[str, dict[str, object]]:
    is_package = origin.name == "__init__.py"
    files = {f"{name}.{file.stem}": file for file in origin.parent.glob("*.py") if is_package and file != origin}
    return {
        module: {"source": file.read_text(encoding="utf-8"), "package": is_package and module == name}
        for module, file in {name: origin, **files}.items()
    }
