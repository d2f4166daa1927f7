"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SiteFile = Annotated[Path, typer.Option("--site", metavar="FILE", help="The cluster's site file.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a site key; repeatable.")
]
Verbosity = Annotated[
    int, typer.Option("--verbose", "-v", count=True, help="Log launches, waits and retries. -vv logs each request too.")
]
Faults = Annotated[
    list[str] | None, typer.Option("--fault", metavar="NAME", help="Give the sandbox this fault; repeatable.")
]
Fleet = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="The sandbox's fleet: campus (default), small, varied, or the output of kubectl get nodes -o yaml.",
    ),
]
Platform = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The sandbox's notebooks: openshift-ai-3 (default), openshift-ai-3.3, openshift-ai-2, openshift-ai-2.25, "
        "openshift-ai-2.22, kubeflow or jupyterhub.",
    ),
]
