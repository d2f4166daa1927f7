"""A server address with its credentials, as the `kubernetes` package reads them from a kubeconfig."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies

import urllib3
import yaml

from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import keep_secret
from gpuproof.core.web import SOCKS_REFUSED, is_loopback, is_socks
from gpuproof.kube.errors import CredentialRefused
from gpuproof.site import Site

CONNECTIONS = 32
POD_TOKEN_SECONDS = 60  # between reads of the token file that the kubelet renews
RENEWAL_SECONDS = 5  # before a plugin's credential expires, and at least this long after the plugin last ran


class Connection:
    """The API server's address, the credentials for it, and a pool of connections to it."""

    settings: Any
    pool: urllib3.PoolManager
    impersonation: list[tuple[str, str]]

    def __init__(self, site: Site) -> None:
        self._site = site
        self._lock = threading.RLock()
        self.context = site.context or "in-cluster"
        self.plugin_error = ""  # from the last time that the kubeconfig's credential plugin ran
        self._renew_at = math.inf
        self._load()
        self._has_credential = not self.plugin_error
        self.server: str = self.settings.host.rstrip("/")

    def authorization(self) -> dict[str, str]:
        with self._lock:
            if time.time() >= self._renew_at:
                self.reload()
            if not self._has_credential:
                raise CredentialRefused(self.plugin_error)
            value = self.settings.get_api_key_with_prefix("BearerToken")
        if not value:
            return {}
        scheme, _, token = value.partition(" ")
        token = keep_secret(token.removeprefix("\ufeff").strip())  # a token file usually ends in a newline
        if not re.fullmatch("[!-~]+", token):
            raise InputError(f"the token of context {self.context} must be one word of ASCII text, and nothing else")
        return {"Authorization": f"{scheme} {token}"}

    def reload(self, refused_at: float = math.inf) -> None:
        """Pick up a replaced credential. A kubeconfig that is unreadable or now names another server is ignored.

        `refused_at` is when a refused request was sent, so that many refused at once cause one reload.
        """
        with self._lock:
            if self._loaded_at > refused_at:
                return
            before = self.settings, self.pool, self.impersonation
            try:
                self._load()
            except InputError:
                self._renew_at = max(self._renew_at, time.time() + RENEWAL_SECONDS)
                return
            if self.plugin_error or self.settings.host.rstrip("/") != self.server:
                self.settings, self.pool, self.impersonation = before
            else:
                self._has_credential = True

    def _load(self) -> None:
        # Imported here, since it takes most of a second.
        from kubernetes import client, config
        from kubernetes.client.rest import RESTClientObject, should_bypass_proxies

        settings, impersonation, expires = client.Configuration(), [], math.inf
        path = kubeconfig_path(self._site.kubeconfig)
        try:
            if self._site.in_cluster:
                config.load_incluster_config(settings, try_refresh_token=False)
                expires = time.time() + POD_TOKEN_SECONDS
            else:
                self.context = self._choose_context(path, config.list_kube_config_contexts)
                if (kubeconfig := config.kube_config.KubeConfigMerger(path).config) is None:
                    raise ValueError("it is missing or empty")
                expires = self._log_in(
                    config.kube_config.KubeConfigLoader(kubeconfig, self.context, config_base_path=None), settings
                )
                impersonation = _impersonation(kubeconfig, self.context)
            is_ambient = settings.proxy in getproxies().values()
            if is_ambient and is_loopback(settings.host):
                settings.proxy = None
            if is_socks(settings.proxy) and not should_bypass_proxies(settings.host, settings.no_proxy or ""):
                source = "the environment" if is_ambient else "the kubeconfig's proxy-url"
                raise InputError(f"{source} {SOCKS_REFUSED}")
            # The package's hook costs as much as the request itself, and runs a plugin in a token's last five minutes.
            settings.refresh_api_key_hook = None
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
        self._loaded_at = time.monotonic()
        self._renew_at = max(expires - RENEWAL_SECONDS, time.time() + RENEWAL_SECONDS)

    def _log_in(self, loader: Any, settings: Any) -> float:
        """Return when the credential expires."""
        with _logged_errors() as errors:
            loader.load_and_set(settings)
        self.plugin_error = ""
        if errors:
            # On a terminal the plugin writes there itself, and the package trips over the missing text.
            words = "see its message above" if "NoneType" in errors[0] else " ".join(errors[0].split())
            self.plugin_error = f"the credential plugin of context {self.context} failed: {words}"
            return 0
        return float(loader.expiry.timestamp()) if hasattr(loader, "expiry") else math.inf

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


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """When a credential plugin fails, the package only tells the root logger, and goes on without a credential."""
    errors, thread = list[str](), threading.get_ident()

    class Collector(logging.Handler):
        """Keeps what this thread logs there."""

        def emit(self, record: logging.LogRecord) -> None:
            if record.name == "root" and record.thread == thread:
                errors.append(record.getMessage())

    logging.root.addHandler(collector := Collector(logging.ERROR))
    try:
        yield errors
    finally:
        logging.root.removeHandler(collector)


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
