"""The few requests of JupyterHub's REST API that a run needs."""

import json
import time
from contextlib import suppress
from functools import cached_property
from typing import Any

from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web, read_token
from gpuproof.kube.kinds import Object
from gpuproof.site import Site

SCOPES = ("admin:users", "servers", "access:servers")
FIRST_TO_CANCEL = (5, 1)
PAGED = {"Accept": "application/jupyterhub-pagination+json"}
AWAY = (0, 502, 503, 504)  # no answer, or only a proxy's
FIRST_CONTACT_SECONDS = 3
HELM_VALUES = f"""\
hub:
  services:
    gpuproof: {{}}
  loadRoles:
    gpuproof:
      services: [gpuproof]
      scopes: {json.dumps(SCOPES)}"""


class HubError(NotVerified):
    """The hub did not do what was asked. Its `reply` has the status 0 if nothing answered."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


class HubApi:
    """A client with the site's token. Every request but a spawn is repeated while the hub is away."""

    def __init__(self, site: Site) -> None:
        assert site.notebooks.hub is not None
        self.settings, self._patience = site.notebooks.hub, site.timeouts.api_outage
        if not self.settings.url:
            raise NotVerified("set notebooks.hub.url to the address at which students open the hub")
        self.url = self.settings.url
        self._web = Web(site.notebooks.ca_file, site.timeouts.request, keeps_connections=True)

    @cached_property
    def authorization(self) -> str:
        if not self.settings.token_file.exists():
            raise NotVerified(f"there is no file {self.settings.token_file} with the hub's token; {self._to_get_one}")
        return f"token {read_token(self.settings.token_file)}"

    @cached_property
    def version(self) -> str:
        """Asked without the token, which goes only to an address that has answered as a hub."""
        reply = self._repeat("GET", "/", FIRST_CONTACT_SECONDS, authorization="")
        with suppress(ValueError, KeyError, TypeError):
            return str(json.loads(reply.body)["version"])
        if reply.status in AWAY:
            raise HubError(f"the hub at {self.url} does not answer: {reply}", reply)
        moved = f", which leads to {reply.location}" if reply.location else ""
        raise HubError(f"notebooks.hub.url is no JupyterHub: {self.url}/hub/api/ gives {reply}{moved}", reply)

    @property
    def can_cancel(self) -> bool:
        return tuple(int(part) for part in self.version.split(".")[:2] if part.isdecimal()) >= FIRST_TO_CANCEL

    def require_scopes(self) -> str:
        """Return the name that the token belongs to."""
        try:
            owner = self._json(self._ask("GET", "/user", 200))
        except HubError as error:
            if error.reply.status not in (401, 403):
                raise
            raise NotVerified(f"the hub refuses the token in {self.settings.token_file}; {self._to_get_one}") from None
        if lacking := [scope for scope in SCOPES if scope not in owner.get("scopes", [])]:
            raise NotVerified(f"the hub's token lacks the scopes {', '.join(lacking)}, unfiltered; {self._to_get_one}")
        return str(owner["name"])

    def add_user(self, name: str) -> None:
        self._ask("POST", f"/users/{name}", 201, 409)  # 409: the reply to an earlier try was lost

    def delete_user(self, name: str) -> None:
        """The hub deletes the user's claim too. It refuses while the server is stopping."""
        self._ask("DELETE", f"/users/{name}", 204, 404, 400)

    def users(self, part_of_name: str) -> list[Object]:
        found: list[Object] = []
        while True:
            page = self._page(f"name_filter={part_of_name}&limit=200&offset={len(found)}")
            found += page["items"]
            if not (page["items"] and page["_pagination"]["next"]):
                return found

    def active_servers(self) -> int:
        return int(self._page("state=active&limit=1")["_pagination"]["total"])

    def spawn(self, user: str, options: dict[str, str]) -> Reply:
        """Sent once: a repeat could be a second failure. No status says that the server is ready, or has failed."""
        return self._repeat("POST", f"/users/{user}/server", 0, authorization=self.authorization, body=options)

    def stop(self, user: str) -> Reply:
        """Stop a server, or cancel its spawn. 202 means that it is still stopping, and 400 that it cannot be yet."""
        return self._ask("DELETE", f"/users/{user}/server", 202, 204, 400, 404)

    def server(self, user: str) -> Object | None:
        """None unless it is starting, ready or stopping."""
        reply = self._ask("GET", f"/users/{user}", 200, 404)
        return server_of(self._json(reply)) if reply.status == 200 else None

    def why_it_failed(self, user: str) -> str | None:
        """Of a spawn that has ended. None if it did not fail, as when it was cancelled."""
        lines = self._ask("GET", f"/users/{user}/server/progress", 200, 400, 404).body.splitlines()
        events = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
        messages = (str(event.get("message", "")) for event in events if event.get("failed"))
        return next((message for message in messages if message != "Spawn cancelled"), None)

    @property
    def _to_get_one(self) -> str:
        secret = f"kubectl -n {self.settings.namespace} get secret hub"
        key = r"{.data.hub\.services\.gpuproof\.apiToken}"
        return (
            f"add these Helm values, which restarts the hub:\n{HELM_VALUES}\n"
            f"then: {secret} -o jsonpath='{key}' | base64 -d > {self.settings.token_file}"
        )

    def _page(self, query: str) -> Object:
        return self._json(self._ask("GET", f"/users?{query}", 200, headers=PAGED))

    def _json(self, reply: Reply) -> Object:
        try:
            return dict(json.loads(reply.body))
        except (ValueError, TypeError):
            raise HubError(f"the hub at {self.url} gave an answer that is not its API's: {reply}", reply) from None

    def _ask(self, method: str, path: str, *expected: int, headers: dict[str, str] | None = None) -> Reply:
        assert self.version
        reply = self._repeat(method, path, self._patience, authorization=self.authorization, headers=headers)
        if reply.status not in expected:
            raise HubError(f"the hub at {self.url} did not serve {method} {path.partition('?')[0]}: {reply}", reply)
        return reply

    def _repeat(self, method: str, path: str, patience: float, **options: Any) -> Reply:
        deadline = time.monotonic() + patience
        while True:
            reply = self._web.request(method, f"{self.url}/hub/api{path}", **options)
            if reply.status not in AWAY:
                return reply
            if time.monotonic() >= deadline:
                if patience == self._patience:  # or each of 200 requests would wait out the same outage
                    self._patience = min(patience, FIRST_CONTACT_SECONDS)
                return reply
            time.sleep(0.5)


def server_of(user: Object) -> Object | None:
    server: Object | None = (user.get("servers") or {}).get("")
    return server
