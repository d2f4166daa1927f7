"""Tries a notebook's published URL without a login, and as a student."""

import json

from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.pods.members import Finding, Outlook
from gpuproof.site import Site

REFUSALS = (302, 303, 307, 401, 403)
PRIVATE_PATH = "/api/kernels"  # some proxies let anyone read /api itself


def try_url(web: Web, url: str, site: Site, platform: NotebookPlatform) -> Finding | None:
    reply = web.get(url + PRIVATE_PATH)
    if _lists_kernels(reply):
        return Finding(
            "auth-open", "let an anonymous request in", f"{url}{PRIVATE_PATH} answered without a login", Outlook.FINAL
        )
    if reply.status not in (200, *REFUSALS):  # a 200 that lists no kernels is a login page
        return Finding("route-broken", "do not answer at their published URL", f"{url}: {reply}")
    if not site.notebooks.student_token_file:
        return None
    reply = web.get(url + PRIVATE_PATH, site.notebooks.student_token_file)
    if _lists_kernels(reply):
        return None
    if reply.status not in (200, *REFUSALS):
        return Finding("route-broken", "do not answer a student at their published URL", f"{url}: {reply}")
    if platform.refuses_in_the_pod:
        raise NotVerified(f"the proxy of {platform.name} may want a browser login, and did not take the token: {reply}")
    return Finding("student-refused", "refuse the student's token", f"{url}: {reply}")


def _lists_kernels(reply: Reply) -> bool:
    try:
        return reply.status == 200 and isinstance(json.loads(reply.body), list)
    except ValueError:
        return False


def refuses_anything(web: Web, url: str) -> bool:
    """Whether a gateway asks for a login before it routes, so that without one no notebook can be told from none."""
    return web.get(f"{url}-absent{PRIVATE_PATH}").status in (200, *REFUSALS)
