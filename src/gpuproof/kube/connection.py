"""A server address with its credentials, as the `kubernetes` package reads them from a kubeconfig."""

import os
import re
import threading
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
import yaml

from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import keep_secret
from gpuproof.core.web import is_loopback
from gpuproof.site import Site

CONNECTIONS = 32


class Connection:
    """The API server's address, the credentials for it, and a pool of connections to it."""

    settings: Any
    pool: urllib3.PoolManager
    impersonation: list[tuple[str, str]]

    def __init__(self, site: Site) -> None:
        self._site = site
        self._lock = threading.Lock()
        self.context = site.context or "in-cluster"
        self._load()
        self.server: str = self.settings.host.rstrip("/")

    def authorization(self) -> dict[str, str]:
        with self._lock:  # the package's refresh hook is not thread-safe
            value = self.settings.get_api_key_with_prefix("BearerToken")
        if not value:
            return {}
        scheme, _, token = value.partition(" ")
        token = keep_secret(token.removeprefix("\ufeff").strip())  # a token file usually ends in a newline
        if not re.fullmatch("[!-~]+", token):
            raise InputError(f"the token of context {self.context} must be one word of ASCII text, and nothing else")
        return {"Authorization": f"{scheme} {token}"}

    def reload(self) -> None:
        """Pick up a replaced credential. A kubeconfig that is unreadable or now names another server is ignored."""
        with self._lock:
            before = self.settings, self.pool, self.impersonation
            try:
                self._load()
            except InputError:
                return
            if self.settings.host.rstrip("/") != self.server:
                self.settings, self.pool, self.impersonation = before

    def _load(self) -> None:
        # Imported here, since it takes most of a second.
        from kubernetes import client, config
        from kubernetes.client.rest import RESTClientObject

        settings, impersonation = client.Configuration(), []
        ambient_proxy, path = settings.proxy, kubeconfig_path(self._site.kubeconfig)
        try:
            if self._site.in_cluster:
                config.load_incluster_config(settings)
            else:
                self.context = self._choose_context(path, config.list_kube_config_contexts)
                config.load_kube_config(path, self.context, settings, persist_config=False)
                impersonation = _impersonation(config.kube_config.KubeConfigMerger(path).config, self.context)
            if settings.proxy == ambient_proxy and is_loopback(settings.host):
                settings.proxy = None
            settings.connection_pool_maxsize = CONNECTIONS
            pool = RESTClientObject(settings).pool_manager
        except yaml.YAMLError:  # its message would quote a line, which may hold a token
            raise InputError(f"{path}: the kubeconfig is not valid YAML") from None
        except (config.ConfigException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            source = "the pod's service account" if self._site.in_cluster else f"the kubeconfig {path}"
            raise InputError(f"cannot use {source}: {error}") from None
        if not settings.verify_ssl:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        self.settings, self.pool, self.impersonation = settings, pool, impersonation

    def _choose_context(self, path: str, list_contexts: Any) -> str:
        try:
            names = [str(context["name"]) for context in list_contexts(path)[0]]
        except Exception:
            if self._site.context:  # listing fails without a current context, but loading a named one works
                return self._site.context
            raise
        if self._site.context in names or (self._site.context is None and len(names) == 1):
            return self._site.context or names[0]
        raise InputError(f"set 'context' to one of those in {path}: {', '.join(names)}")


def _impersonation(kubeconfig: Any, context: str) -> list[tuple[str, str]]:
    """The headers for a user's `as` keys, which kubectl sends and the `kubernetes` package does not."""
    name = kubeconfig["contexts"].get_with_name(context)["context"].safe_get("user")
    entry = name and kubeconfig["users"].get_with_name(name, safe=True)
    user = (entry and entry.safe_get("user")) or {}
    named = {"User": user.get("as"), "Uid": user.get("as-uid"), "Group": user.get("as-groups")}
    named |= {f"Extra-{quote(key, safe='')}": values for key, values in (user.get("as-user-extra") or {}).items()}
    headers = [
        (f"Impersonate-{key}", str(value))
        for key, values in named.items()
        for value in (values if isinstance(values, list) else [values])
        if value
    ]
    if headers and not named["User"]:
        raise ValueError(f"the user {name} has as-groups, as-uid or as-user-extra without 'as'")
    return headers


def kubeconfig_path(named: Path | None) -> str:
    return str(named or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config"))


def current_context(kubeconfig: Path | None) -> str:
    """Only for `init`, which writes it into the site file."""
    from kubernetes import config

    path = kubeconfig_path(kubeconfig)
    try:
        return str(config.list_kube_config_contexts(path)[1]["name"])
    except (config.ConfigException, OSError, yaml.YAMLError, TypeError):
        raise InputError(f"found no current context in {path}; give --kubeconfig and --context") from None
