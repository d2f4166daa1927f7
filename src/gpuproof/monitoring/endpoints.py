"""GET requests to the site's monitoring: at a URL, or at a Service through the API server."""

import json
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


class Refused(NotVerified):
    """The server is there, and answers that it does not serve this request, or not to us."""


class Source:
    """One server of the monitoring stack."""

    def __init__(self, title: str, endpoint: Endpoint, client: Client) -> None:
        self._endpoint, self._web = endpoint, Web(endpoint.ca_file, client.timeout)
        self._client = client.variant(patience=0)
        self._client.traffic = Traffic(0)  # a failing Prometheus is no sign of a strained API server
        self.title = f"{title} at {endpoint.url or endpoint.service}"

    def text(self, path: str = "", **parameters: str) -> str:
        target = f"{path}?{urlencode(parameters)}" if parameters else path
        for attempt in range(ATTEMPTS):
            time.sleep(attempt)
            reply = self._through_the_api_server(target) if self._endpoint.service else self._directly(target)
            if reply.status not in (0, 429) and reply.status < 500:
                break
        if reply.status in (401, 403):
            raise Refused(f"{self.title} does not let us in: {reply}")
        if reply.status != 200:
            kind = Refused if reply.status in (400, 404, 405, 501) else NotVerified
            raise kind(f"{self.title} gave no usable answer: {reply}")
        return reply.body

    def json(self, path: str, **parameters: str) -> Any:
        body = self.text(path, **parameters)
        try:
            return json.loads(body)
        except ValueError:
            raise NotVerified(f"{self.title} answered with a page, as a login would: {Reply(200, body)}") from None

    def _directly(self, target: str) -> Reply:
        url = str(self._endpoint.url)
        url = url.rstrip("/") + target if target else url
        if not self._endpoint.cluster_token:
            return self._web.get(url, self._endpoint.token_file)
        if not (authorization := self._client.connection.authorization().get("Authorization", "")).startswith(
            "Bearer "
        ):
            raise NotVerified(f"{self.title} needs a token, and the kubeconfig has none; set its token_file")
        return self._web.get(url, authorization=authorization)

    def _through_the_api_server(self, target: str) -> Reply:
        namespace, service, *prefix = str(self._endpoint.service).split("/")
        path = "/".join([f"/api/v1/namespaces/{namespace}/services/{service}/proxy", *prefix]) + target
        try:
            return Reply(200, self._client.request("GET", path).data.decode(errors="replace"))
        except ApiError as error:
            return Reply(error.status, str(error))
        except Unreachable as error:
            return Reply(0, str(error))
