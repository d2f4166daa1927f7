"""Tells users of their findings, and administrators of all, no more often than the site allows."""

from collections import defaultdict

from gpuproof.audit.data import Finding
from gpuproof.audit.mail import Mailer, NotSent
from gpuproof.audit.review import Review
from gpuproof.audit.warnings import WarningLog

ADMINISTRATORS, REPORT = "(administrators)", "report"


def send_notices(review: Review, mailer: Mailer, log: WarningLog) -> None:
    since = review.end - mailer.settings.repeat_after
    told = {(entry.user, entry.kind) for entry in log.entries() if entry.seconds > since}
    news: dict[str, dict[tuple[str, str], list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for section in (section for section in review.sections if not section.is_listing):
        for finding in (finding for finding in section.findings if (finding.user, section.name) not in told):
            news[finding.user][section.name, section.title].append(finding)
    common = {"cluster": review.cluster, "days": f"{(review.end - review.start) / 86400:g}"}

    for user, findings in news.items():
        sections = [{"title": title, "findings": found} for (_, title), found in findings.items()]
        try:
            to = [mailer.address_of(user)]
            mailer.send("user.txt", to, user=user, sections=sections, **common)
        except NotSent as reason:
            review.failures.append(str(reason))
            continue
        for name, _ in findings:
            log.record(review.end, user, name, to=to)
        review.actions.append(f"Mailed {user} about {', '.join(name for name, _ in findings)}.")

    if (to := mailer.settings.administrators) and review.sections and (ADMINISTRATORS, REPORT) not in told:
        try:
            mailer.send("administrators.txt", to, sections=review.sections, missing=review.missing, **common)
        except NotSent as reason:
            review.failures.append(str(reason))
        else:
            log.record(review.end, ADMINISTRATORS, REPORT, to=to)
            review.actions.append("Mailed the report to the administrators.")
