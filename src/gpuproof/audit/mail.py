"""Mail over SMTP with TLS, from templates whose first line is the subject."""

import re
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from jinja2 import FileSystemLoader, StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from gpuproof.core.outcome import InputError
from gpuproof.core.redaction import keep_secret
from gpuproof.site.audit import ADDRESS, Mail

TEMPLATES = ("user.txt", "administrators.txt", "ladder.txt")
TIMEOUT_SECONDS = 30


class NotSent(Exception):
    """A mail could not be addressed, or the server did not take it."""


class Mailer:
    """Fills in a template and sends it through the site's SMTP server."""

    def __init__(self, settings: Mail) -> None:
        self.settings = settings
        if settings.templates and not settings.templates.is_dir():
            raise InputError(f"audit.mail.templates: there is no folder {settings.templates}")
        folders = [*filter(None, [settings.templates]), Path(__file__).with_name("templates")]
        self._templates = SandboxedEnvironment(
            loader=FileSystemLoader(folders, encoding="utf-8-sig"),
            undefined=StrictUndefined,
            trim_blocks=True,
            finalize=lambda value: " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", str(value)).split()),  # a name is one line
        )
        self._unreachable: str | None = None
        try:
            for name in TEMPLATES:
                self._templates.get_template(name)
            self._tls = ssl.create_default_context()
            if settings.ca_file:
                self._tls.load_verify_locations(settings.ca_file)
            self._password = (
                keep_secret(settings.password_file.read_text("utf-8-sig").strip()) if settings.password_file else ""
            )
        except (OSError, UnicodeError, TemplateError) as error:
            raise InputError(
                f"audit.mail: {getattr(error, 'filename', None) or 'a file'} is unusable: {error}"
            ) from None

    def address_of(self, user: str) -> str:
        address = self.settings.addresses.get(user) or f"{user}@{self.settings.domain or ''}"
        if not re.fullmatch(ADDRESS, address, re.ASCII):
            raise NotSent(f"there is no address for {user}; set audit.mail.domain or audit.mail.addresses")
        return address

    def send(self, template: str, to: list[str], **values: object) -> None:
        """Return only if the server took it for the first address."""
        try:
            subject, _, body = self._templates.get_template(template).render(values).strip().partition("\n")
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the mail template {template} fails: {error}") from None
        message, sender = EmailMessage(), self.settings.sender
        headers = {"From": sender, "To": ", ".join(to), "Subject": subject.strip(), "Date": formatdate()}
        headers |= {"Message-ID": make_msgid(domain=sender.partition("@")[2]), "Auto-Submitted": "auto-generated"}
        for name, value in headers.items():
            message[name] = value
        message.set_content(body.strip() + "\n")
        server = self._connect()
        try:
            refused = server.send_message(message)
        except OSError as error:  # which smtplib's errors are
            raise NotSent(f"mail to {to[0]} was not sent: {error}") from None
        finally:
            server.close()
        if to[0] in refused:
            raise NotSent(f"mail to {to[0]} was refused: {refused[to[0]]}")

    def _connect(self) -> smtplib.SMTP:
        settings = self.settings
        if self._unreachable:  # one timeout is enough
            raise NotSent(self._unreachable)
        try:
            if settings.security == "tls":
                server: smtplib.SMTP = smtplib.SMTP_SSL(
                    settings.host, settings.port, timeout=TIMEOUT_SECONDS, context=self._tls
                )
            else:
                server = smtplib.SMTP(settings.host, settings.port, timeout=TIMEOUT_SECONDS)
                server.starttls(context=self._tls)
            if settings.username:
                server.login(settings.username, self._password)
        except (OSError, UnicodeError) as error:
            self._unreachable = f"no mail can be sent through {settings.host}:{settings.port}: {error}"
            raise NotSent(self._unreachable) from None
        return server
