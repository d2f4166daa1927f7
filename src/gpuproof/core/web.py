"""Plain GET requests to what a cluster publishes. A redirect is never followed, so a token goes nowhere else."""

import http.client
import ssl
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gpuproof.core.outcome import NotVerified
from gpuproof.core.redaction import keep_secret

LARGEST_BODY = 64 << 20


class Reply(NamedTuple):
    status: int  # 0 when nothing answered
    body: str

    def __str__(self) -> str:
        return f"HTTP {self.status}: {' '.join(self.body.split())[:160]}" if self.status else self.body


class _Stay(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None


class Web:
    def __init__(self, ca_file: Path | None, timeout: float) -> None:
        try:
            self._tls = ssl.create_default_context()
            if ca_file:
                self._tls.load_verify_locations(ca_file)
        except OSError as error:
            raise NotVerified(f"{ca_file} holds no usable certificate: {error}") from None
        self._timeout = timeout

    def get(self, url: str, token_file: Path | None = None, *, authorization: str = "") -> Reply:
        authorization = f"Bearer {_read_token(token_file)}" if token_file else authorization
        headers = {"Authorization": authorization} if authorization else {}
        proxies = urllib.request.ProxyHandler({} if is_loopback(url) else None)
        opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=self._tls), _Stay)
        try:
            try:
                reply = opener.open(urllib.request.Request(url, headers=headers), timeout=self._timeout)
            except urllib.error.HTTPError as refusal:
                reply = refusal
            with reply:
                return Reply(reply.status, reply.read(LARGEST_BODY).decode(errors="replace"))
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise NotVerified(
                    f"the certificate of {urlsplit(url).netloc} is not trusted; set its ca_file"
                ) from None
            return Reply(0, f"no answer: {cause}")


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def _read_token(path: Path) -> str:
    try:
        (token,) = path.read_text(encoding="utf-8-sig").split()
        token.encode("ascii")
    except (OSError, ValueError):
        raise NotVerified(f"{path} must be readable and hold one token, and nothing else") from None
    return keep_secret(token)
