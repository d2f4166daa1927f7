"""What a check can assert about notebooks that were launched together."""

from collections.abc import Iterable

from gpuproof.core.outcome import NotVerified, Problem, fail_on, some
from gpuproof.core.steps import step
from gpuproof.core.waiting import in_parallel, wait_for
from gpuproof.core.web import Web
from gpuproof.kube.errors import Forbidden
from gpuproof.kube.run import random_name
from gpuproof.notebooks.hold import hold
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.notebooks.urls import NEEDS_A_TOKEN, Token, TokenNotTaken, find_token, refuses_anything, try_url
from gpuproof.pods.cohort import Cohort
from gpuproof.pods.launch import LaunchId
from gpuproof.pods.members import Finding, Member, Outlook
from gpuproof.safety.gate import Permit
from gpuproof.workloads.bundle import Payload
from gpuproof.workloads.results import Result, read_result

REQUESTS_AT_ONCE = 16


class NotebookCohort(Cohort):
    """A cohort whose members also have kernels, volumes and published URLs."""

    noun = "notebooks"
    kernel: str | None = None  # the one to compute in, if the image has it

    def __init__(self, launch: LaunchId, members: list[Member], permit: Permit, platform: NotebookPlatform) -> None:
        super().__init__(launch, members, permit, platform.tracker(launch, members), platform.cleanup(launch, members))
        self.platform = platform

    @step
    def assert_urls_guarded(self) -> None:
        """Each published URL answers, rejects a request with no login, and accepts the site's token."""
        self.assert_all_ready()
        web = Web(self.site.notebooks.ca_file, self.site.timeouts.request)
        findings = dict.fromkeys(self.members, Finding("route-broken", "have no published URL"))

        def try_one(url: str) -> Finding | None:
            try:
                return try_url(web, url, token, self.platform)
            except TokenNotTaken as reason:  # the other URLs must still be tried without a login
                self.journal.could_not_verify(f"the published URLs were tried only without a login: {reason}")
                return None

        def is_settled() -> bool:
            urls = self.platform.urls(list(findings)) or {}
            tried = in_parallel(try_one, urls.values(), REQUESTS_AT_ONCE, self.journal, "the URLs")
            for member, finding in zip(urls, tried, strict=True):
                del findings[member]
                findings.update({member: finding} if finding else {})
            return not findings or any(finding.outlook is Outlook.FINAL for finding in findings.values())

        try:
            if self.platform.urls(self.members[:1]) is None:
                name = self.platform.name.capitalize()
                return self.journal.note(f"{name} publishes no URL by itself; set notebooks.url to check yours.")
            token = self._token()
            wait_for("the URLs", is_settled, self.site.timeouts.settle, self.journal, every=2)
        except (NotVerified, Forbidden) as reason:
            return self.journal.could_not_verify(f"the published URLs were not checked: {reason}")
        unready = self.unready()
        is_open = any(finding.cause == "auth-open" for finding in findings.values())
        self.keep &= not is_open
        self.fail_with({member: finding for member, finding in findings.items() if member not in unready})
        self.drop(unready)
        if is_open:  # an open shell must not stay up while other things are measured
            fail_on(self.journal.problems)
        if not token:
            self.journal.note("The URLs were tried only without a login.")
            urls = self.platform.urls(self.members[:1]) or {}
            if not self.platform.refuses_in_the_pod and any(refuses_anything(web, url) for url in urls.values()):
                self.journal.could_not_verify(NEEDS_A_TOKEN)
        return None

    @step
    def assert_work_together(self) -> None:
        """All compute and save for `scale.hold.duration`, with no restart and no collapse in speed."""
        self.assert_computed()
        crowded = {pool.node for pool in self.fleet.pools if pool.may_share_with_tenants}
        if spared := sorted(crowded & {str(member.node) for member in self.members}):
            self.journal.could_not_verify(f"the class did not compute on {some(spared)}, whose GPUs others may share")
        if others := sorted({m.image for m in self.members if m.computed and "torch" not in m.computed_with}):
            self.journal.could_not_verify(f"the class's work needs torch, which {some(others)} lacks; make it a course")
        if able := [m for m in self.members if "torch" in m.computed_with and m.node not in crowded]:
            hold(self, able)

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
        self._set_stopped(True)
        if not wait_for(
            "the notebooks to stop",
            lambda: not any(m.pod for m in self.members),
            self.site.timeouts.cleanup,
            self.journal,
        ):
            self.fail_with({member: Finding("no-pod", "did not stop") for member in self.members if member.pod})
        self._set_stopped(False)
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

    def fail(self, problems: Iterable[Problem]) -> None:
        super().fail([self.platform.explain(problem, self.launched) for problem in problems])

    def _token(self) -> Token | None:
        try:
            return find_token(self.client, self.platform)
        except NotVerified as reason:
            self.journal.could_not_verify(f"the published URLs were tried only without a login: {reason}")
            return None

    def _set_stopped(self, is_stopped: bool) -> None:
        def change(member: Member) -> None:
            member.stopped_by_us = is_stopped
            self.permit.require()
            self.platform.set_stopped(member, is_stopped)

        in_parallel(change, self.members, REQUESTS_AT_ONCE, abandon=self.abandon)

    def _ask(self, member: Member, payload: Payload) -> Result:
        """In a new Jupyter kernel, if the image has Jupyter."""
        base, timeout = self.platform.base_path(member), self.site.timeouts.workload
        request = {"base_url": base, "code": payload.as_cell(), "timeout": timeout, "kernel": self.kernel}
        in_kernel = Payload("jupyter", request)
        answer = self.commands.run(member, in_kernel)
        if answer["jupyter"] is None:
            self.journal.note(f"{member.image} has no Jupyter API, so code ran by exec and no kernel was tried.")
            return super()._ask(member, payload)
        return read_result(payload.name, answer["output"])
