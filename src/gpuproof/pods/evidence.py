"""What the cluster showed about members that failed, saved before they are deleted."""

from contextlib import suppress

import yaml

from gpuproof.core.journal import Journal
from gpuproof.kube.client import Client
from gpuproof.kube.errors import KubeError
from gpuproof.kube.kinds import Object
from gpuproof.pods.members import Member

MOST_EXAMPLES = 12
LOG_IS_GONE = "unable to retrieve container logs for "  # a kubelet sends this as if it were the log


def gather_evidence(client: Client, members: list[Member], journal: Journal) -> None:
    """Statuses only: a spec can hold secrets that a webhook put in its environment."""
    one_of_each = list({(member.node, member.failure and member.failure.cause): member for member in members}.values())
    for member in list(dict.fromkeys(one_of_each + members))[:MOST_EXAMPLES]:
        objects = {"pod": member.pod, "notebook": member.notebook, "volume": member.volume}
        statuses = {name: item.get("status") for name, item in objects.items() if item}
        seen = {"node": member.node, "refusal": member.refusal, "warnings": dict(member.warnings), **statuses}
        journal.evidence[f"{member.name}.yaml"] = yaml.safe_dump(seen, sort_keys=False)
        for container in dict.fromkeys([member.container, *(each["name"] for each in _that_ran(member))]):
            if log := read_log(client, member, container):
                suffix = "" if container == member.container else f".{container}"
                journal.evidence[f"{member.name}{suffix}.log"] = log


def read_log(client: Client, member: Member, container: str = "") -> str:
    """Of the attempt that failed, if there was one. Without a name, of the main container."""
    container = container or member.container
    status = next((each for each in member.container_statuses if each["name"] == container), {})
    has_ended = status.get("restartCount") or "terminated" in status.get("state", {})
    # A kubelet's first restart is immediate, so it can come after the status that we hold, or between two requests.
    for previous in [True, False, True] if has_ended else [False] * bool(member.node):
        with suppress(KubeError):
            log = client.variant(patience=2).log(member.namespace, member.pod_name, container, previous=previous)
            if log and not log.startswith(LOG_IS_GONE):
                return log
    return ""


def _that_ran(member: Member) -> list[Object]:
    return [
        each for each in member.container_statuses if each.get("lastState") or "waiting" not in each.get("state", {})
    ]
