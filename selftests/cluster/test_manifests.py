"""Our manifests against the real Notebook CRD and the API server's own types, with strict field validation."""

import itertools
import os
from pathlib import Path

import pytest
import yaml

from gpuproof.fleet.discovery import discover, site_scheduling
from gpuproof.fleet.offers import offer_for
from gpuproof.kube import kinds
from gpuproof.kube.errors import ApiError
from gpuproof.kube.run import Run
from gpuproof.notebooks.platforms.kubeflow import Kubeflow
from gpuproof.notebooks.platforms.openshift_ai import OpenShiftAi2, OpenShiftAi3
from gpuproof.pods.manifests import as_plain_pod, claim_template_spec, pod_spec, volume_spec, with_contents
from gpuproof.pods.members import Member
from gpuproof.site import Claim, load_site
from gpuproof.site.launching import PodContents
from gpuproof.workloads.bundle import Payload
from selftests.harness import eventually

UPSTREAM = Path(os.environ.get("GPUPROOF_UPSTREAM_CRDS", "absent"), "notebooks.yaml")


@pytest.mark.skipif(not UPSTREAM.exists(), reason="GPUPROOF_UPSTREAM_CRDS names no folder with notebooks.yaml")
def test_every_manifest_passes_strict_validation(sandbox_with):
    sandbox = sandbox_with(fleet="varied", platform="kubeflow")
    client = sandbox.client
    site = load_site(
        sandbox.site, ["runtime_class=nvidia", "limits.exclude_nodes=[cpu-1]", "notebooks.storage_class=any"]
    )
    sandbox.create(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "nvidia"},
            "handler": "nvidia",
        }
    )
    versions = yaml.safe_load(UPSTREAM.read_text())["spec"]["versions"]
    definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/notebooks.kubeflow.org"
    client.call("PATCH", definition, {"spec": {"versions": versions}})

    def refusal(kind, item):
        try:
            client.call("POST", kind.path("gpuproof"), item, query={"dryRun": "All", "fieldValidation": "Strict"})
        except ApiError as error:
            return str(error)
        return None

    run = Run(client, site, "a1b2c3d4")
    metadata = run.metadata("gp-trial", "gpuproof")
    mistyped = kinds.NOTEBOOK.new(
        metadata, spec={"template": {"spec": {"containers": [{"name": "a", "image": "b", "imag": "c"}]}}}
    )
    eventually(lambda: "unknown field" in (refusal(kinds.NOTEBOOK, mistyped) or ""))

    manifests = [
        (kinds.JOB, run._owner_manifest("gpuproof") | {"metadata": metadata}),
        (kinds.VOLUME_CLAIM, kinds.VOLUME_CLAIM.new(metadata, spec=volume_spec(site))),
    ]
    fleet = discover(client, site)
    contents = PodContents(command="ls", env={"DATA": "/data"}, volumes=[{"claim": "datasets", "path": "/data"}])
    platforms = [release(client, site, {"an/image:1": "image:1"}) for release in (OpenShiftAi2, OpenShiftAi3)]
    platforms.append(Kubeflow(client, site, ["an/image:1"]))
    for resource, on_openshift in itertools.product({pool.kind.resource for pool in fleet.pools}, (True, False)):
        placement = offer_for(fleet, Claim(resource=resource)).placement
        member = Member("gp-trial", "gpuproof", "gp-trial", "an/image:1", placement, 1)

        def spec(member=member, on_openshift=on_openshift):
            return pod_spec(site, member, "gp-trial", site_scheduling(site), is_openshift=on_openshift)

        for payload in (None, Payload("busy")):
            manifests.append((kinds.POD, kinds.POD.new(metadata, spec=as_plain_pod(spec(), site, "gp-trial", payload))))
        own = with_contents(as_plain_pod(spec(), site, "gp-trial", None), contents)
        manifests.append((kinds.POD, kinds.POD.new(metadata, spec=own)))
        for platform in platforms:
            manifests.append((kinds.NOTEBOOK, platform.notebook(member, "gp-trial", metadata)))
        if placement.is_dra:
            manifests.append(
                (kinds.CLAIM_TEMPLATE, kinds.CLAIM_TEMPLATE.new(metadata, spec=claim_template_spec(placement)))
            )

    assert len(manifests) > 60
    assert [reason for kind, item in manifests if (reason := refusal(kind, item))] == []
