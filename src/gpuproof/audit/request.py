"""One call of the audit: what it may do, and in which order."""

from contextlib import nullcontext
from dataclasses import dataclass

from gpuproof.audit.detections import DETECTIONS
from gpuproof.audit.detections.gpus import ACTIVITY
from gpuproof.audit.ladder import LADDER, Ladder
from gpuproof.audit.mail import Mailer
from gpuproof.audit.notices import send_notices
from gpuproof.audit.review import Review, Reviewer, cluster_name
from gpuproof.audit.warnings import WarningLog
from gpuproof.cluster import Cluster
from gpuproof.core.outcome import InputError
from gpuproof.site import Site

MOST_DAYS = 90


@dataclass(frozen=True)
class Request:
    """The audit's options."""

    days: float
    only: list[str]
    email: bool
    enforce: bool

    def __post_init__(self) -> None:
        if not 0.001 <= self.days <= MOST_DAYS:
            raise InputError(f"--days takes a number from 0.001 to {MOST_DAYS}")
        if unknown := [name for name in self.only if name not in (*DETECTIONS, LADDER)]:
            raise InputError(f"there is no detection {unknown[0]!r}; choose from {', '.join([*DETECTIONS, LADDER])}")
        if self.enforce and not self.email:
            raise InputError("--enforce needs --email, since nothing is stopped without warnings and a notice")


def warnings_of(site: Site) -> WarningLog:
    return WarningLog(site.audit.log, cluster_name(site))


def carry_out(request: Request, site: Site) -> Review:
    settings = site.audit
    if request.email and not settings.mail:
        raise InputError("--email needs audit.mail in the site file")
    if request.enforce and not (settings.ladder.enabled and settings.ladder.stop):
        raise InputError("--enforce needs audit.ladder.enabled and audit.ladder.stop in the site file")
    if LADDER in request.only and not settings.ladder.enabled:
        raise InputError(f"--only {LADDER} needs audit.ladder.enabled in the site file")
    mailer, log = Mailer(settings.mail) if request.email and settings.mail else None, warnings_of(site)
    enabled = [name for name in DETECTIONS if getattr(settings, name.replace("-", "_")).enabled]
    client = Cluster.connect(site).client
    client.check_connection()
    reviewer = Reviewer(site, client, request.days * 86400)
    review = reviewer.review([name for name in DETECTIONS if name in (request.only or enabled)])
    with log.held() if mailer else nullcontext():
        if mailer:
            send_notices(review, mailer, log)
        if settings.ladder.enabled and LADDER in (request.only or [LADDER]):
            if reviewer.gpus:
                Ladder(site, client, reviewer.prometheus, reviewer.gpus, log).climb(
                    review, mailer, enforce=request.enforce
                )
            else:
                review.missing.setdefault(ACTIVITY, []).append(LADDER)
    return review
