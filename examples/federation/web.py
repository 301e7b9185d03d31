"""A certificate authority and a static web server, which stand in for real domains."""

import os
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

ROOT = "Test CA"
DAY = timedelta(days=1)


class Authority:
    """Certifies localhost. Programs that start or import aiohttp afterwards trust only this authority."""

    def __init__(self, folder: Path) -> None:
        root, self.certificate, self.key = (folder / name for name in ("root.pem", "site.pem", "site.key"))
        signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        root.write_bytes(_certify(signer, signer, ROOT, signs_certificates))
        names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
        self.certificate.write_bytes(_certify(signer, key, "localhost", names))
        self.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        os.environ["SSL_CERT_FILE"] = str(root)

    def public_flags(self) -> tuple[str, list[str]]:
        """A domain, and the flags with which a node serves it."""
        port = _reserved_port()
        tls = ["--tls-cert", str(self.certificate), "--tls-key", str(self.key)]
        url = f"https://localhost:{port}"
        return f"localhost:{port}", ["--public", f"127.0.0.1:{port}", "--public-url", url, *tls]


class Site:
    """Serves a folder over TLS until it is closed."""

    def __init__(self, authority: Authority, folder: Path) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(authority.certificate, authority.key)
        self.folder = folder
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=str(folder)))
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.domain = f"localhost:{self.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def _reserved_port() -> int:
    """A closed connection lingers on it for a minute, so the system gives it to no other program meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as free, socket.create_connection(free.getsockname()):
        free.accept()[0].close()
        return int(free.getsockname()[1])


def _certify(
    signer: ec.EllipticCurvePrivateKey,
    key: ec.EllipticCurvePrivateKey,
    name: str,
    purpose: x509.ExtensionType,
) -> bytes:
    now = datetime.now(UTC)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={text}") for text in (ROOT, name))
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - DAY, now + DAY
    )
    for extension, critical in (
        (purpose, True),
        (x509.BasicConstraints(ca=key is signer, path_length=None), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ):
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, SHA256()).public_bytes(Encoding.PEM)
