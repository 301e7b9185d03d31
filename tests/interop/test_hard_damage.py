"""A damaged home folder: the node has everything, or says what is damaged and what to do."""

import json
import os
import random
import shutil
import subprocess

import pytest
from capped import assert_refused
from harness import Failure
from network import PATIENCE

TEXTS = [f"{number} " + "x" * 500 for number in range(40)]


class Wreck:
    """A killed node with half of its inbox in a table file and half in the log, and a backup."""

    def __init__(self, node, folder):
        self.node, self.sound, self.backup = node, folder / "sound", folder / "backup"
        self.deliver(TEXTS[:20])
        node.stop()
        node.start()
        self.deliver(TEXTS[20:30])
        self.deliver(TEXTS[30:])
        node.one("backup", str(self.backup))
        self.identity = node.peer_id, node.did
        node.kill()
        shutil.copytree(node.home, self.sound)

    def deliver(self, texts):
        sent = self.node.fed(
            "\n".join(texts).encode(), "send", self.node.did, "--lines", "--wait", "delivered"
        )
        assert sent["state"] == "delivered"

    def fresh(self, pattern):
        """Undoes all damage, and returns the largest file with such a name."""
        self.node.kill()
        shutil.rmtree(self.node.home)
        shutil.copytree(self.sound, self.node.home)
        return max(self.node.home.glob(pattern), key=lambda path: path.stat().st_size)

    def complaint(self):
        """The error of starting it and reading its inbox and history. With none, it must have lost nothing."""
        node = self.node
        node.did = ""
        try:
            node.start()
        except Failure:
            return json.loads(node.home.with_suffix(".out").read_text())["error"]
        assert (node.peer_id, node.did) == self.identity
        for listing in "inbox", "history":
            done = subprocess.run(
                [*node.command, listing], capture_output=True, timeout=PATIENCE, check=False
            )
            lines = [json.loads(line) for line in done.stdout.splitlines()]
            if done.returncode:
                return lines[-1]["error"]
            assert [line["text"] for line in lines if line.get("direction") != "out"] == TEXTS
        return None

    def assert_complains(self, *words):
        """Twice, since the first start must not cover the damage up."""
        for _ in range(2):
            assert_refused(self.complaint() or {}, "internal", *words)
            self.node.kill()


@pytest.fixture
def wreck(capped, tmp_path):
    return Wreck(capped("node"), tmp_path)


def flip(path, offset):
    damaged = bytearray(path.read_bytes())
    damaged[offset] ^= 0x40
    path.write_bytes(damaged)


def test_damage_to_mail_is_named_and_a_backup_mends_it(wreck):
    for pattern, text in [("db/*.sst", TEXTS[10]), ("db/*.log", TEXTS[25])]:
        path = wreck.fresh(pattern)
        flip(path, path.read_bytes().rindex(text.encode()))
        wreck.assert_complains("damaged", "keryx restore")
    wreck.node.one("restore", str(wreck.backup), "--force")
    assert wreck.complaint() is None


@pytest.mark.parametrize("pattern", ["db/*.sst", "db/*.log", "db/MANIFEST-*"])
def test_no_flipped_bit_loses_mail_silently(wreck, pattern):
    size = wreck.fresh(pattern).stat().st_size
    # The sixth byte of a log is the top of its first record's length.
    offsets = [
        5,
        size - 1,
        *random.Random(0).sample(range(size), min(size, int(os.environ.get("KERYX_FLIPS", "6")))),
    ]
    complaints = 0
    for offset in offsets:
        flip(wreck.fresh(pattern), offset)
        if error := wreck.complaint():
            assert_refused(error, "internal", "damaged", "keryx restore")
            complaints += 1
    assert complaints


def test_a_file_of_the_database_that_is_gone_or_cut_short_is_noticed(wreck):
    for pattern in ("db/CURRENT", "db/MANIFEST-*", "db/*.sst", "db/*.log"):
        wreck.fresh(pattern).unlink()
        wreck.assert_complains("damaged", "keryx restore")
        path = wreck.fresh(pattern)
        os.truncate(path, path.stat().st_size // 2)
        wreck.assert_complains("damaged", "keryx restore")


def test_an_operator_with_no_backup_can_go_on_without_what_a_log_has_lost(wreck):
    path = wreck.fresh("db/*.log")
    flip(path, path.read_bytes().index(TEXTS[30].encode()))
    wreck.assert_complains("delete", "SYNCED")
    (wreck.node.home / "db/SYNCED").unlink()
    wreck.node.start()
    assert wreck.node.texts() == TEXTS[:30]


def test_a_write_that_a_crash_cut_short_is_no_damage(wreck):
    with wreck.fresh("db/*.log").open("ab") as log:
        log.write(b"\x01\x02\x03\x04\x09\x00\x01" + bytes(4096))
    assert wreck.complaint() is None


def test_a_key_file_that_is_cut_short_is_named(wreck):
    for pattern in ("keys/node.key", "keys/z*.key"):
        for size in (0, 20):
            path = wreck.fresh(pattern)
            os.truncate(path, size)
            wreck.assert_complains(path.name, "damaged", "backup")


def test_a_node_that_has_lost_its_database_does_not_start_afresh(wreck):
    shutil.rmtree(wreck.fresh("db"))
    wreck.assert_complains("db", "keryx restore")
