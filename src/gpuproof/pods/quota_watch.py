"""What quotas have to do with a launch that stalls. A controller that a quota refuses tells only its own log."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from gpuproof.core.journal import Journal
from gpuproof.core.outcome import Problem, some
from gpuproof.kube.client import Client
from gpuproof.kube.errors import KubeError
from gpuproof.kube.quotas import Amounts, Quota, Quotas, read_quotas
from gpuproof.pods.members import Finding, Member

SECONDS_BETWEEN_LOOKS, NAMESPACES_READ_A_SECOND = 2.0, 5
REFUSED_BY = re.compile(r"exceeded quota: ([^,]+),")
LACKS_AN_OBJECT = re.compile(r'(secret|configmap|serviceaccount)s? "[^"]+" not found', re.IGNORECASE)


class QuotaWatch:
    """Reads the quotas of one launch's namespaces, when there is a reason to."""

    def __init__(self, client: Client, members: list[Member], journal: Journal) -> None:
        self._client, self._members, self._journal = client.variant(patience=3), members, journal
        self._counts = Counter(member.namespace for member in members)
        self._quotas, self._next_look = Quotas(), 0.0
        self._short: dict[tuple[Quota, str], Finding] = {}
        self.made_for_each: Amounts = {}  # the objects that controllers make for each member

    def prepare(self) -> None:
        """Only before the launch can what others use be told from what we do."""
        if not self.made_for_each:
            return
        for quota, count in self._now().loads(self._counts).items():
            for resource in quota.hard.keys() & self.made_for_each.keys():
                if (asked := self.made_for_each[resource] * count) > quota.room(resource):
                    self._short[quota, resource] = _shortage(quota, resource, int(asked))
        self._next_look = 0

    def sharing(self, member: Member) -> int:
        """How many members count against the quota that refused this one."""
        refused_by = REFUSED_BY.search(member.refusal or member.warnings.get("StatefulSet/FailedCreate", ""))
        if refused_by and len(self._counts) > 1:
            quotas = self._now()
            named = [quota for quota in quotas.by_namespace.get(member.namespace, []) if quota.name == refused_by[1]]
            if named:
                return quotas.loads(self._counts)[named[0]]
        return self._counts[member.namespace]

    def explain(self, member: Member) -> Finding | None:
        """A quota is blamed only if it had too little room beforehand, is full now, and the member lacks an object."""
        if not self._short or not _waits_for_an_object(member):
            return None
        for quota in self._now().by_namespace.get(member.namespace, []):
            for resource in quota.exhausted():
                if finding := self._short.get((quota, resource)):
                    return replace(finding, words=f"{quota.usage([resource])} are in use")
        return None

    def with_full_quotas(self, problems: list[Problem]) -> list[Problem]:
        """Name each quota that is at its limit where members never got ready. The cause stays as it was found."""
        stalled = {member.name: member.namespace for member in self._members if _has_stalled(member)}
        if not any(name in stalled for problem in problems for name in problem.subjects):
            return problems
        self._next_look = 0
        quotas = self._now()

        def named(problem: Problem) -> Problem:
            places = sorted({stalled[name] for name in problem.subjects if name in stalled})
            full = dict.fromkeys(
                f"{quota} ({quota.usage(quota.exhausted())})"
                for place in places
                for quota in quotas.by_namespace.get(place, [])
                if any(not _is_named(quota, resource, problem) for resource in quota.exhausted())
            )
            lines = [problem.words, f"at its limit in {some(places, 3)}: {'; '.join(full)}" if full else ""]
            if places and quotas.caveat:
                self._journal.note(f"A quota at its limit may have gone unnamed: {quotas.caveat}.")
            return replace(problem, words="; ".join(filter(None, lines)))

        return [named(problem) for problem in problems]

    def _now(self) -> Quotas:
        clock = self._journal.clock
        if clock.monotonic() >= self._next_look:
            with suppress(KubeError):  # the watches report an outage
                self._quotas = read_quotas(self._client, self._counts)
            pause = max(SECONDS_BETWEEN_LOOKS, len(self._counts) / NAMESPACES_READ_A_SECOND)
            self._next_look = clock.monotonic() + pause
        return self._quotas


def _shortage(quota: Quota, resource: str, asked: int) -> Finding:
    if asked > quota.limit(resource):
        return Finding(
            "quota", f"are over {quota}: it allows {quota.hard[resource]} {resource}, but the launch needs {asked}"
        )
    return Finding("quota-in-use", f"wait for {quota}, part of whose {resource} are in use")


def _has_stalled(member: Member) -> bool:
    return "ready" not in member.marks and not member.failure


def _is_named(quota: Quota, resource: str, problem: Problem) -> bool:
    text = f"{problem.summary} {problem.words}"
    return f"quota {quota.name}".lower() in text.replace("quota: ", "quota ").lower() and resource in text


def _waits_for_an_object(member: Member) -> bool:
    if member.failure or member.refusal or "running" in member.marks:
        return False
    if member.pod:
        return bool(LACKS_AN_OBJECT.search(member.warnings.get("Pod/FailedMount", "")))
    refusal = member.warnings.get("StatefulSet/FailedCreate")
    return not refusal or bool(LACKS_AN_OBJECT.search(refusal))
