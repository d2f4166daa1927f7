"""A real SMTP server on loopback that demands STARTTLS and a login."""

import email
import email.policy
import socket
from contextlib import contextmanager
from types import SimpleNamespace

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from gpuproof.sandbox.control_plane.credentials import new_credentials as Credentials

PASSWORD = "a-password-for-this-test"


class Inbox(list):
    refuses = frozenset()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refuses:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.append(SimpleNamespace(to=envelope.rcpt_tos, headers=message, body=message.get_content()))
        return "250 OK"

    def subjects_for(self, address):
        return [mail.headers["Subject"].strip() for mail in self if mail.to[0] == address]


@contextmanager
def mail_server(folder):
    """Yield the inbox, and the site keys that lead to it."""
    folder.mkdir()
    (folder / "password").write_text(PASSWORD + "\r\n")
    credentials, inbox = Credentials(folder), Inbox()
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    server = Controller(
        inbox,
        hostname="127.0.0.1",
        port=port,
        ready_timeout=60,
        tls_context=credentials.server_tls(demand_certificate=False),
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1].password == PASSWORD.encode(), handled=False),
    )
    server.start()
    login = {"username": "gpuproof", "password_file": str(folder / "password"), "ca_file": str(credentials.ca)}
    people = {"sender": "audit@campus.example", "domain": "campus.example", "administrators": ["root@campus.example"]}
    try:
        yield inbox, {"host": "127.0.0.1", "port": port, **login, **people}
    finally:
        server.stop()
