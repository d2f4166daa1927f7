"""Tries a notebook's published URL without a login, and with a token."""

import base64
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web, read_token
from gpuproof.kube.client import Client
from gpuproof.notebooks.platform import NotebookPlatform
from gpuproof.pods.members import Finding, Outlook

TO_THE_LOGIN = (302, 303, 307, 401)
REFUSALS = (*TO_THE_LOGIN, 403)
PRIVATE_PATH = "/api/kernels"  # some proxies let anyone read /api itself
NEEDS_A_TOKEN = (
    "the gateway asks for a login before it routes, so only a token proves the URLs; "
    "set notebooks.student_token_file to a file with a user's token, or set notebooks.cluster_token"
)
WANTS_A_BROWSER = "the login proxy in each notebook wants a browser, and takes no token; remove {key}"


class TokenNotTaken(NotVerified):
    """A refusal that says nothing of what a student would meet."""


@dataclass(frozen=True)
class Token:
    """A bearer token to try the URLs with."""

    key: str  # the site key that it comes from
    authorization: str

    @property
    def is_service_account(self) -> bool:
        try:
            claims = self.authorization.split(".")[1]
            return str(json.loads(base64.urlsafe_b64decode(claims + "=="))["sub"]).startswith("system:serviceaccount:")
        except (IndexError, ValueError, KeyError, TypeError):
            return False


def find_token(client: Client, platform: NotebookPlatform) -> Token | None:
    site = platform.site
    if hub := site.notebooks.used_hub:
        return Token("notebooks.hub.token_file", f"token {read_token(hub.token_file)}")
    if file := site.notebooks.student_token_file:
        return Token("notebooks.student_token_file", f"Bearer {read_token(file)}")
    if not site.notebooks.cluster_token:
        return None
    if platform.refuses_in_the_pod:  # and anyone who may edit a notebook's Route chooses its host
        raise NotVerified(WANTS_A_BROWSER.format(key="notebooks.cluster_token"))
    if not (token := own_token(client)):
        raise NotVerified("notebooks.cluster_token is set, but the kubeconfig has no token; use student_token_file")
    return token


def own_token(client: Client) -> Token | None:
    scheme, _, token = client.connection.authorization().get("Authorization", "").partition(" ")
    return Token("notebooks.cluster_token", f"Bearer {token}") if scheme.lower() == "bearer" else None


def try_url(web: Web, url: str, token: Token | None, platform: NotebookPlatform) -> Finding | None:
    anonymous = web.get(url + PRIVATE_PATH)
    if _is_from_the_notebook(anonymous):
        return Finding(
            "auth-open", "let an anonymous request in", f"{url}{PRIVATE_PATH} answered without a login", Outlook.FINAL
        )
    if anonymous.status not in (200, *REFUSALS):  # a 200 that lists no kernels is a login page
        return Finding("route-broken", "do not answer at their published URL", f"{url}: {anonymous}")
    if not token:
        return None
    reply = web.get(url + PRIVATE_PATH, authorization=token.authorization)
    if _is_from_the_notebook(reply):
        return None
    # Where strangers get no page, one that a token gets is a dashboard's, which takes every path without a route.
    # A hub's proxy sends such paths to the hub, which redirects them to a page of its own.
    if reply.status not in (*REFUSALS, anonymous.status) or "/hub/user/" in reply.location:
        return Finding("route-broken", "do not answer a student at their published URL", f"{url}: {reply}")
    return judge_refusal(url, reply, token, platform)


def judge_refusal(url: str, reply: Reply, token: Token, platform: NotebookPlatform) -> Finding:
    """Only the refusal of a student's token is the cluster's fault."""
    use_a_users = "set notebooks.student_token_file to a file with a user's token, as from `oc whoami -t`"
    if platform.refuses_in_the_pod:
        raise TokenNotTaken(WANTS_A_BROWSER.format(key=token.key))
    if token.key == "notebooks.hub.token_file":
        raise TokenNotTaken(f"the hub's token got HTTP {reply.status} at a server that a student's login might open")
    if token.is_service_account and reply.status != 403:
        raise TokenNotTaken(
            f"the gateway does not take this service account's token (OpenShift AI takes none up to 3.3); {use_a_users}"
        )
    if token.key == "notebooks.cluster_token":
        raise TokenNotTaken(f"the token of notebooks.cluster_token got HTTP {reply.status}; {use_a_users}")
    return Finding("student-refused", "refuse the student's token", f"{url}: {reply}")


def _is_from_the_notebook(reply: Reply) -> bool:
    """Jupyter lists its kernels. In other images nginx redirects to a list that it keeps for the culler."""
    if reply.status == 302:
        return urlsplit(reply.location).path.endswith(f"{PRIVATE_PATH}/")
    try:
        return reply.status == 200 and isinstance(json.loads(reply.body), list)
    except ValueError:
        return False


def refuses_anything(web: Web, url: str) -> bool:
    """Whether a gateway asks for a login before it routes, so that without one no notebook can be told from none."""
    return web.get(f"{url}-absent{PRIVATE_PATH}").status in (200, *REFUSALS)
