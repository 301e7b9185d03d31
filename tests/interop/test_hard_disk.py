"""A full disk: a small tmpfs, in a mount namespace of the test's own."""

import errno
import subprocess
from pathlib import Path

import httpx
import pytest
from capped import MIB, assert_refused
from harness import end, until
from network import PATIENCE


class Disk:
    def __init__(self, pid, folder):
        self.enter = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.filler = Path(f"/proc/{pid}/root{folder}/filler")

    def fill(self, leaving=0):
        """As another program on the machine would."""
        with self.filler.open("ab", buffering=0) as filler:
            with pytest.raises(OSError) as full:
                for _ in range(1024):
                    filler.write(bytes(MIB))
            assert full.value.errno == errno.ENOSPC
            filler.truncate(filler.tell() - leaving)

    def free(self):
        self.filler.unlink()


@pytest.fixture
def disk(tmp_path):
    """128 MiB for the node named `small`."""
    folder = tmp_path / "small"
    folder.mkdir()
    mount = 'mount -t tmpfs -o size=128m,mode=700 tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes) as holder:
        try:
            if (said := holder.stdout.readline().decode().strip()) != "mounted":
                pytest.skip(f"this machine permits no mount namespace: {said}")
            yield Disk(holder.pid, folder)
        finally:
            end(holder)


def probe(node, name):
    return httpx.get(node.status()["metrics"].replace("metrics", name), timeout=PATIENCE)


def reason(node, sent):
    return node.one("outbox", sent).get("reason") or ""


def test_a_node_refuses_new_mail_keeps_the_old_and_goes_on_when_there_is_room(disk, capped):
    small = capped("small", "--serve", "mailbox", "--metrics", "127.0.0.1:0", enter=disk.enter)
    alice, bob = capped("alice", join=small), capped("bob", join=small)
    bob.stop()
    alice.send(small.did, "read")
    alice.send(small.did, "before")
    alice.send(bob.did, "before", "stored")

    disk.fill()
    assert_refused(small.fails("send", alice.did, "no room"), "storage_full", "disk")
    assert_refused(small.fails("agent", "add", "another"), "storage_full")
    assert [probe(small, name).status_code for name in ("healthz", "readyz")] == [200, 503]
    for to in (small.did, bob.did):
        sent = alice.send(to, "meanwhile", "queued")
        until(
            "the sender to be told",
            lambda sent=sent: "limits.disk_reserve_bytes" in reason(alice, sent),
            PATIENCE,
            0.1,
        )
    small.one("inbox", "ack", small.lines("inbox")[0]["id"])

    disk.free()
    until("the mail", lambda: small.texts() == ["before", "meanwhile"], PATIENCE, 0.1)
    until("the deposit", lambda: alice.states()[-1] == "stored", PATIENCE, 0.1)
    alice.stop()
    bob.start()
    until("the mail", lambda: bob.texts() == ["before", "meanwhile"], PATIENCE, 0.1)
    assert probe(small, "readyz").status_code == 200


@pytest.mark.parametrize("restart", [False, True], ids=["running", "killed"])
def test_a_database_that_runs_out_of_space_loses_nothing_and_recovers(disk, capped, restart):
    """With no reserve and 2 MiB free, new mail is let through until the database's own writes fail."""
    small = capped("small", enter=disk.enter, disk_reserve_bytes=0)
    away = small.one("agent", "add", "away")["did"]
    small.one("agent", "remove", "away")
    disk.fill(leaving=2 * MIB)
    queued = []
    while "error" not in (sent := small.fed(b"x" * (MIB // 2), "send", away)):
        queued.append(sent["id"])
        assert len(queued) < 256
    assert_refused(sent, "storage_full", "disk")
    # The database's own failure, which none but the operator's log may give a path for.
    assert "No space left" in small.log and str(small.home) not in sent["error"]["message"]
    assert [message["id"] for message in small.lines("outbox")] == queued

    if restart:
        small.kill()
        disk.fill()
        assert_refused(small.fails("run", *small.flags), "storage_full")
    disk.free()
    if restart:
        small.start()
    sent = until("a send to succeed", lambda: small.fed(b"after", "send", away).get("id"), PATIENCE, 0.2)
    small.kill()
    small.start()
    assert [message["id"] for message in small.lines("outbox")] == [*queued, sent]
