"""The registry of causes, against the code that gives them and the tests that show them."""

import ast
import re
from functools import cache

from gpuproof.core.causes import all_causes, find_cause
from gpuproof.pods.diagnosis import REFUSALS
from selftests.harness import ROOT

SHAPE = r"[a-z]+(?:-[a-z]+)*"
CAUSE_NAME = re.compile(r"(\w+_)?causes?(_\w+)?|LIMITS_OF_SIZE|OUT_OF_SERVICE", re.I)
# These mark nodes that we may not or cannot check, and never become a problem.
NOT_REPORTED = {"node-excluded", "not-testable"}


def nodes_in(files):
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


@cache
def product():
    """Without the sandbox, whose faults are named after causes but never give one."""
    files = (file for folder in ("src/gpuproof", "tests", "fixtures") for file in (ROOT / folder).rglob("*.py"))
    return nodes_in(file for file in files if not file.is_relative_to(ROOT / "src/gpuproof/sandbox"))


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def parameters_of(node):
    if isinstance(node, ast.FunctionDef):
        return [each.arg for each in node.args.args if each.arg != "self"]
    if not isinstance(node, ast.ClassDef):
        return []
    fields = [name_of(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]
    return next((parameters_of(each) for each in node.body if getattr(each, "name", "") == "__init__"), fields)


@cache
def places_of_the_cause():
    """For each function or class that takes a `cause`, which argument that is."""
    return {node.name: names.index("cause") for node in product() if "cause" in (names := parameters_of(node))}


def given_as_cause(node):
    """The expressions that this node passes as a cause."""
    if not isinstance(node, ast.Call):
        return []
    place = places_of_the_cause().get(name_of(node.func), len(node.args))
    return [*node.args[place : place + 1], *(each.value for each in node.keywords if each.arg == "cause")]


def used_as_cause(node):
    match node:
        case ast.Assign(targets=[target]) if CAUSE_NAME.fullmatch(name_of(target)):
            return [node.value]
        case ast.Compare(left=ast.Attribute(attr="cause")):
            return node.comparators
        case ast.FunctionDef(name="cause_of"):
            return [each.value for each in ast.walk(node) if isinstance(each, ast.Return)]
    return given_as_cause(node)


def texts_of(node):
    match node:
        case ast.IfExp():
            parts = [node.body, node.orelse]
        case ast.Tuple() | ast.Set() | ast.List():
            parts = node.elts
        case ast.Dict() | ast.BoolOp():
            parts = node.values
        case _:
            return {node.value} if is_text(node) else set()
    return {text for part in parts for text in texts_of(part)}


def names_among(nodes):
    """Each text as a whole, and what it holds in brackets, which is how a message names its cause."""
    texts = {node.value for node in nodes if is_text(node)}
    return texts | {name for text in texts for name in re.findall(rf"\[({SHAPE})\]", text)}


def test_every_cause_in_the_code_is_registered():
    used = {text for node in product() for each in used_as_cause(node) for text in texts_of(each)}
    tabled = {cause for cause, _, _ in REFUSALS}

    assert {"no-gpus", "no-cuda", "gpu-labels", "power-brake", "exec-failed"} <= used, "the search has gone blind"
    assert (used | tabled) - NOT_REPORTED - all_causes().keys() == set()


def test_every_registered_cause_is_in_the_code():
    assert all_causes().keys() - names_among(product()) == set()


def test_every_registered_cause_is_named_by_a_test():
    """Add a test in which real code gives the cause. A problem that a test makes up itself does not count."""
    tests = nodes_in(file for file in ROOT.glob("selftests/*/test_*.py") if file.name != "test_causes.py")
    made_up = {each for node in tests for each in given_as_cause(node)}
    keys = {node.slice for node in tests if isinstance(node, ast.Subscript)}
    ignored = made_up | keys

    assert all_causes().keys() - names_among(node for node in tests if node not in ignored) == set()


def test_a_sites_own_cause_fails_its_check():
    assert find_cause("licence-expired").fails
