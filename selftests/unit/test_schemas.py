"""The published JSON Schemas must accept what gpuproof reads and writes, and catch the usual slips."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from gpuproof.core.outcome import InputError
from gpuproof.report.results import results_schema
from gpuproof.site import load_site
from gpuproof.site.schema import site_schema
from selftests.harness import ROOT, gpuproof
from selftests.unit.test_report_views import measured_run

RELEASE = ROOT / "selftests/data/release-c3e4cab"
SITE, RESULTS = site_schema(), results_schema()
REQUIRED_KEYS = {
    "Course": {"name": "vision", "students": 2},
    "DataSet": {"path": "/data"},
    "Hub": {"url": "https://hub.example", "token_file": "LICENSE", "namespace": "jhub"},
    "CourseVolume": {"claim": "datasets", "path": "/data"},
    "Mail": {"host": "mail.example", "sender": "gpus@example.org"},
    "SiteWorkload": {"name": "fetch", "command": "./fetch.sh", "pattern": "(.+) MB/s", "unit": "MB/s"},
    "Toleration": {"key": "course"},
}


def complaints(schema, document):
    return [f"{error.json_path}: {error.message[:200]}" for error in Draft202012Validator(schema).iter_errors(document)]


def loaded(keys):
    return load_site(ROOT / "site.yaml", text=yaml.safe_dump({"context": "any"} | keys))


@pytest.mark.parametrize("schema", [SITE, RESULTS], ids=["site", "results"])
def test_the_schemas_are_valid(schema):
    assert schema["$schema"] == Draft202012Validator.META_SCHEMA["$id"]
    Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("file", [ROOT / "examples/site.yaml", RELEASE / "site.yaml"], ids=["example", "released"])
def test_site_files_are_valid(file):
    assert complaints(SITE, yaml.safe_load(file.read_text())) == []


@pytest.mark.parametrize("run", ["passed", "failed", "trial"])
def test_released_results_are_valid(run):
    assert complaints(RESULTS, json.loads((RELEASE / run / "results.json").read_text())) == []


def test_todays_results_are_valid():
    assert complaints(RESULTS, json.loads(measured_run().model_dump_json())) == []


@pytest.mark.parametrize(
    "text",
    [
        "timeouts: {ready: 1h30m, settle: 90s, request: 0.5s, cleanup: 1m 30s}",
        "notebooks: {probe_delay: 0}",
        "scale: {phase_limits: {probe: {p90: 500ms}}}",
        "pods: {cpu: 2, memory: 8Gi}",
        "notebooks: {cpu: 0.5}",
        "scale: {claim: nvidia.com/gpu}",
        "scale: {claim: {profile: 1g.5gb, count: 2}}",
        "perf: {workloads: [{name: a, command: ./fetch.sh --all, pattern: '(.+) MB/s', unit: MB/s}]}",
        "perf: {workloads: [{name: a, command: [./fetch.sh, --all], pattern: '(.+) MB/s', unit: MB/s}]}",
        "{timeouts: , tolerations: , namespace: , scale: {claim: , steps: }}",
    ],
)
def test_what_people_type_is_accepted_by_both(text):
    keys = yaml.safe_load(text)

    assert complaints(SITE, keys) == []
    loaded(keys)


@pytest.mark.parametrize(
    "text",
    [
        "namespaec: course",
        "timeouts: {raedy: 5m}",
        "timeouts: {ready: 300}",
        "timeouts: {ready: '300'}",
        "timeouts: {ready: 5 minutes}",
        "device: tpu",
        "scale: {claim: {sharing: mig}}",
        "scale: {phase_limits: {prob: {p90: 1s}}}",
        "scale: {notebooks: 0}",
    ],
)
def test_a_slip_is_refused_by_both(text):
    keys = yaml.safe_load(text)

    assert complaints(SITE, keys)
    with pytest.raises(InputError):
        loaded(keys)


@pytest.mark.parametrize(
    ("record", "is_valid"),
    [
        ({"kind": "steps", "largest": 40}, True),
        ({"kind": "of-a-later-release", "anything": 1}, True),
        ({"kind": "steps", "largest": "many"}, False),
        ({"kind": "hold", "size": 2}, False),
        ({"largest": 40}, False),
    ],
)
def test_a_record_must_fit_its_kind(record, is_valid):
    results = json.loads(measured_run().model_dump_json())
    results["checks"][0]["records"] = [record]

    assert (complaints(RESULTS, results) == []) == is_valid


def test_an_unknown_status_is_refused():
    results = json.loads(measured_run().model_dump_json())
    results["checks"][0]["status"] = "skipped"

    assert complaints(RESULTS, results)


def defaults_in(field):
    """Every default that an editor would offer for this field or inside it, or None if there is none."""
    if "default" in field:
        return field["default"]
    option = field.get("anyOf", [field])[0]
    if "items" in option:
        return [within] if (within := defaults_in(option["items"])) else None
    if "$ref" in option:
        name = option["$ref"].rpartition("/")[2]
        return REQUIRED_KEYS.get(name, {}) | within if (within := defaults_in(SITE["$defs"][name])) else None
    found = {key: defaults_in(each) for key, each in option.get("properties", {}).items()}
    return {key: value for key, value in found.items() if value is not None} or None


def test_every_default_that_the_schema_offers_can_be_typed():
    defaults = defaults_in(SITE)
    for endpoint in ("prometheus", "rules", "alertmanager", "delivery_log"):
        defaults["monitoring"][endpoint]["url"] = "https://monitoring.example"
    site, untouched = loaded(defaults), loaded({"notebooks": {"hub": REQUIRED_KEYS["Hub"]}})

    assert (defaults["timeouts"]["ready"], defaults["scale"]["hold"]["save_size"]) == ("15m", "4Mi")
    assert complaints(SITE, defaults) == []
    for section in ("timeouts", "limits", "scale", "notebooks", "pods", "gpus"):
        assert getattr(site, section) == getattr(untouched, section)


@pytest.mark.parametrize(("name", "schema"), [("site", SITE), ("Results", RESULTS)], ids=["site", "results"])
def test_the_command_prints_each_schema(name, schema):
    done = gpuproof("schema", name)

    assert (done.returncode, json.loads(done.stdout)) == (0, schema)


def test_the_command_refuses_an_unknown_name():
    done = gpuproof("schema", "plan")

    assert (done.returncode, done.stdout) == (4, "")
    assert "choose from site, results" in done.stderr
