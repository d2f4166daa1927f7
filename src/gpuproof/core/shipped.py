"""Finds the shipped checks and their markers without pytest, by reading their source."""

import ast
from collections.abc import Iterable
from pathlib import Path

# Among pytest's arguments, `gpuproof:tests/scale` names shipped checks wherever they are installed.
SHIPPED_PREFIX = "gpuproof:"


def shipped_checks(root: Path) -> dict[str, set[str]]:
    """Return the names of the markers that are written on each check, by its id."""
    checks = {}
    for file in sorted(root.glob("tests/**/test_*.py")):
        body = ast.parse(file.read_bytes()).body
        of_the_file = [
            node.value for node in body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "pytestmark"
        ]
        for node in body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                checks[f"{file.relative_to(root)}::{node.name}"] = _markers_in([*of_the_file, *node.decorator_list])
    return checks


def is_shipped(path: Path, root: Path) -> bool:
    return path.resolve().is_relative_to(root / "tests")


def is_bare_selector(selector: str) -> bool:
    """Whether it is `tests` or begins with `tests/`, as the shipped checks' ids do and `./tests` does not."""
    return selector.partition("/")[0] == "tests"


def path_in(selector: str) -> Path:
    return Path(selector.partition("::")[0])


def holds_checks(path: Path) -> bool:
    return path.suffix == ".py" or any(path.rglob("test_*.py")) or any(path.rglob("*_test.py"))


def _markers_in(expressions: Iterable[ast.expr]) -> set[str]:
    return {
        node.attr
        for expression in expressions
        for node in ast.walk(expression)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "pytest.mark"
    }
