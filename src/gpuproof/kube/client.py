"""Requests that survive a busy API server. Bodies are plain JSON, which is several times faster than models."""

import copy
import json
import logging
import random
import re
import threading
import time
from functools import cached_property
from typing import Any, Self
from urllib.parse import urlencode

import urllib3

from gpuproof import __version__
from gpuproof.core.web import log_request, root_cause
from gpuproof.kube.connection import Connection
from gpuproof.kube.errors import ApiError, CredentialRefused, Forbidden, NotFound, NotFromKubernetes, Unreachable
from gpuproof.kube.kinds import ACCESS_REVIEW, POD, SELF_REVIEW, Kind, Object, labels_of
from gpuproof.kube.requests import claims_devices
from gpuproof.kube.shapes import MetadataOnly, Page, Shape, decode, shape_of, without_managed_fields
from gpuproof.kube.traffic import Traffic
from gpuproof.site import Site

FIRST_CONTACT_SECONDS = 6
CREDENTIAL_ATTEMPTS = 3
PAGE = 500
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
LACKS_PERMISSION = re.compile(r'User ".*" cannot \w+ ')
logger = logging.getLogger(__name__)


class Client:
    """Sends requests to the API server at a capped rate, and retries them while it is busy or away."""

    def __init__(self, site: Site) -> None:
        self.connection = Connection(site)
        self.traffic = Traffic(site.limits.requests_per_second)
        self.timeout, self.patience = site.timeouts.request, site.timeouts.api_outage
        self.user = site.impersonate
        self.abandon = threading.Event()

    def variant(
        self, *, user: str | None = None, patience: float | None = None, abandon: threading.Event | None = None
    ) -> Self:
        """The same connection and rate cap, with another identity or another limit on retries."""
        other = copy.copy(self)
        other.user, other.abandon = user or self.user, abandon or self.abandon
        other.patience = self.patience if patience is None else patience
        return other

    def check_connection(self) -> Object:
        """The first contact: it fails fast, and returns what a report says about the cluster."""
        probe = self.variant(patience=3)
        probe.timeout = FIRST_CONTACT_SECONDS
        try:
            version = probe.call("GET", "/version")["gitVersion"]
            probe.call("GET", "/api")  # anyone may read /version
        except (ApiError, KeyError) as error:
            raise Unreachable(
                f"{self.connection.server} does not let us in as a Kubernetes API server: {error}"
            ) from None
        try:
            identity = probe.call("POST", SELF_REVIEW.path(), SELF_REVIEW.new({}))["status"]["userInfo"]["username"]
        except ApiError:
            identity = self.user
        return {
            "server": self.connection.server,
            "context": self.connection.context,
            "kubernetes": version,
            "identity": identity,
        }

    @cached_property
    def api_versions(self) -> set[str]:
        groups = self.call("GET", "/apis")["groups"]
        return {"v1"} | {version["groupVersion"] for group in groups for version in group["versions"]}

    def serves(self, kind: Kind) -> bool:
        return kind.api_version in self.api_versions

    def may(self, verb: str, kind: Kind, namespace: str | None = None, subresource: str = "") -> bool:
        asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": subresource}
        review = ACCESS_REVIEW.new({}, spec={"resourceAttributes": asked | {"namespace": namespace or ""}})
        return bool(self.call("POST", ACCESS_REVIEW.path(), review)["status"]["allowed"])

    def get(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        try:
            return self.call("GET", kind.path(namespace, name))
        except NotFound:
            return None

    def items(self, kind: Kind, namespace: str | None = None, **options: Any) -> list[Object]:
        """Empty where the cluster has no such kind."""
        try:
            return self.snapshot(kind, namespace, **options)[0] if self.serves(kind) else []
        except NotFound:
            return []

    def snapshot(
        self,
        kind: Kind,
        namespace: str | None,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        shape: Shape = None,
    ) -> tuple[list[Object], str]:
        """The objects, and the resource version to watch from."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE}
        accept, shape = (METADATA_ONLY, MetadataOnly) if metadata_only else (None, shape or shape_of(kind))
        path, items = kind.path(namespace), list[Object]()
        while True:
            page = _decoded(self.request("GET", path, query=query, accept=accept), path, Page[shape])
            items += map(without_managed_fields, page.items or [])
            if not page.metadata.get("continue"):
                return items, page.metadata["resourceVersion"]
            query["continue"] = page.metadata["continue"]

    def create(self, kind: Kind, item: Object, *, dry_run: bool = False, has_permit: bool = False) -> Object:
        """Safe to repeat: an object that has the labels we sent was made by a request whose reply was lost."""
        if not (dry_run or has_permit) and claims_devices(item.get("spec", {})):
            raise RuntimeError(f"a {kind.name} that claims devices must be created through the safety gate")
        namespace, name = item["metadata"].get("namespace"), item["metadata"]["name"]
        try:
            return self.call("POST", kind.path(namespace), item, query={"dryRun": "All" if dry_run else ""})
        except ApiError as error:
            # The API server checks the quota before it notices that a repeated request already made the object.
            may_exist = error.reason == "AlreadyExists" or "exceeded quota" in str(error)
            existing = self.get(kind, namespace, name) if may_exist else None
            if existing and labels_of(item) and labels_of(item).items() <= labels_of(existing).items():
                return existing
            raise

    def patch(self, kind: Kind, namespace: str | None, name: str, changes: Object) -> Object:
        return self.call("PATCH", kind.path(namespace, name), changes)

    def delete(self, kind: Kind, item: Object) -> None:
        """Only that very object: the UID guards against another object of the same name."""
        metadata = item["metadata"]
        options = {"propagationPolicy": "Background", "preconditions": {"uid": metadata["uid"]}}
        try:
            self.call("DELETE", kind.path(metadata.get("namespace"), metadata["name"]), options, shape=MetadataOnly)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def log(self, namespace: str, pod: str, container: str, *, previous: bool = False) -> str:
        query = {
            "container": container,
            "tailLines": 100,
            "limitBytes": 1 << 18,
            "previous": "true" if previous else "",
        }
        return self.request("GET", POD.path(namespace, pod) + "/log", query=query).data.decode(errors="replace")

    def call(self, method: str, path: str, body: Object | None = None, shape: Shape = Object, **options: Any) -> Object:
        answer: Object = _decoded(self.request(method, path, body, **options), path, shape)
        return answer

    def headers(self) -> list[tuple[str, str]]:
        """A user from the site file replaces the kubeconfig's `as`."""
        acting = [("Impersonate-User", self.user)] if self.user else self.connection.impersonation
        return [("User-Agent", f"gpuproof/{__version__}"), *self.connection.authorization().items(), *acting]

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        *,
        query: Object | None = None,
        accept: str | None = None,
        stream_seconds: float | None = None,
    ) -> urllib3.BaseHTTPResponse:
        parameters = urlencode({key: value for key, value in (query or {}).items() if value != ""})
        url = f"{self.connection.server}{path}{parameters and '?'}{parameters}"
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        formats = [("Content-Type", media_type), ("Accept", accept or "application/json, */*")]
        deadline, pause, refused_credentials = None, 0.1, 0
        while True:
            self.traffic.wait_turn()
            deadline = deadline or time.monotonic() + self.patience
            least_pause, sent = 0.0, time.monotonic()
            try:
                reply = self.connection.pool.urlopen(
                    method,
                    url,
                    body=None if body is None else json.dumps(body).encode(),
                    headers=urllib3.HTTPHeaderDict([*formats, *self.headers()]),
                    timeout=urllib3.Timeout(connect=self.timeout, read=stream_seconds or self.timeout),
                    retries=False,
                    redirect=False,
                    preload_content=stream_seconds is None,
                )
            except urllib3.exceptions.HTTPError as cause:
                log_request(logger, method, path, 0, sent)
                error: Exception = Unreachable(f"cannot reach {self.connection.server}: {root_cause(cause)}")
                retried_after = "no answer"
                self.traffic.unanswered(sent)
                if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                    raise error from None
            else:
                log_request(logger, method, path, reply.status, sent)
                busy = reply.status == 429 or reply.status >= 500
                if reply.status < 300:
                    self.traffic.answered(refused=False)
                    return reply
                error, retried_after = _api_error(reply), f"HTTP {reply.status}"
                if isinstance(error, NotFromKubernetes):
                    self.traffic.unanswered(sent)
                else:
                    self.traffic.answered(refused=busy)
                least_pause = _retry_after(reply)
                if busy:
                    self.traffic.last_refusal = str(error)
                if reply.status == 401:
                    error = CredentialRefused(
                        f"{self.connection.server} refused the credential of context "
                        f"{self.connection.context}; {self.connection.plugin_error or 'log in again'}"
                    )
                    refused_credentials += 1
                    if refused_credentials >= CREDENTIAL_ATTEMPTS:
                        raise error
                    self.connection.reload(sent)
                    deadline = max(deadline, time.monotonic() + 1)  # a new credential always gets its try
                elif not busy and not (reply.status == 409 and "resourcequotas" in str(error)):
                    raise error
            delay = max(least_pause, pause * random.uniform(0.5, 1.5))
            if time.monotonic() + delay > deadline or self.abandon.wait(delay):
                raise error
            logger.info("Retrying %s %s after %s", method, path.partition("?")[0], retried_after)
            self.traffic.retried_after(retried_after)
            pause = min(pause * 2, 4)


def _decoded(reply: urllib3.BaseHTTPResponse, path: str, shape: Shape) -> Any:
    try:
        return decode(reply.data, shape)
    except ValueError:
        raise NotFromKubernetes(reply.status, "NotJson", f"the answer to {path} is not JSON") from None


def _api_error(reply: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        status = json.loads(reply.data)
        reason, message = status.get("reason", ""), str(status["message"])
    except (ValueError, KeyError, AttributeError):
        reason, message = "", f"HTTP {reply.status} {reply.data[:200].decode(errors='replace').strip()}"
        if reply.status not in (404, 429):  # the API server sends these two as plain text too
            return NotFromKubernetes(reply.status, reason, message)
    lacks_permission = reply.status == 403 and LACKS_PERMISSION.search(message)
    return (Forbidden if lacks_permission else NotFound if reply.status == 404 else ApiError)(
        reply.status, reason, message
    )


def _retry_after(reply: urllib3.BaseHTTPResponse) -> float:
    try:
        return urllib3.Retry().get_retry_after(reply) or 0
    except urllib3.exceptions.InvalidHeader:
        return 0
