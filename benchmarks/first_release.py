"""The first release's code, runnable beside today's, so that a ratio between the two comes from one run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

COMMIT = "c3e4cab"
ROOT = Path(__file__).parents[1]
# Runs on the release's own code, which alone knows its keys.
DROP_NEWER_KEYS = """
import functools, operator, pathlib, sys, pydantic, yaml
from gpuproof.documents import Document
from gpuproof.site import Site
source, target = map(pathlib.Path, sys.argv[1:])
site = Document(source, "site file").data
try:
    Site.model_validate(site, context={"folder": source.parent})
except pydantic.ValidationError as error:
    for *sections, key in (each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"):
        del functools.reduce(operator.getitem, sections, site)[key]
target.write_text(yaml.safe_dump(site))
"""


@dataclass(frozen=True)
class Version:
    """A checkout of gpuproof. Start `command` with `environment` to run it."""

    root: Path
    command = (sys.executable, "-P", "-m", "gpuproof")

    @property
    def environment(self) -> dict[str, str]:
        """Bytecode is kept, as it is for an installed package. Compiling at every start would cost seconds."""
        return os.environ | {"PYTHONPATH": str(self.root / "src"), "PYTHONDONTWRITEBYTECODE": ""}

    def site_file(self, todays: Path) -> Path:
        """Today's site file as this version can read it, in the same folder."""
        if self.root == ROOT:
            return todays
        older = todays.with_name(f"site-{COMMIT}.yaml")
        subprocess.run([sys.executable, "-P", "-c", DROP_NEWER_KEYS, todays, older], env=self.environment, check=True)
        return older


TODAY = Version(ROOT)


@contextmanager
def first_release() -> Iterator[Version]:
    """Both versions are compiled beforehand, so that neither pays for that in what is measured."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", f"{folder}/src", ROOT / "src"], check=True)
        yield Version(Path(folder))
