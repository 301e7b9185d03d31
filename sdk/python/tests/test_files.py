"""Files arrive whole, and a program needs no access to the node's folder."""

import io
import os

import keryx
import pytest


def test_a_file_is_sent_saved_and_deleted_with_only_an_agents_token(new_agent, common_home, tmp_path):
    sender, owner = new_agent(), new_agent(allow="anyone")
    [made] = owner.request("POST", f"/v1/agents/{owner.name}/tokens", {})
    url = (common_home / "api.url").read_text()
    data = os.urandom(1_500_000)
    (path := tmp_path / "Zoë & co #1.bin").write_bytes(data)
    copy = tmp_path / "copy"

    with keryx.BlockingAgent(owner.name, url=url, token=made["token"]) as bob, path.open("rb") as opened:
        for file, options, name, expected in [
            (path, {}, path.name, data),
            (str(path), {"name": "../up", "content_type": "image/png"}, "../up", data),
            (opened, {}, path.name, data),
            (io.BytesIO(b"abc"), {}, "", b"abc"),
            (b"", {"name": "empty"}, "empty", b""),
        ]:
            sent = sender.send_file(bob.did, file, wait="delivered", **options)
            message = next(bob.inbox())
            assert (sent.state, message.id, message.file_name) == ("delivered", sent.id, name)
            assert message.content_type == options.get("content_type", "application/octet-stream")
            assert (bob.save_file(message, copy).read_bytes(), message.size) == (expected, len(expected))
            bob.acknowledge(message, delete_file=True)
            assert not message.file.exists()
        with pytest.raises(keryx.NotFound, match="has been moved or deleted"):
            bob.save_file(message, copy)
    assert sorted(tmp_path.iterdir()) == sorted([path, copy])


def test_a_failure_names_its_cause_and_leaves_no_part_of_a_file(new_agent, tmp_path):
    agent, other = new_agent(allow="anyone"), new_agent()

    class Breaks(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("bad sector")
            return super().read(size)

    for file, cause in [
        (tmp_path / "absent", "No such file"),
        (tmp_path, "directory"),
        (io.StringIO("text"), "binary mode"),
        (Breaks(bytes(1_000_000)), "bad sector"),
        (5, "not int"),
    ]:
        with pytest.raises(keryx.InvalidInput, match=cause):
            agent.send_file(agent.did, file)
    assert agent.request("GET", f"/v1/agents/{agent.name}/outbox") == []
    with pytest.raises(keryx.Refused):
        agent.send_file(other.did, b"x", wait="delivered")

    first, again = (agent.send_file(agent.did, b"x", key="k", wait="delivered") for _ in range(2))
    agent.send(agent.did, "words", wait="delivered")
    message = next(agent.inbox())
    assert first.id == again.id == message.id
    (tmp_path / "folder").mkdir()
    for target in tmp_path / "absent/file", tmp_path / "folder":
        with pytest.raises(keryx.InvalidInput, match="cannot be written"):
            agent.save_file(message, target)
    with pytest.raises(keryx.NotFound):
        other.save_file(message, tmp_path / "stolen")
    with pytest.raises(keryx.InvalidInput, match="only JSON"):
        agent.request("GET", f"/v1/agents/{agent.name}/inbox/{message.id}/file")
    message.file.unlink()
    with pytest.raises(keryx.NotFound, match="moved or deleted"):
        agent.save_file(message, tmp_path / "gone")
    agent.acknowledge(message, delete_file=True)
    with pytest.raises(keryx.InvalidInput, match="not a file"):
        agent.save_file(next(agent.inbox()), tmp_path / "words")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
