import keryx

bob = keryx.BlockingAgent("bob", allow="anyone")


@bob.skill
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


with bob, keryx.BlockingAgent("alice") as alice:
    print(alice.call(bob.did, "add", {"a": 2, "b": 3}))
