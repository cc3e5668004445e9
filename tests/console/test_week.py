"""The report's page, in Chromium."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import now_ms, to_iso
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import open_store
from tests.support.serving import Serving
from tests.support.stores import DAY, HOUR, MINUTE, block, incident

START = now_ms() // DAY * DAY - 3 * DAY
RANGE = f"start={to_iso(START)[:19]}Z&end={to_iso(START + 4 * HOUR)[:19]}Z"
JOB = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Two GPUs for four hours. One is lost for the first hour, and neither is heard in the last."""
    directory = tmp_path_factory.mktemp("week")
    times = range(START, START + 3 * HOUR, MINUTE)
    rows = [(f"n1/gpu{index}", at_ms, 50) for at_ms in times for index in (0, 1)]
    with closing(open_store(StoreSettings(), store_directory(directory / "data"))) as store:
        store.roll_up(store.write([block(["temperature_c"], rows)]))
        store.write_decisions([incident("a", START, resolved_ms=START + HOUR, jobs=(JOB,))], [])
    with Serving(directory) as service:
        yield service


def test_the_page_leads_with_what_is_known_and_links_to_what_it_names(service, visit):
    page = visit(f"{service.url}/report?{RANGE}", viewport={"width": 390, "height": 800})
    headline = page.get_by_label("Headline figures")
    expect(headline).to_contain_text("At least 62.5% available")
    for words in ("5 GPU-hours available", "1 GPU-hours lost", "2 GPU-hours unknown"):
        expect(headline).to_contain_text(words)
    expect(page.locator("#throttled")).to_contain_text("Not measured")

    listed = page.locator("#incidents")
    expect(listed.get_by_role("link", name="GPU lost")).to_have_attribute("href", "/incidents/a")
    node = listed.get_by_role("link", name="n1/gpu0")
    expect(node).to_have_attribute("href", re.compile(r"^/nodes/n1\?start=.*&end="))
    job = page.locator("#jobs").get_by_role("link", name=JOB)
    expect(job).to_have_attribute("href", re.compile("^/jobs/%3Cimg"))
    assert page.locator("main img").count() == 0

    page.locator("#lost summary").press("Enter")
    expect(page.get_by_text("Each GPU-hour counts once")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_report_is_read_when_the_range_changes_and_not_with_every_beat(service, visit):
    page = visit(f"{service.url}/report?{RANGE}")
    headline = page.get_by_label("Headline figures")
    expect(headline).to_contain_text("62.5%")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with page.expect_response("**/api/v1/mode"):  # The frame's next beat.
        pass
    page.get_by_label("Time range").select_option("24h")
    expect(headline).to_contain_text("Availability was not measured")
    assert sum("/api/v1/report" in url for url in asked) == 1
