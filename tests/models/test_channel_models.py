"""Checks the models with Verifpal, and that each binding in them is needed. See docs/verification.md."""

import os
import subprocess
from pathlib import Path

import packages
import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="builds Verifpal; set KERYX_SLOW=1")

HONEST_ONLY = {"\tAlice[to = mallory, prekey = mallory_prekey]\n": ""}
NO_HEADER = {"HASH(to, prekey, encapsulation)": "nil", "HASH(bob, bob_prekey, encapsulation)": "nil"}
NO_NONCE = {", link_nonce)": ")"}
NO_LETTER = {"HASH(letter)": "nil", "HASH(bob_letter)": "nil"}
NO_HOST = {"acceptor, link_nonce)": "link_nonce)", "host, link_nonce)": "link_nonce)"}
ONE_KEY = {"HKDF(reverse": "HKDF(forward"}
STOLEN_PREKEY = {"PUBKEY(bob_prekey_secret)": "PUBKEY(bob_prekey_secret)\n\tleaks bob_prekey_secret"}

# A verdict has a letter for each query of the model, and 1 after each that has an attack.
CASES = {
    "live": ("live", 1, {}, "c0c0a0a0"),
    "live, replayed": ("live", 2, HONEST_ONLY, "c0c0a0a0"),
    "live without the header": ("live", 1, NO_HEADER, "c0c1a1a0"),
    "live without the nonce": ("live", 2, HONEST_ONLY | NO_NONCE, "c0c0a1a0"),
    "live with one key": ("live", 1, ONE_KEY, "c0c0a0a1"),
    "live with a stolen prekey": ("live", 1, HONEST_ONLY | STOLEN_PREKEY, "c1c1a1a1"),
    "envelope": ("envelope", 1, {}, "c0a0e0"),
    "envelope, replayed": ("envelope", 2, {}, "c0a1e1"),
    "envelope without the header": ("envelope", 1, NO_HEADER, "c0a1e1"),
    "envelope with a stolen prekey": ("envelope", 1, HONEST_ONLY | STOLEN_PREKEY, "c1a1e0"),
    "that without the letter's hash": ("envelope", 1, HONEST_ONLY | STOLEN_PREKEY | NO_LETTER, "c1a1e1"),
    "login": ("login", 2, {}, "a0"),
    "login without the nonce": ("login", 2, NO_NONCE, "a1"),
    "login without the host": ("login", 2, NO_HOST, "a1"),
}


@pytest.mark.parametrize(("model", "sessions", "changes", "verdict"), CASES.values(), ids=CASES)
def test_the_verdict(model, sessions, changes, verdict, tmp_path):
    text = Path(__file__).with_name(f"{model}.vp").read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    changed = tmp_path / f"{model}.vp"
    changed.write_text(text)
    command = [packages.verifpal(), "verify", changed, "--sessions", str(sessions), "--result-code"]
    report = subprocess.check_output(command, text=True)
    assert report.split()[-1] == verdict, report
    assert "search truncated" not in report
