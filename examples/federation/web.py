"""A certificate authority and a static web server, which stand in for real domains."""

import os
import socket
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class Authority:
    """Certifies localhost. Programs that start or import aiohttp afterwards trust only this authority."""

    def __init__(self, folder: Path) -> None:
        root, root_key = folder / "root.pem", folder / "root.key"
        self.certificate, self.key = folder / "localhost.pem", folder / "localhost.key"
        _certify(root, root_key, "/CN=Test CA", "-addext", "keyUsage=critical,keyCertSign")
        _certify(
            self.certificate,
            self.key,
            "/CN=localhost",
            *("-CA", str(root), "-CAkey", str(root_key)),
            *("-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"),
        )
        os.environ["SSL_CERT_FILE"] = str(root)

    def public_flags(self) -> tuple[str, list[str]]:
        """A domain, and the flags with which a node serves it."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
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


def _certify(certificate: Path, key: Path, subject: str, *more: str) -> None:
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*command, "-days", "2", "-subj", subject, *files, *more], check=True, capture_output=True)
