"""The docs and examples say what the code does."""

import re
import shlex
import shutil
import subprocess
from itertools import dropwhile

import pytest
import typer
import yaml

from docs import generate
from gpuproof.cli import app
from gpuproof.cli.run import under_root
from gpuproof.kube.permissions import CLUSTER_WIDE, FOR_RELEASES, IN_NAMESPACE
from gpuproof.sandbox.faults import FAULTS
from gpuproof.site import load_site
from gpuproof.site.presets import find_preset
from selftests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTEST_OPTIONS = {"-k", "-m", "-n", "-vv", "--lf", "--collect-only"}


def test_what_is_made_from_the_code_is_current():
    stale = [file.name for file, text in generate.generated().items() if file.read_text() != text]

    assert stale == [], "run python docs/generate.py"


def test_the_shipped_rbac_grants_exactly_what_a_run_uses():
    roles = {item["kind"]: item for item in yaml.safe_load_all((ROOT / "examples/rbac.yaml").read_text())}
    for kind, needs in (("Role", IN_NAMESPACE), ("ClusterRole", CLUSTER_WIDE + FOR_RELEASES)):
        granted = {
            (*rule["apiGroups"], name, verb)
            for rule in roles[kind]["rules"]
            for name in rule["resources"]
            for verb in rule["verbs"]
        }
        assert granted == {(need.kind.group, need.resource, verb) for need in needs for verb in need.verbs}
    assert {verb for need in CLUSTER_WIDE for verb in need.verbs} == {"get", "list", "watch"}


def test_links_lead_somewhere():
    targets = [
        page.parent / link for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]

    assert targets
    assert [target for target in targets if not target.exists()] == []


def test_links_to_a_section_name_one_of_its_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())
    ]

    assert links
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def typed_commands():
    blocks = (block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = [shlex.split(line.partition(" > ")[0], comments=True) for block in blocks for line in block.splitlines()]
    for example in sorted(ROOT.glob("examples/*.yaml")):
        lines += map(shlex.split, re.findall(r"run: (gpuproof .*)", example.read_text()))
        lines += map(yaml.safe_load, re.findall(r"command: (\[gpuproof.*)", example.read_text()))
    return lines


@pytest.mark.parametrize("words", [each for each in typed_commands() if each[0] == "gpuproof"], ids=" ".join)
def test_a_documented_command_is_understood(words):
    command, arguments = typer.main.get_command(app), list(dropwhile(lambda word: word == "-v", words[1:]))
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    parsed = command.make_context("gpuproof", arguments)

    assert {each for each in under_root(parsed.args, ROOT) if each.startswith("-")} <= PYTEST_OPTIONS
    assert set(parsed.params.get("faults") or []) <= FAULTS.keys()
    find_preset(parsed.params.get("preset"))
    load_site(ROOT / "site.yaml", parsed.params.get("overrides") or [], text="context: any")


def test_documented_make_targets_exist():
    named = {target for page in PAGES for target in re.findall(r"(?:`|^)make ([a-z-]+)", page.read_text(), re.M)}

    assert named == set(re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split())


@pytest.mark.parametrize("command", ["actionlint examples/github-actions.yaml", "dockerfile-utils lint Containerfile"])
def test_examples_pass_their_linters(command):
    linter, *arguments = command.split()
    if not shutil.which(linter):
        pytest.skip(f"needs {linter}")
    linted = subprocess.run([linter, *arguments], cwd=ROOT, capture_output=True, text=True)

    assert (linted.returncode, linted.stdout) == (0, "")
