"""GET requests to the site's monitoring: at a URL, or at a Service through the API server."""

import json
import re
import time
from typing import Any
from urllib.parse import urlencode

from gpuproof.core.outcome import NotVerified
from gpuproof.core.web import Reply, Web
from gpuproof.kube.client import Client
from gpuproof.kube.errors import ApiError, Unreachable
from gpuproof.kube.traffic import Traffic
from gpuproof.site.monitoring import Endpoint

ATTEMPTS = 3
# As Prometheus, Thanos, Mimir and VictoriaMetrics word their limits, and as our own wait ends.
OVER_A_LIMIT = re.compile(r"timed? ?out|deadline exceeded|too many samples|exceeded.*(limit|maximum)|-search\.max")
OPENSHIFT_ROLES = {
    "Prometheus": "the ClusterRole cluster-monitoring-view",
    "Alertmanager": "the Role monitoring-alertmanager-view in openshift-monitoring",
}


class Refused(NotVerified):
    """The server is there, and answers that it does not serve this request, or not to us."""


class TooLarge(NotVerified):
    """The request needs more time or memory than the server, or a proxy before it, allows."""


class Source:
    """One server of the monitoring stack."""

    def __init__(self, title: str, endpoint: Endpoint, client: Client) -> None:
        self._endpoint, self._web = endpoint, Web(endpoint.ca_file, client.timeout)
        self._client = client.variant(patience=0)
        self._client.traffic = Traffic(0)  # a failing Prometheus is no sign of a strained API server
        self._role = OPENSHIFT_ROLES.get(title) if endpoint.cluster_token else None
        self.title = f"{title} at {endpoint.url or endpoint.service}"

    def text(self, path: str = "", can_shrink: bool = False, /, **parameters: str) -> str:
        """For a caller that can ask for less, a request that is too large is not repeated."""
        target = f"{path}?{urlencode(parameters)}" if parameters else path
        for attempt in range(ATTEMPTS):
            time.sleep(attempt)
            reply = self._through_the_api_server(target) if self._endpoint.service else self._directly(target)
            if can_shrink and _is_too_large(reply):
                raise TooLarge(f"{self.title} gave up on a query: {reply}")
            if reply.status not in (0, 429) and reply.status < 500:
                break
        if reply.status in (401, 403):
            advice = f"; on OpenShift, bind {self._role} to this user" if self._role and reply.status == 403 else ""
            raise Refused(f"{self.title} does not let us in: {reply}{advice}")
        if reply.status != 200:
            kind = Refused if reply.status in (400, 404, 405, 501) else NotVerified
            raise kind(f"{self.title} gave no usable answer: {reply}")
        return reply.body

    def json(self, path: str, can_shrink: bool = False, /, **parameters: str) -> Any:
        body = self.text(path, can_shrink, **parameters)
        try:
            return json.loads(body)
        except ValueError:
            raise NotVerified(f"{self.title} answered with a page, as a login would: {Reply(200, body)}") from None

    def _directly(self, target: str) -> Reply:
        url = str(self._endpoint.url)
        url = url.rstrip("/") + target if target else url
        if not self._endpoint.cluster_token:
            return self._web.get(url, self._endpoint.token_file)
        scheme, _, token = self._client.connection.authorization().get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":  # a pod's service account has it in lower case
            raise NotVerified(f"{self.title} needs a token, and the kubeconfig has none; set its token_file")
        return self._web.get(url, authorization=f"Bearer {token}")

    def _through_the_api_server(self, target: str) -> Reply:
        namespace, service, *prefix = str(self._endpoint.service).split("/")
        path = "/".join([f"/api/v1/namespaces/{namespace}/services/{service}/proxy", *prefix]) + target
        try:
            return Reply(200, self._client.request("GET", path).data.decode(errors="replace"))
        except ApiError as error:
            return Reply(error.status, str(error))
        except Unreachable as error:
            return Reply(0, str(error))


def _is_too_large(reply: Reply) -> bool:
    return reply.status == 504 or (reply.status not in (200, 401, 403, 429) and bool(OVER_A_LIMIT.search(reply.body)))
