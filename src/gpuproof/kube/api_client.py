"""Our connection as the `kubernetes` package's own client, for a site's own checks."""

import copy
from typing import Any

from gpuproof.kube.client import Client


def api_client_of(client: Client) -> Any:
    """It has the same server, credential and impersonation. Of several `as-groups`, it can send only the last."""
    from kubernetes.client import ApiClient

    def refresh(settings: Any) -> None:
        header = client.connection.authorization().get("Authorization")
        settings.api_key = {"BearerToken": header} if header else {}

    settings = copy.copy(client.connection.settings)
    settings.api_key_prefix, settings.refresh_api_key_hook = {}, refresh
    refresh(settings)
    api = ApiClient(settings)
    for name, value in client.headers():
        if name != "Authorization":
            api.set_default_header(name, value)
    return api
