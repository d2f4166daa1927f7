"""The command that prints alert rules."""

from contextlib import suppress
from typing import Annotated, Literal

import typer

from gpuproof.cli.options import Overrides, SiteFile

# As in `monitoring`, whose import would cost every command a third of a second.
Form = Literal["file", "prometheusrule", "alertingrule"]
PodLabel = Literal["exported_pod", "pod_name", "pod"]


def rules(
    site_file: SiteFile,
    form: Annotated[
        Form | None,
        typer.Option("--format", case_sensitive=False, help="Default: what the cluster would load."),
    ] = None,
    pod_label: Annotated[
        PodLabel | None, typer.Option(help="The label that names a GPU's pod. Default: learned from Prometheus.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Print idle-GPU and missing-telemetry alerts for this cluster. Changes nothing."""
    from gpuproof.cluster import Cluster
    from gpuproof.core.outcome import InputError, NotVerified
    from gpuproof.kube.errors import Forbidden
    from gpuproof.monitoring.period import DAY, Period
    from gpuproof.monitoring.prometheus import Prometheus
    from gpuproof.monitoring.spelling import Spelling, learn_spelling
    from gpuproof.monitoring.suggested_rules import rules_text
    from gpuproof.preflight.stacks import OPENSHIFT, rule_home
    from gpuproof.site import load_site

    site = load_site(site_file, overrides or [])
    client, home = Cluster.connect(site).client, None
    if form in (None, "prometheusrule"):
        client.check_connection()
        with suppress(Forbidden):
            home = rule_home(client)
        on_openshift = "monitoring.openshift.io/v1" in client.api_versions
        form = form or ("alertingrule" if on_openshift else "prometheusrule" if home else "file")
    spelling = Spelling(pod_label) if pod_label else None
    if site.monitoring.prometheus:
        prometheus = Prometheus(site.monitoring.prometheus, client)
        try:
            spelling = learn_spelling(Period(prometheus, DAY, prometheus.newest()), pod_label)
        except NotVerified as reason:
            if not pod_label:
                raise
            typer.echo(f"These rules assume DCGM's usual metric names, since {reason}", err=True)
    elif not pod_label:
        raise InputError("set monitoring.prometheus in the site file, or give --pod-label")
    if not spelling:
        raise NotVerified("no GPU series of the last day names a workload's pod; start a GPU pod, or give --pod-label")
    namespace, labels = (OPENSHIFT, {}) if form == "alertingrule" else home or ("monitoring", {})
    assert form
    print(rules_text(form, spelling.pod, namespace, labels, spelling.names), end="")
