"""Workloads that ran before the sandbox started, for the audit to find."""

from dataclasses import dataclass


@dataclass
class PastPod:
    """One made-up pod: what it asked for, and what it used."""

    namespace: str
    name: str
    node: str
    began: float  # hours ago
    hours: float
    owner: tuple[str, str] = ("<none>", "<none>")
    cores: float = 2
    gibibytes: float = 8
    gpus: int = 0
    profile: str = ""
    used_cores: float | None = None  # unset: most of the request
    used_gibibytes: float | None = None
    activity: float = 0.8
    gpu_gibibytes: float = 60
    idle_for: float = 0  # its last hours
    measured: float = 1  # the share of its run that cAdvisor and dcgm-exporter saw
    deadline: float | None = None  # its Job's, in hours
    was_killed: bool = False
