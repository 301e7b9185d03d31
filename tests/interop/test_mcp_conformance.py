"""MCP's official conformance suite, against a server on the official SDK: directly, and through two nodes."""

import json
import os
import re
import subprocess

import packages
import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("KERYX_SLOW"), reason="slow; `make test-all` runs it")


def passed(url, revision, folder):
    """The suite's required scenarios, and whether each has passed."""
    command, requirements = packages.mcp_conformance()
    arguments = ["server", "--url", url, "--requirements", revision, "--output-dir", folder]
    subprocess.run([*command, *arguments], stdout=subprocess.DEVNULL, check=False)
    listed = (
        (requirements / f"{revision}.yaml").read_text().partition("\nserver:")[2].partition("\nclient:")[0]
    )

    def failures(scenario):
        [file] = folder.glob(f"server-{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json")
        checks = json.loads(file.read_text())
        assert checks
        return [
            f"{check['id']}: {check.get('errorMessage')}" for check in checks if check["status"] == "FAILURE"
        ]

    return {scenario: failures(scenario) for scenario in re.findall("- (\\S+)", listed)}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("revision", "count"), [("2025-11-25", 30), ("2026-07-28", 37)])
def test_every_required_scenario_passes_through_two_nodes_as_it_does_directly(
    alice, bob, server, tmp_path, revision, count
):
    direct = server("mcp_showcase.py", "both").url
    bridged = alice.one("connect", bob.add("show", "--mcp", direct), "--mcp")["url"]
    for name, url in [("direct", direct), ("bridged", bridged)]:
        outcomes = passed(url, revision, tmp_path / name)
        assert len(outcomes) == count
        assert {scenario: failures for scenario, failures in outcomes.items() if failures} == {}, name
