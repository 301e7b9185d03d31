"""Opening the console in Chromium.

With KERYX_SCREENSHOTS, tests also save what they see into that folder. With KERYX_CONSOLE_SOURCE, the page's
files come from gateway/console rather than from the binary, so that a change needs no build.

Tests import it before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import os
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keryx
import pytest
from network import PATIENCE, Member
from packages import chromium
from playwright.sync_api import Browser, BrowserContext, Locator, Page, Route, expect, sync_playwright

Console = Callable[..., Page]

SOURCE = Path(__file__).parents[2] / "gateway/console"
VIEWS = ["Conversations", "Contacts", "Call", "Access", "Negotiations", "Peers", "Overview"]
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\u202egnp.exe"
SHOWN = HOSTILE.replace("\u202e", "\\u{202e}")
slow = pytest.mark.skipif("KERYX_SLOW" not in os.environ, reason="it is slow; set KERYX_SLOW to run it")
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium(), args=["--disable-quic", "--no-proxy-server"]
        )
        yield browser
        browser.close()


@pytest.fixture
def console(browser: Browser) -> Iterator[Console]:
    """Opens a node's console. Any script error, dialog or request to elsewhere fails the test."""
    faults: list[object] = []
    contexts: list[BrowserContext] = []

    def open_(node: Member, url: str | None = None, **options: Any) -> Page:
        api = node.api[0]
        contexts.append(browser.new_context(**options))
        if "KERYX_CONSOLE_SOURCE" in os.environ:
            serve_source(contexts[-1], api)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda box: box.accept() if box.type == "beforeunload" else faults.append(box))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(api) or faults.append(request.url))
        page.goto(url or node.one("console")["url"])
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not faults, faults


def serve_source(context: BrowserContext, api: str) -> None:
    with urllib.request.urlopen(f"{api}/console/") as response:
        headers = {"Content-Security-Policy": response.headers["Content-Security-Policy"]}

    def serve(route: Route) -> None:
        name = route.request.url.removeprefix(f"{api}/console/") or "index.html"
        route.fulfill(path=SOURCE / name, headers=headers)

    context.route(f"{api}/console/", serve)
    context.route(f"{api}/console/**.{{js,css,svg}}", serve)


@pytest.fixture
def lone(node: Callable[..., Member], tmp_path: Path) -> Member:
    (tmp_path / "lone").mkdir()
    (tmp_path / "lone/keryx.toml").write_text("[limits]\ndrain_secs = 1\n")
    return node("lone", "--listen", "none")


@pytest.fixture
def till(lone: Member) -> Iterator[keryx.BlockingAgent]:
    """An agent of `lone` that has the skills that a test gives it."""
    with keryx.BlockingAgent("till", home=lone.home, allow="anyone") as agent:
        lone.one("nickname", "add", "till", agent.did)
        yield agent


def request(
    node: Member, method: str, route: str, body: object = None, token: str | None = None
) -> list[Any]:
    """The lines of the local API's answer."""
    api, admin = node.api
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {token or admin}"}
    with urllib.request.urlopen(
        urllib.request.Request(f"{api}/v1/{route}", data, headers, method=method)
    ) as response:
        return [json.loads(line) for line in response]


def screenshot(page: Page, name: str) -> None:
    if folder := os.environ.get("KERYX_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def go(page: Page, view: str) -> Locator:
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(view)
    expect(page.get_by_text("Loading…")).to_have_count(0)
    return page.get_by_role("main")


def confirm(page: Page, label: str) -> None:
    page.get_by_role("dialog").get_by_role("button", name=label).press("Enter")


def posts(page: Page) -> list[str]:
    """The routes that the page posts to from now on."""
    routes: list[str] = []
    page.on("request", lambda request: request.method == "POST" and routes.append(request.url))
    return routes


def hand(page: Page, button: Locator) -> Callable[..., None]:
    """Gives a function that clicks where the button is now, whatever is there by then.

    The page's clock stands still from here on, so the clicks are as quick on a slow machine.
    """
    button.hover()
    expect(button).to_be_enabled()
    page.evaluate("""() => {
        const now = performance.now();
        performance.now = () => now;
        window.setTimeout = () => 0;
    }""")

    def click(count: int = 1) -> None:
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)

    return click
