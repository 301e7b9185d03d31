"""An ANP agent's identity, made by ANP's own SDK and published on a static site."""

import json
from pathlib import Path
from typing import Any

from anp.authentication import DIDWbaAuthHeader, create_did_wba_document
from web import Site


class Identity:
    def __init__(self, site: Site, secrets: Path, name: str, **options: Any) -> None:
        self.document, keys = create_did_wba_document("localhost", site.port, ["people", name], **options)
        self.did: str = self.document["id"]
        self.path = site.folder.joinpath(*self.did.split(":")[3:], "did.json")
        self.path.parent.mkdir(parents=True)
        self.path.write_text(json.dumps(self.document))
        self.key = secrets / f"{name}.pem"
        self.key.write_bytes(keys["key-1"][0])
        self.auth = DIDWbaAuthHeader(str(self.path), str(self.key))

    def signed(self, url: str, body: bytes) -> dict[str, str]:
        """The headers of one POST."""
        return dict(self.auth.get_auth_header(url, force_new=True, method="POST", body=body))
