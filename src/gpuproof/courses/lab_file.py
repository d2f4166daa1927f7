"""Reads a course's .ipynb file into the cells that a student would run."""

import json
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuproof.core.outcome import InputError
from gpuproof.site.courses import Course

LARGEST_FILE, MOST_CODE, MOST_CELLS = 32 << 20, 1 << 20, 2000
FRAMEWORK_OF = {
    **dict.fromkeys(("torch", "torchvision", "torchaudio", "lightning", "pytorch_lightning", "fastai"), "torch"),
    **dict.fromkeys(("tensorflow", "tf_keras"), "tensorflow"),
    **dict.fromkeys(("jax", "flax", "optax"), "jax"),
    "keras": "keras",  # the probe looks up its backend
}
# Not an indented one, which may be in a `try` for a library that the image lacks.
IMPORT = re.compile(r"^(?:import (\w[\w., ]*)|from (\w+)[\w.]* import )", re.MULTILINE)
KERAS_BACKEND = re.compile(r"^[^#\n]{0,80}KERAS_BACKEND\W{1,8}(torch|tensorflow|jax)", re.MULTILINE)


@dataclass(frozen=True)
class Cell:
    """A cell of code. Its number counts every cell, as JupyterLab's status bar does."""

    number: int
    source: str
    may_raise: bool = False

    @property
    def title(self) -> str:
        """Its first line, with the next if that is only a cell magic."""
        first, *rest = (line.strip() for line in self.source.splitlines() if line.strip())
        text = " ".join([first, *rest[: first.startswith("%%")]])
        return text if len(text) <= 50 else text[:47] + "..."

    def __str__(self) -> str:
        return f"cell {self.number} ({self.title})"


@dataclass(frozen=True)
class Lab:
    """A notebook without its text and its stored outputs."""

    name: str
    kernel: str | None
    language: str
    cells: list[Cell]
    skipped: list[str] = field(default_factory=list)

    @property
    def frameworks(self) -> list[str]:
        statements = (each or other for cell in self.cells for each, other in IMPORT.findall(cell.source))
        modules = (re.split(r"[ .]", part.strip())[0] for statement in statements for part in statement.split(","))
        chosen = KERAS_BACKEND.search("\n".join(cell.source for cell in self.cells))
        framework_of = FRAMEWORK_OF | ({"keras": chosen[1]} if chosen else {})
        found = list(dict.fromkeys(framework_of[module] for module in modules if module in framework_of))
        return ["jax"] if "jax" in found else found  # its labs load their data with a CPU build of another


def read_labs(courses: Iterable[Course]) -> dict[str, Lab]:
    """By the course's name."""
    return {course.name: read_lab(course.notebook) for course in courses if course.notebook}


def read_lab(path: Path) -> Lab:
    notebook = _as_version_4(path, _parse(path))
    cells, skipped = list[Cell](), list[str]()
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code" and cell.source.strip():
            if "skip-execution" in (tags := cell.metadata.get("tags", [])):
                skipped.append(f"cell {number}")
            else:
                cells.append(Cell(number, cell.source.replace("\r\n", "\n"), "raises-exception" in tags))
    if not cells:
        why = ", since every cell of code has the tag skip-execution" if skipped else ""
        raise InputError(f"{path}: this notebook has no code to run{why}")
    if sum(len(cell.source) for cell in cells) > MOST_CODE:
        raise InputError(f"{path}: a notebook may have at most {MOST_CODE >> 20} MiB of code")
    kernel, about = notebook.metadata.get("kernelspec", {}), notebook.metadata.get("language_info", {})
    language = str(kernel.get("language") or about.get("name") or "python").lower()
    return Lab(path.name, kernel.get("name"), language, cells, skipped)


def _parse(path: Path) -> Any:
    try:
        if path.exists() and not path.is_file():  # reading a pipe would wait for ever
            raise InputError(f"{path}: a notebook must be a file")
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the notebook: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{path}: a notebook may be at most {LARGEST_FILE >> 20} MiB; clear its outputs")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        signs = {
            b"version https://git-lfs": "it is a Git LFS pointer; run git lfs pull",
            b"\n<<<<<<< ": "it has the markers of a merge conflict",
        }
        why = next((words for sign, words in signs.items() if sign in content), f"it is not JSON: {error}")
        raise InputError(f"{path}: this is not a whole notebook: {why if content.strip() else 'it is empty'}") from None


def _as_version_4(path: Path, data: Any) -> Any:
    import nbformat  # it is slow to import, and most sites have no lab

    if not isinstance(data, dict) or "nbformat" not in data:
        raise InputError(f"{path}: this is not a notebook: it states no nbformat version")
    try:
        sheets = data.get("worksheets", [data])
        if sum(len(sheet["cells"]) for sheet in sheets) > MOST_CELLS:
            raise InputError(f"{path}: a notebook may have at most {MOST_CELLS} cells")
        with warnings.catch_warnings(action="ignore"):
            notebook = nbformat.convert(nbformat.reader.reads(json.dumps(data)), 4)  # type: ignore[no-untyped-call]
            # Editors break the schema in outputs, ids and their own metadata, none of which Jupyter minds.
            for cell in notebook.cells:
                if cell.cell_type not in ("code", "markdown", "raw") or not isinstance(cell.source, str):
                    raise ValueError(f"a cell has the type {str(cell.cell_type)[:40]!r}, or no text")
                if not isinstance(cell.metadata.get("tags", []), list):
                    raise ValueError("a cell's tags are not a list")
            for key in ("kernelspec", "language_info"):
                if not isinstance(notebook.metadata.get(key, {}).get("name", ""), str):
                    raise ValueError(f"its {key} has no name")
    except (nbformat.ValidationError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        words = str(error).partition("\n")[0][:200]
        raise InputError(f"{path}: this notebook is damaged: {type(error).__name__}: {words}") from None
    return notebook
