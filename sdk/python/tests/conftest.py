"""One node for the tests that need only agents of their own."""

import gc
import os
import warnings

import keryx
import pytest


@pytest.fixture(scope="session")
def common_home(tmp_path_factory):
    with keryx.BlockingAgent(home=(home := tmp_path_factory.mktemp("home")), listen="127.0.0.1:0"):
        yield home


@pytest.fixture
def warnings_fail():
    """Makes every warning an error, once earlier tests' garbage is gone: its unclosed sockets would warn too."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        gc.collect()
        warnings.simplefilter("error")
        yield


@pytest.fixture
def new_agent(common_home):
    agents = []

    def make(**settings):
        agents.append(keryx.BlockingAgent(f"a{os.urandom(6).hex()}", home=common_home, **settings))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()
