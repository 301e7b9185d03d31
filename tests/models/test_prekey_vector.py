"""Derives prekeys from the words of docs/protocol.md, with other libraries than the node's."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

ROOT = Path(__file__).parents[2]


def expand(secret, label):
    return HKDF(SHA256(), 32, None, label).derive(secret)


def seed_of(secret):
    ikm = expand(secret, b"keryx/prekey key")
    return hashlib.shake_256(ikm + b"HPKE-v1KEM\x64\x7a\x00\x0dDeriveKeyPair\x00\x20").digest(32)


def prekey_of(secret):
    expanded = hashlib.shake_256(seed_of(secret)).digest(96)
    keys = (
        MLKEM768PrivateKey.from_seed_bytes(expanded[:64]),
        X25519PrivateKey.from_private_bytes(expanded[64:]),
    )
    return b"".join(key.public_key().public_bytes_raw() for key in keys)


def test_the_vector_in_the_manual_is_right():
    page = (ROOT / "docs/protocol.md").read_text()
    first, second, seed, digest = map(bytes.fromhex, re.findall(r"\| `([0-9a-f]{64})` \|", page))
    assert expand(first, b"keryx/prekey next") == second
    assert (seed_of(second), hashlib.sha256(prekey_of(second)).digest()) == (seed, digest)


@pytest.mark.parametrize("folder", sorted(ROOT.glob("fixtures/*/links")), ids=lambda path: path.parent.name)
def test_a_node_sent_the_prekey_that_its_key_file_gives(folder):
    _, key_file = json.loads((folder / "capture.json").read_text())["nodes"]["bob"]
    # In CBOR: the key 1, a list of one pair, the epoch 0, and 32 bytes.
    secret = bytes.fromhex(key_file).split(bytes.fromhex("018182005820"))[1][:32]
    assert any(prekey_of(secret) in frames.read_bytes() for frames in folder.glob("*.frames"))
