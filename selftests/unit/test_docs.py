"""The docs and examples say what the code does."""

import re

import yaml

from docs import site_keys
from gpuproof.kube.permissions import CLUSTER_WIDE, IN_NAMESPACE
from selftests.harness import ROOT


def test_the_table_of_site_keys_is_current():
    assert site_keys.PAGE.read_text() == site_keys.page(), "run python docs/site_keys.py"


def test_the_shipped_rbac_grants_exactly_what_doctor_asks_for():
    roles = {item["kind"]: item for item in yaml.safe_load_all((ROOT / "examples/rbac.yaml").read_text())}
    for kind, needs in (("Role", IN_NAMESPACE), ("ClusterRole", CLUSTER_WIDE)):
        granted = {
            (*rule["apiGroups"], name, verb)
            for rule in roles[kind]["rules"]
            for name in rule["resources"]
            for verb in rule["verbs"]
        }
        assert granted == {(need.kind.group, need.resource, verb) for need in needs for verb in need.verbs}
    assert {verb for need in CLUSTER_WIDE for verb in need.verbs} == {"get", "list", "watch"}


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    targets = [
        page.parent / link for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]

    assert targets
    assert [target for target in targets if not target.exists()] == []
