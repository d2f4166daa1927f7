"""The commands that come before and after a run."""

import json
import re
import textwrap
import time
from pathlib import Path
from typing import Annotated

import typer

from gpuproof.cli.options import Overrides, SiteFile
from gpuproof.core.outcome import InputError, NotVerified


def init(
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the current one, written into the file.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: $KUBECONFIG or ~/.kube/config.")
    ] = None,
    in_cluster: Annotated[
        bool, typer.Option("--in-cluster", help="Use the service account of the pod that this runs in.")
    ] = False,
    namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the checks will run.")] = "gpuproof",
    out: Annotated[Path, typer.Option(metavar="FILE", help="Must not exist yet.")] = Path("site.yaml"),
) -> None:
    """Write a site file from what the cluster shows."""
    from gpuproof.cluster import Cluster
    from gpuproof.core.files import write_atomically
    from gpuproof.kube.connection import current_context
    from gpuproof.preflight.draft import draft_site
    from gpuproof.report.terminal import printable
    from gpuproof.site import load_site

    authority = out.with_name(f"{out.stem}-ingress-ca.crt")
    if out.exists():
        raise InputError(f"{out} exists; move it away, or choose another --out")
    if in_cluster and (context or kubeconfig):
        raise InputError("--in-cluster cannot go with --context or --kubeconfig")
    target = {
        "in_cluster": in_cluster,
        "kubeconfig": kubeconfig and str(kubeconfig.absolute()),
        "context": None if in_cluster else context or current_context(kubeconfig),
        "namespace": namespace,
    }
    site = load_site(Path("gpuproof init"), text=json.dumps(target))
    cluster = Cluster.connect(site)
    server = cluster.client.check_connection()["server"]
    draft = draft_site(cluster, authority.name)
    try:
        if draft.ingress_ca:
            write_atomically(authority, draft.ingress_ca)
        write_atomically(out, draft.text())
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    for warning in draft.warnings:
        print(printable(f"CHECK: {warning}"))
    load_site(out)
    print(
        f"Wrote {out} for {cluster.client.connection.context} ({server}). Read it, then: gpuproof doctor --site {out}"
    )


def doctor(site_file: SiteFile, overrides: Overrides = None) -> None:
    """Say what a run would do, and what is missing. Only reads, and makes dry runs."""
    from gpuproof.cluster import Cluster
    from gpuproof.preflight.doctor import Doctor
    from gpuproof.report.terminal import printable
    from gpuproof.site import load_site

    cluster = Cluster.connect(load_site(site_file, overrides or []))
    print("{server}, Kubernetes {kubernetes}, as {identity}".format_map(cluster.client.check_connection()))
    states, said = set(), set()
    for topic, line in Doctor(cluster, site_file, overrides or []).examine():
        if line.state != "ok" and line in said:  # a platform that cannot be used stops several topics
            continue
        said.add(line)
        states.add(line.state)
        print(
            printable(f"{line.state.upper():<12}{topic:<13}{textwrap.indent(line.text, ' ' * 25).lstrip()}"),
            flush=True,
        )
    status, outlook = (
        (1, "would fail")
        if "would fail" in states
        else (10, "would be incomplete")
        if "missing" in states
        else (0, "can begin")
    )
    print(f"A run {outlook}.")
    raise typer.Exit(status)


def cleanup(
    site_file: SiteFile,
    run_id: Annotated[str | None, typer.Option("--run", metavar="ID", help="This run, even if it is live.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only runs that began this long ago.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and delete nothing.")] = False,
    overrides: Overrides = None,
) -> None:
    """Remove what runs left behind. Without --run, live runs are skipped."""
    from gpuproof.cluster import Cluster
    from gpuproof.core.journal import Journal
    from gpuproof.kube.cleanup import known_runs
    from gpuproof.notebooks.hub.cleanup import add_runs_in_the_hub, cleanup_of_a_run
    from gpuproof.site import load_site
    from gpuproof.site.values import parse_duration

    if run_id is not None and (older_than is not None or not re.fullmatch("[a-z0-9]{8}", run_id)):
        raise InputError("--run takes the eight characters of a run's id, and cannot go with --older-than")
    try:
        age = 0 if older_than is None else parse_duration(older_than)
    except ValueError as error:
        raise InputError(f"--older-than {older_than}: {error}") from None
    site = load_site(site_file, overrides or [])
    client = Cluster.connect(site).client
    client.check_connection()
    known, unasked = known_runs(client, site), None
    try:
        add_runs_in_the_hub(site, known)
    except NotVerified as reason:  # what is in the cluster can still be removed
        unasked = f"The hub's users were not looked at: {reason}"
        site = site.model_copy(update={"notebooks": site.notebooks.model_copy(update={"platform": "none"})})
    runs = {name: run for name, run in known.items() if run_id in (None, name)}
    remaining = []
    for name, run in runs.items():
        if run_id is None and (run.alive or (age and time.time() - run.began < age)):
            print(f"Skipping run {name}: it is {'live' if run.alive else 'more recent'}.")
            continue
        cleanup = cleanup_of_a_run(client, site, name, run.namespaces)
        found = cleanup.find()
        print(f"{'Would remove' if dry_run else 'Removing'} run {name}: {len(found)} objects.", flush=True)
        if dry_run:
            print("".join(f"  {each}\n" for each in found), end="")
        else:
            remaining += cleanup.remove(site.timeouts.cleanup, Journal(print))
            if warning := cleanup.warning(site):
                print(warning)
    if unasked or not runs:
        print(unasked or "Nothing to remove.")
    for each in remaining:
        print(f"Still there: {each.as_leftover(site)['remove_with']}")
    raise typer.Exit(int(bool(remaining or unasked)))
