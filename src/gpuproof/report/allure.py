"""Brings what allure-pytest wrote into line with results.json, and adds what Allure needs beside it."""

import hashlib
import json
import re
import time
from pathlib import Path
from typing import Any

from gpuproof.core.files import write_atomically
from gpuproof.core.redaction import redact
from gpuproof.report.phrases import checks_and_the_run, headline, title_of, waived_lines
from gpuproof.report.results import Check, Results, Scope
from gpuproof.report.scope import qualifiers, scope_rows, waiver_rows

CHECK_LABEL = "check"
# allure-pytest adds these by itself. They describe the runner, not the cluster.
RUNNER_LABELS = ("host", "thread", "framework", "language", "package")
# Allure counts a skip as harmless, so what was not verified is broken.
STATUSES = {"passed": "passed", "failed": "failed", "not verified": "broken", "not applicable": "skipped"}


def complete_allure(folder: Path, results: Results) -> None:
    folder.mkdir(exist_ok=True)
    written, stale = {}, set(folder.glob("*-result.json"))
    for file in {*folder.glob("*.json"), *folder.glob("*.txt")} - stale:
        write_atomically(file, _redacted(file))
    for file in stale:
        case = json.loads(_redacted(file))
        if names := [label.get("value") for label in case.get("labels", []) if label["name"] == CHECK_LABEL]:
            written[names[0]] = case
    for check in checks_and_the_run(results):
        case = _described(written.get(check.id) or _blank(check, results), check, results)
        file = folder / f"{case['uuid']}-result.json"
        write_atomically(file, json.dumps(case))
        stale.discard(file)
    write_atomically(folder / "categories.json", json.dumps(_categories(results), indent=1))
    write_atomically(folder / "environment.properties", _environment(results))
    for file in stale:  # last, since one of them says that the run has not finished
        file.unlink()


def _redacted(file: Path) -> str:
    return redact(file.read_text(encoding="utf-8", errors="replace"))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _blank(check: Check, results: Results) -> dict[str, Any]:
    """For what pytest never ran."""
    at = int(time.time() * 1000)
    return {"uuid": _digest(results.run_id, check.id), "start": at, "stop": at}


def _described(case: dict[str, Any], check: Check, results: Results) -> dict[str, Any]:
    cluster, scope = results.cluster.get("name") or "", results.scope
    parameters = {"cluster": cluster, "class size": scope.class_size, "device": scope.device, "preset": scope.preset}
    measured = [line for record in check.records if (line := headline(record))]
    description = case.get("description") or ""
    explanation = [*map(str, check.problems), *check.reasons, *waived_lines(check)]
    measured += [str(each.problem) for each in check.waived]
    return case | {
        "name": _name(case, check, scope),
        "start": max(case["start"], case["stop"] - round(check.seconds * 1000))
        if check.waited_seconds
        else case["start"],
        "fullName": check.id,
        "status": STATUSES[check.status],
        "statusDetails": {"message": "\n".join(explanation), "trace": "\n".join([*measured, *check.notes])},
        # allure-pytest's default is the docstring, which repeats the name and would be read as Markdown.
        "description": None if description.strip().partition("\n")[0] == check.title else description,
        # History follows a check on a cluster, wherever gpuproof is installed and whatever the run's size.
        "testCaseId": _digest(check.id),
        "historyId": _digest(check.id, cluster),
        "labels": _labels(case, check),
        "parameters": [
            *(each for each in case.get("parameters", []) if each["name"] not in parameters or "excluded" not in each),
            *(
                {"name": key, "value": str(value), "excluded": key != "cluster"}
                for key, value in parameters.items()
                if value
            ),
        ],
    }


def _name(case: dict[str, Any], check: Check, scope: Scope) -> str:
    """A title given with `allure.title` wins over the docstring."""
    if case.get("name") and not check.id.endswith(f"::{case['name']}"):
        return str(case["name"])
    return title_of(check, scope) if check.title else check.id.partition("::")[2]


def _labels(case: dict[str, Any], check: Check) -> list[dict[str, str]]:
    """Keep the labels that the check's author gave, and fill in the rest from its path."""
    path = check.id.partition("::")[0]
    file, package = Path(path), path.rpartition("/")[0].replace("/", ".")
    area, topic = file.parent.name or "other", file.stem.removeprefix("test_").replace("_", " ")
    ours = {"feature": area, "story": topic, "parentSuite": area, "suite": topic, CHECK_LABEL: check.id}
    defaults = [{"name": "parentSuite", "value": package}, {"name": "suite", "value": file.stem}]  # allure-pytest's
    given = [each for each in case.get("labels", []) if each["name"] not in RUNNER_LABELS and each not in defaults]
    named = {each["name"] for each in given}
    given += [tag for tag in [{"name": "tag", "value": "waived"}] if check.waived and tag not in given]
    return given + [{"name": key, "value": value} for key, value in ours.items() if value and key not in named]


def _categories(results: Results) -> list[dict[str, Any]]:
    causes = sorted({problem.cause for check in checks_and_the_run(results) for problem in check.problems})
    return [
        *(
            {"name": cause, "matchedStatuses": ["failed"], "messageRegex": rf"[\s\S]*\[{cause}\][\s\S]*"}
            for cause in causes
        ),
        {"name": "not verified", "matchedStatuses": ["broken"]},
        *[{"name": "waived", "matchedStatuses": ["passed"], "messageRegex": r"[\s\S]*Waived: [\s\S]*"}]
        * bool(results.waived),
    ]


def _environment(results: Results) -> str:
    facts = {
        "verdict": results.verdict,
        "simulated": str(results.simulated).lower(),
        **results.cluster,
        **{re.sub(r"\W+", "_", name.lower()): version for name, version in results.releases.items()},
        "preset": results.scope.preset,
        "checks_left_out": len(results.scope.left_out),
        "qualified_as": ", ".join(qualifiers(results)) or None,
        **{f"waiver_{index}": row for index, row in enumerate(waiver_rows(results), 1)},
        **{f"scope_{index}": row for index, row in enumerate((row for row in scope_rows(results) if row.narrows), 1)},
        "run": results.run_id,
        "gpuproof": results.gpuproof,
    }
    # JSON's escapes are also those of Java's properties.
    return "".join(f"{key}={json.dumps(str(value))[1:-1]}\n" for key, value in facts.items() if value is not None)
