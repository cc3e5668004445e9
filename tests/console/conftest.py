"""Real Chromium, for the console and a replay's file."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services import require
from tests.support.operated import secret

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask for nothing from elsewhere and raise no error."""
    contexts, faults = [], []

    def open_page(url, token=None, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        own = re.match(r"file:.*|http://[^/]+/", url)[0]
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        if token:
            page.add_init_script(f"sessionStorage.setItem('rackwatch.token', '{secret(token)}')")
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
