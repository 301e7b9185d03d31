"""A worker beside a node. It finds the API by KERYX_URL, and the token in a mounted secret."""

import os
from pathlib import Path

import keryx

token = Path(os.environ["TOKEN_FILE"]).read_text().strip()
adder = keryx.BlockingAgent("adder", allow="anyone", token=token)


@adder.skill(idempotent=True)
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


adder.serve_forever()
