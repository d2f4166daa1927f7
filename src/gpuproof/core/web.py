"""HTTP requests to what a cluster publishes. A redirect is never followed, so a token goes nowhere else."""

import logging
import ssl
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from gpuproof.core.outcome import NotVerified
from gpuproof.core.redaction import keep_secret

LARGEST_BODY = 64 << 20
MOST_CONNECTIONS = 256  # kept open to one host
SOCKS_REFUSED = "names a SOCKS proxy, which gpuproof cannot use; use an HTTP proxy, or forward a local port"
logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    """A server's answer, or why there was none."""

    status: int  # 0 when nothing answered
    body: str
    location: str = ""  # of a redirect
    retry_after: int = 0  # seconds

    def __str__(self) -> str:
        return f"HTTP {self.status}: {' '.join(self.body.split())[:160]}" if self.status else self.body


@dataclass
class Web:
    """An HTTP client that trusts the system's certificate authorities and those in `ca_file`."""

    ca_file: Path | None
    timeout: float
    keeps_connections: bool = False  # for a caller that asks often, and repeats what a closed connection loses
    _pools: dict[str, urllib3.PoolManager] = field(default_factory=dict, init=False, repr=False)

    def get(self, url: str, token_file: Path | None = None, *, authorization: str = "") -> Reply:
        return self.request("GET", url, token_file, authorization=authorization)

    def request(
        self,
        method: str,
        url: str,
        token_file: Path | None = None,
        *,
        authorization: str = "",
        headers: dict[str, str] | None = None,
        body: object = None,
    ) -> Reply:
        """A body is sent as JSON."""
        authorization = f"Bearer {read_token(token_file)}" if token_file else authorization
        headers = (headers or {}) | ({"Authorization": authorization} if authorization else {})
        address, sent = urlsplit(url), time.monotonic()
        try:
            with (
                self._pool(url) as pool,
                pool.request(
                    method, url, json=body, headers=headers, retries=False, redirect=False, preload_content=False
                ) as answer,
            ):
                text, pause = answer.read(LARGEST_BODY).decode(errors="replace"), answer.headers.get("Retry-After", "")
                seconds = int(pause[:9]) if pause.isdecimal() else 0
                reply = Reply(answer.status, text, answer.headers.get("Location", ""), seconds)
        except urllib3.exceptions.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise NotVerified(f"the certificate of {address.netloc} is not trusted; set its ca_file") from None
            reply = Reply(0, f"no answer: {root_cause(error)}")
        log_request(logger, method, f"{address.hostname}{address.path}", reply.status, sent)
        return reply

    def _pool(self, url: str) -> AbstractContextManager[urllib3.PoolManager]:
        if not self.keeps_connections:
            return self._pool_for(url)
        if (host := urlsplit(url).netloc) not in self._pools:
            self._pools[host] = self._pool_for(url)
        return nullcontext(self._pools[host])

    def _pool_for(self, url: str) -> urllib3.PoolManager:
        """urllib3 does not read the environment's proxy settings."""
        address = urlsplit(url)
        proxy = getproxies().get(address.scheme)
        if not proxy or is_loopback(url) or proxy_bypass(address.netloc):
            return urllib3.PoolManager(ssl_context=self._tls, timeout=self.timeout, maxsize=MOST_CONNECTIONS)
        if is_socks(proxy):
            raise NotVerified(f"cannot ask {address.hostname}: the environment {SOCKS_REFUSED}")
        through = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = urllib3.make_headers(proxy_basic_auth=through.auth and unquote(through.auth))
        return urllib3.ProxyManager(
            through.url, proxy_headers=login, ssl_context=self._tls, timeout=self.timeout, maxsize=MOST_CONNECTIONS
        )

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return _trusting(self.ca_file, self.ca_file and self.ca_file.read_bytes(), ssl.get_default_verify_paths())
        except OSError as error:
            raise NotVerified(f"{self.ca_file} holds no usable certificate: {error}") from None


@cache
def _trusting(ca_file: Path | None, *sources: object) -> ssl.SSLContext:
    """The system's certificates are slow to read, so they are read again only when one of the `sources` differs."""
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def is_socks(proxy: str | None) -> bool:
    return (proxy or "").lower().partition("://")[0] in ("socks", "socks4", "socks4a", "socks5", "socks5h")


def root_cause(error: Exception) -> str:
    """Without urllib3's object addresses."""
    return str(error.__cause__ or error.__context__ or error)


def log_request(log: logging.Logger, method: str, path: str, status: int, sent: float) -> None:
    """The query is left out, since it can hold a token or an exec's command."""
    log.debug("%s %s: %s in %.3fs", method, path.partition("?")[0], status or "no answer", time.monotonic() - sent)


def read_token(path: Path) -> str:
    try:
        (token,) = path.read_text(encoding="utf-8-sig").split()
        token.encode("ascii")
    except (OSError, ValueError):
        raise NotVerified(f"{path} must be readable and hold one token, and nothing else") from None
    return keep_secret(token)
