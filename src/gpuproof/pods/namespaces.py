"""A namespace for each member of a launch, as a student would get it."""

from contextlib import suppress

from gpuproof.core.outcome import some
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import LIMIT_RANGE, QUOTA, name_of
from gpuproof.kube.kueue import MANAGED_NAMESPACE
from gpuproof.kube.quotas import read_quotas
from gpuproof.pods.launch import Launch

CREATES_AT_ONCE = 16


def create_namespaces(launch: Launch, labels: dict[str, str]) -> None:
    labels = labels | launch.id.labels | (MANAGED_NAMESPACE if launch.site.queue else {})
    names = [member.namespace for member in launch.members]
    in_parallel(
        lambda name: launch.run.create_namespace(name, labels), names, CREATES_AT_ONCE, launch.journal, "the namespaces"
    )

    def are_counted() -> bool:
        """Until then, a new quota refuses all that it limits."""
        quotas = launch.client.items(QUOTA, names[0] if len(names) == 1 else None)
        return all(each.get("status") for each in quotas if each["metadata"]["namespace"] in names and each["spec"])

    with suppress(Forbidden):
        wait_for("the new quotas to be counted", are_counted, launch.site.timeouts.settle, launch.journal, every=1)
    launch.journal.note(_what_applies(launch, names[0]))


def _what_applies(launch: Launch, namespace: str) -> str:
    quotas = read_quotas(launch.client, [namespace])
    found = [
        f"{quota} ({some(f'{amount} {resource}' for resource, amount in quota.hard.items())})"
        for quota in quotas.by_namespace[namespace]
    ]
    try:
        found += [f"the LimitRange {name_of(each)}" for each in launch.client.items(LIMIT_RANGE, namespace)]
    except Forbidden:
        quotas.unreadable.add(LIMIT_RANGE.plural)
    seen = f", as far as we could see ({quotas.caveat})" if quotas.caveat else ""
    if found:
        return f"Each student's new namespace had {', '.join(found)}{seen}."
    return (
        f"The students' new namespaces had no quota and no LimitRange{seen}. "
        "If real ones get theirs in another way, test some with notebooks.namespaces."
    )
