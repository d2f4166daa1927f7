"""Notebooks that were launched together: a cohort that also has kernels, volumes and published URLs."""

import datetime

from gpuproof.core.outcome import NotVerified, fail_on, some
from gpuproof.core.steps import step
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.core.web import Web
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.kinds import NOTEBOOK
from gpuproof.kube.run import random_name
from gpuproof.notebooks import hold as classwork
from gpuproof.notebooks.platforms import STOPPED
from gpuproof.notebooks.urls import published_urls, refuses_anything, try_url
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.members import Finding, Member
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result

REQUESTS_AT_ONCE = 16


class NotebookCohort(Cohort):
    noun = "notebooks"
    platform: str

    @step
    def assert_urls_guarded(self) -> None:
        """Each published URL answers, refuses a stranger and, where the site gives a token, admits a student."""
        self.assert_all_ready()
        if self.platform == "kubeflow" and not self.site.notebooks.url:
            return self.journal.note("Kubeflow publishes no URL by itself; set notebooks.url to check yours.")
        web = Web(self.site.notebooks.ca_file, self.site.timeouts.request)
        findings = dict.fromkeys(self.members, Finding("route-broken", "have no published URL"))

        def is_settled() -> bool:
            urls = published_urls(self.client, self.site, self.platform, list(findings))
            tried = in_parallel(
                lambda url: try_url(web, url, self.site, self.platform),
                urls.values(),
                REQUESTS_AT_ONCE,
                self.journal,
                "the URLs",
            )
            for member, finding in zip(urls, tried, strict=True):
                del findings[member]
                findings.update({member: finding} if finding else {})
            return not findings or any(finding.outlook == "final" for finding in findings.values())

        try:
            wait_for("the URLs", is_settled, self.site.timeouts.settle, self.journal, every=2)
        except (NotVerified, Forbidden) as reason:
            return self.journal.could_not_verify(f"the published URLs were not checked: {reason}")
        unready = self._unready()
        is_open = any(finding.cause == "auth-open" for finding in findings.values())
        self.keep &= not is_open
        self.fail_with({member: finding for member, finding in findings.items() if member not in unready})
        self.drop(unready)
        if is_open:  # an open shell must not stay up while other things are measured
            fail_on(self.journal.problems)
        if not self.site.notebooks.student_token_file:
            self.journal.note("Without notebooks.student_token_file, the URLs were tried only as a stranger.")
            # On OpenShift AI 2 the refusal comes from the notebook's own proxy, which proves the way to it.
            urls = published_urls(self.client, self.site, self.platform, self.members[:1])
            if self.platform != "openshift-ai-2" and any(refuses_anything(web, url) for url in urls.values()):
                self.journal.could_not_verify(
                    "the gateway refuses strangers before it routes; set notebooks.student_token_file to prove the URLs"
                )
        return None

    @step
    def assert_work_together(self) -> None:
        """All compute and save for `scale.hold.duration`, with no restart and no collapse in speed."""
        self.assert_computed()
        crowded = {pool.node for pool in self.fleet.pools if pool.may_share_with_tenants}
        if spared := sorted(crowded & {str(member.node) for member in self.members}):
            self.journal.could_not_verify(f"the class did not compute on {some(spared)}, whose GPUs others may share")
        if able := [member for member in self.members if member.computed and member.node not in crowded]:
            classwork.hold(self, able)

    @step
    def assert_files_survive_restart(self) -> None:
        """Stop each notebook as the dashboard does, start it again, and find its file still there."""
        self.assert_all_ready()
        text = random_name(16)
        self.each(
            lambda member: self.commands.run(member, Payload("saved-file", {"write": text})),
            "a file to be saved",
            self.members,
        )
        self._set_stopped(datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
        if not wait_for(
            "the notebooks to stop",
            lambda: not any(m.pod for m in self.members),
            self.site.timeouts.cleanup,
            self.journal,
        ):
            self.fail_with({member: Finding("no-pod", "did not stop") for member in self.members if member.pod})
        self._set_stopped(None)
        self.wait_until_settled()
        self.assert_all_ready()
        found = self.each(
            lambda member: self.commands.run(member, Payload("saved-file")), "a file to be read", self.members
        )
        self.fail_with(
            {
                member: Finding("files-lost", "lost a file when stopped and started")
                for member, result in found.items()
                if result["text"] != text
            }
        )

    def _set_stopped(self, value: str | None) -> None:
        def patch(member: Member) -> None:
            member.stopped_by_us = value is not None
            self.client.patch(NOTEBOOK, member.namespace, member.name, {"metadata": {"annotations": {STOPPED: value}}})

        for member in self.members:
            member.our_stop = value or member.our_stop
        in_parallel(patch, self.members, REQUESTS_AT_ONCE)

    def _ask(self, member: Member, payload: Payload) -> Result:
        return self.commands.run_in_kernel(member, payload)
