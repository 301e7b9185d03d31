"""A worker beside a node. It finds the API by KERYX_URL, and its agent's token in a mounted secret."""

import os
from pathlib import Path

import keryx

token = Path(os.environ["TOKEN_FILE"]).read_text(encoding="utf-8-sig").strip()
adder = keryx.BlockingAgent("adder", token=token)


@adder.skill(idempotent=True)
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


adder.serve_forever()
