"""Workloads that are a command and a pattern: a site's own, and Kubernetes' node-perf ones."""

import math
import re
import statistics
from typing import Any

from gpuproof.payload.protocol import PayloadError
from gpuproof.site.perf import SiteWorkload, Upstream
from gpuproof.workloads.interface import Figure, Shell, Workload

NPB = {"pattern": r"^ *Time in seconds *= *(\S+) *$", "proof": r"^ *Verification *= *SUCCESSFUL *$", "memory": "48Gi"}
# Images, sizes and timeouts are those of Kubernetes' test/e2e_node/perf/workloads.
UPSTREAM: dict[str, dict[str, Any]] = {
    "npb-is": NPB | {"tag": "1.7.0", "command": ["/is.D.x"], "cpu": "16", "timeout": "4m"},
    "npb-ep": NPB | {"tag": "1.6.0", "command": ["/ep.D.x"], "cpu": "15", "timeout": "10m", "static_cpu_manager": True},
    "pytorch-wide-deep": {
        "tag": "1.0.0",
        "command": ["time", "-p", "python", "/train_wide_deep.py"],
        "pattern": r"^real (\S+)\nuser \S+\nsys \S+$",
        "proof": r"^Test accuracy: 0\.[89]",  # always answering "no" scores 0.76
        "cpu": "15",
        "memory": "16Gi",
        "timeout": "15m",
        "static_cpu_manager": True,
    },
}


class CommandWorkload(Workload):
    """A command, and a pattern that finds its figure."""

    def __init__(self, settings: SiteWorkload) -> None:
        self._settings = settings
        self.scope = "device" if settings.gpu else "node"
        for key in ("name", "command", "image", "cpu", "memory", "timeout", "sample", "tolerance"):
            setattr(self, key, getattr(settings, key))
        self.at_least, self.at_most = settings.at_least, settings.at_most
        self.static_cpu_manager = settings.static_cpu_manager

    def before(self, shell: Shell) -> None:
        if self._settings.before:
            shell.run(*self._settings.before)

    def after(self, shell: Shell) -> None:
        if self._settings.after:
            shell.run(*self._settings.after)

    def figures(self, log: str) -> dict[str, Figure]:
        """Several matches are repeats, of which the median counts."""
        settings = self._settings
        values = [float(text) for text in re.findall(settings.pattern, log, re.MULTILINE)]
        if not values:
            raise ValueError(f"nothing matches {settings.pattern}")
        if not all(0 < value < math.inf for value in values):
            raise ValueError(f"a figure must be finite and above 0, unlike {values[:5]}")
        if settings.proof and not re.search(settings.proof, log, re.MULTILINE):
            raise PayloadError("wrong-results", f"nothing matches {settings.proof}; the log ends: {log.strip()[-300:]}")
        median = statistics.median(values)
        spread = (max(values) - min(values)) / median
        return {"result": Figure(median, settings.unit, settings.lower_is_better, spread)}


def upstream_workload(name: str, settings: Upstream) -> CommandWorkload:
    recipe = dict(UPSTREAM[name])
    image = f"{settings.registry.rstrip('/')}/node-perf/{name}:{recipe.pop('tag')}"
    alike = {"unit": "s", "better": "lower", "gpu": False, "tolerance": 0.2, "sample": settings.sample}
    return CommandWorkload(SiteWorkload.model_validate({"name": name, "image": image, **alike, **recipe}))
