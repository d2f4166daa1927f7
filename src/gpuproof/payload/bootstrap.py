"""Imports a bundle of source from memory. This file's text is sent ahead of the bundle, as `python -c`."""

from __future__ import annotations

import base64
import importlib.util
import json
import sys
import zlib
from typing import Any


class Bundle:
    """Imports modules from the packed source that the runner sent."""

    def __init__(self, packed: str) -> None:
        self.modules = json.loads(zlib.decompress(base64.b64decode(packed)))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.modules:
            return None
        loader: Any = self
        return importlib.util.spec_from_loader(name, loader, is_package=self.modules[name]["package"])

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self.modules[module.__name__]["source"], module.__name__, "exec"), module.__dict__)


def start(packed: str, request: str) -> Any:
    sys.meta_path.insert(0, Bundle(packed))
    return importlib.import_module("gpuproof_payload.main").run(**json.loads(request))
