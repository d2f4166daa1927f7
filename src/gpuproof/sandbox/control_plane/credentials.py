"""The certificates and tokens of one sandbox. They live in a folder that only its user can read."""

import base64
import datetime
import ipaddress
import secrets
import ssl
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

CONTEXT = "gpuproof-sandbox"


class Credentials:
    """One authority signs one certificate, which every part uses both to serve and to call the others."""

    def __init__(self, folder: Path) -> None:
        self.ca, self.certificate, self.key = folder / "ca.crt", folder / "peer.crt", folder / "peer.key"
        self.tokens, self.student_token_file = folder / "tokens.csv", folder / "student.token"

    def issue(self) -> None:
        """Make new keys and tokens, and write their files."""
        self.system_token, self.admin_token, self.spare_token = (secrets.token_urlsafe(32) for _ in range(3))
        self.student_token = f"sha256~{secrets.token_urlsafe(32)}"  # as from `oc login`
        authority_key, peer_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._keys = peer_key, authority_key
        self.ca.write_bytes(_certificate(authority_key, authority_key))
        self.certificate.write_bytes(_certificate(peer_key, authority_key))
        self.key.write_bytes(
            peer_key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        self.tokens.write_text(
            f"{self.system_token},sandbox,1,system:masters\n"
            f"{self.admin_token},admin,2,system:masters\n"
            f"{self.spare_token},admin,2,system:masters\n"
            f"{self.student_token},student,3\n"
        )
        self.student_token_file.write_text(self.student_token)

    @property
    def ca_bundle(self) -> str:
        return base64.b64encode(self.ca.read_bytes()).decode()

    def certify(self, address: str, path: Path) -> None:
        """Write a certificate with the same key, for a part that cannot serve on loopback."""
        path.write_bytes(_certificate(*self._keys, address))

    def server_tls(self, *, demand_certificate: bool) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self.certificate, self.key)
        context.verify_mode = ssl.CERT_REQUIRED if demand_certificate else ssl.CERT_NONE
        context.num_tickets = 0  # no client resumes a session, and tickets are a tenth of a handshake's cost
        return context

    def client_tls(self, *, with_certificate: bool = False) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        if with_certificate:
            context.load_cert_chain(self.certificate, self.key)
        return context

    def write_kubeconfig(self, path: Path, port: int, token: str) -> None:
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": self.ca_bundle}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": "admin"}}],
            "current-context": CONTEXT,
        }
        draft = path.with_suffix(".draft")
        draft.touch(mode=0o600)
        draft.write_text(yaml.safe_dump(config))
        draft.replace(path)


def new_credentials(folder: Path) -> Credentials:
    credentials = Credentials(folder)
    credentials.issue()
    return credentials


def _certificate(
    key: ec.EllipticCurvePrivateKey, authority_key: ec.EllipticCurvePrivateKey, address: str = "127.0.0.1"
) -> bytes:
    is_authority = key is authority_key
    authority, peer = (x509.Name.from_rfc4514_string(f"CN=sandbox-{name}") for name in ("authority", "peer"))
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
    builder = (
        x509.CertificateBuilder()
        .subject_name(authority if is_authority else peer)
        .issuer_name(authority)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=90))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
    )
    return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
