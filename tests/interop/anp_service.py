"""An ANP agent that takes direct messages. ANP's SDKs have no such server, so this one only asks them to verify."""

import copy
import json
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
from anp.authentication.http_signatures import verify_http_message_signature
from anp.proof import generate_rfc9421_origin_proof, verify_rfc9421_origin_proof
from anp.proof.rfc9421_origin import Rfc9421OriginProofGenerationOptions
from anp_identity import Identity
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from web import Authority, Site

Json = dict[str, Any]


@contextmanager
def serve(authority: Authority, handler: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    """Serves over TLS, and gives the URL."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.certificate, authority.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"https://localhost:{server.server_port}/rpc"
        finally:
            server.shutdown()


def resolve(did: str) -> Json:
    host, *path = did.split("#")[0].split(":")[2:]
    return dict(httpx.get(f"https://{host.replace('%3A', ':')}/{'/'.join(path)}/did.json").json())


def accepted(meta: Json) -> Json:
    result = {key: meta[key] for key in ("message_id", "operation_id", "recipient_device_id") if key in meta}
    more = {"accepted": True, "target_did": meta["target"]["did"], "accepted_at": "2026-01-01T00:00:00Z"}
    return {"result": result | more}


class Correspondent:
    """It has each request signed with a nonce that it chooses, and takes each operation once.

    `mishaps` says what becomes of the next messages: a status, a JSON-RPC error, or "hang up" once it is taken.
    """

    def __init__(
        self, stack: ExitStack, authority: Authority, site: Site, folder: Path, name: str, **options: Any
    ) -> None:
        self.tries: list[Json] = []
        self.taken: list[Json] = []
        self.mishaps: list[int | Json | str] = []
        self.is_down = False
        self.answer: Callable[[Json, Json], Json] = self._take_plain
        self._answers: dict[str, Json] = {}
        self._nonces: set[str] = set()
        self.url = stack.enter_context(serve(authority, self._handler(site.folder)))
        # --fetch-from counts only for an endpoint at the port of the DID, so this server has the document too.
        site = copy.copy(site)
        site.port = httpx.URL(self.url).port or 443
        service = {
            "id": "#message",
            "type": "ANPMessageService",
            "serviceEndpoint": options.pop("endpoint", self.url),
        }
        self.identity = Identity(site, folder, name, services=[service], **options)
        self.did = self.identity.did

    def post(self, to: str, request: Json) -> Json:
        """The response of that DID's message service."""
        [url] = [
            one["serviceEndpoint"] for one in resolve(to)["service"] if one["type"] == "ANPMessageService"
        ]
        body = json.dumps({"jsonrpc": "2.0", "id": "1"} | request).encode()
        return dict(httpx.post(url, content=body, headers=self.identity.signed(url, body), timeout=60).json())

    def send(self, to: str, message_id: str, **body: str) -> Json:
        meta = {
            "profile": "anp.direct.base.v1",
            "security_profile": "transport-protected",
            "sender_did": self.did,
            "target": {"kind": "agent", "did": to},
            "operation_id": message_id,
            "message_id": message_id,
            "content_type": "text/plain",
        }
        options = Rfc9421OriginProofGenerationOptions(created=int(time.time()), nonce=secrets.token_hex(8))
        key = load_pem_private_key(self.identity.key.read_bytes(), None)
        proof = generate_rfc9421_origin_proof(
            "direct.send", meta, body, key, f"{self.did}#key-1", options=options
        )
        auth = {"scheme": "anp-rfc9421-origin-proof-v1", "origin_proof": proof}
        return self.post(to, {"method": "direct.send", "params": {"meta": meta, "auth": auth, "body": body}})

    def _take_plain(self, request: Json, sender: Json) -> Json:
        meta, body, auth = (request["params"][part] for part in ("meta", "body", "auth"))
        verify_rfc9421_origin_proof(auth["origin_proof"], request["method"], meta, body, did_document=sender)
        self.taken.append(body)
        return accepted(meta)

    def _respond(self, headers: dict[str, str], body: bytes) -> tuple[int, dict[str, str], Json] | None:
        if self.is_down:
            return 503, {}, {}
        request = json.loads(body)
        meta = request["params"]["meta"]
        sender = resolve(meta["sender_did"])
        holds, cause, signature = verify_http_message_signature(sender, "POST", self.url, headers, body)
        assert holds, cause
        if signature["nonce"] not in self._nonces:
            self._nonces.add(nonce := secrets.token_urlsafe())
            return 401, {"WWW-Authenticate": f'DIDWba error="invalid_nonce", nonce="{nonce}"'}, {}
        self._nonces.remove(signature["nonce"])
        mishap = None
        if request["method"] == "direct.send":
            self.tries.append(request["params"])
            mishap = self.mishaps.pop(0) if self.mishaps else None
        if isinstance(mishap, int):
            return mishap, {}, {}
        if isinstance(mishap, dict):
            return 200, {}, {"id": request["id"], "error": mishap}
        if meta["operation_id"] not in self._answers:
            call = {"method": request["method"], "params": request["params"]}
            self._answers[meta["operation_id"]] = self.answer(call, sender)
        return None if mishap else (200, {}, {"id": request["id"]} | self._answers[meta["operation_id"]])

    def _handler(self, folder: Path) -> type[BaseHTTPRequestHandler]:
        respond = self._respond

        class Handler(SimpleHTTPRequestHandler):
            def __init__(self, *arguments: Any) -> None:
                super().__init__(*arguments, directory=str(folder))

            def do_POST(self) -> None:
                if response := respond(
                    dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))
                ):
                    status, headers, answer = response
                    text = json.dumps({"jsonrpc": "2.0"} | answer).encode()
                    self.send_response(status)
                    for header in (headers | {"Content-Length": str(len(text))}).items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(text)

            def log_message(self, *_: Any) -> None:
                pass

        return Handler
