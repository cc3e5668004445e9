"""The console and a replay's file, in real Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.times import now_ms
from tests.support.operated import operated, secret
from tests.support.serving import Serving, eventually, run_rackwatch

MARKUP = "<img src=x onerror=alert(1)><!--<script>"
HEAT = Schema("test", "gpu", ("temperature_c", "power_w"))


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    with operated(tmp_path_factory.mktemp("console")) as service:
        yield service


def heat(nodes, time_ms, gpus=4):
    """GPU N is at 60 + N °C."""
    devices = [f"{node}/gpu{index}" for node in nodes for index in range(gpus)]
    values = np.tile([[60.0 + index, 500] for index in range(gpus)], (len(nodes), 1))
    return Block.at(time_ms, HEAT, devices, values)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).last.focus()
    page.keyboard.press("Enter")


def enter_token(page, name):
    page.get_by_label("Token", exact=True).fill(secret(name))
    page.keyboard.press("Enter")


def test_a_pages_link_answers_on_a_phones_first_screen_and_the_keyboard_acts(service, visit):
    service.send(*(heat(["n1"], now_ms() - 1000 * ago) for ago in (3, 2, 1)))
    incident = service.lose_gpu("n1", MARKUP)
    phone = {"viewport": {"width": 375, "height": 740}, "color_scheme": "dark"}
    page = visit(f"{service.url}/incidents/{incident['id']}", **phone)
    enter_token(page, "wall")
    expect(page.locator("h1")).to_have_text("GPU lost on n1/gpu0")
    for answer in ("Xid 79", "n1/gpu0 in rack r1", "Waiting to drain n1"):
        expect(page.locator(".answers").get_by_text(answer)).to_be_in_viewport(ratio=1)
    expect(page.locator(".plot").last).to_contain_text(re.compile("60 °C peers 62.*3 other GPUs"))
    expect(page.locator(".plot").last).to_contain_text("limit 88")
    expect(page.locator(".timeline")).to_contain_text(MARKUP)
    expect(page.locator(".runbook code").first).to_contain_text("RmInitAdapter")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    press(page, "Acknowledge")
    expect(page.locator("dialog")).to_contain_text("'wall' lacks the right to operate")
    enter_token(page, "oncall")
    expect(page.locator(".facts")).to_contain_text("Acknowledged by oncall (token)")
    press(page, "Approve drain of n1")
    page.keyboard.press("Enter")
    expect(page.locator(".answers")).to_contain_text("Drained n1")
    press(page, "Release n1")
    page.keyboard.type("reseated\n")
    expect(page.locator(".answers")).to_contain_text("Released n1")
    assert service.scheduled("n1") == ["drain", "release"]


def test_a_silence_is_made_and_ended_and_an_outage_is_shown(service, visit):
    service.lose_gpu("n9")
    page = visit(service.url + "/", "oncall")
    page.get_by_role("link", name="GPU lost on n9/gpu0").click()
    button(page, "Silence").click()
    page.get_by_role("combobox", name="For").select_option("4 hours")
    page.get_by_label("Reason").fill(MARKUP)
    page.keyboard.press("Enter")
    [silence] = eventually(lambda: service.get("silences", open=True)["items"])
    assert (silence["targets"], silence["kind"]) == (["n9/gpu0"], "gpu.lost")
    page.goto(service.url + "/incidents/")  # A storm's link.
    expect(page.locator("li", has=button(page, "End"))).to_contain_text(MARKUP)
    press(page, "End")
    page.keyboard.press("Enter")
    expect(button(page, "End")).to_have_count(0)
    assert service.get("silences", open=True)["items"] == []
    page.context.set_offline(True)
    expect(page.locator("#alarm")).to_contain_text("This page may be out of date")


@pytest.fixture(scope="module")
def tokenless(browser, tmp_path_factory):
    with Serving(tmp_path_factory.mktemp("tokenless")) as service:
        yield service


def test_another_origins_page_cannot_pause_a_tokenless_server_and_the_console_can(
    browser, tokenless, visit
):
    with browser.new_page() as other:
        other.goto(tokenless.url.replace("127.0.0.1", "localhost") + "/healthz")
        post = """url => fetch(url, {method: "POST", mode: "no-cors",
            body: new Blob(['{"verb": "pause", "why": "forged"}'])})"""
        with other.expect_response("**/commands") as answer:
            other.evaluate(post, f"{tokenless.url}/api/v1/commands")
        assert answer.value.status == 403
    page = visit(tokenless.url + "/")
    press(page, "Pause drains")
    page.keyboard.type("meant\n")
    expect(page.locator("#mode")).to_contain_text("Paused by someone (unverified): meant")
    assert [entry["why"] for entry in tokenless.get("audit")["items"]] == ["meant"]


def test_the_map_of_16384_gpus_with_no_site_file_is_searched_and_walked(tokenless, visit):
    nodes = [MARKUP, *(f"node{number}" for number in range(1, 2048))]
    tokenless.send(heat(nodes, now_ms(), gpus=8))
    tokenless.settle()
    page = visit(tokenless.url + "/")
    expect(page.locator(".figures")).to_contain_text("16,384")
    expect(page.locator(".rack")).to_have_count(128)
    assert page.locator("*").count() < 1000
    page.get_by_label("Only with incidents").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("row", name="node32")).to_have_text("node32 60 61 62 63 64 65 66 67")
    page.keyboard.press("Escape")
    expect(page.locator(".rack").nth(2)).to_be_focused()
    page.get_by_role("searchbox").fill("onerror")
    page.locator(".rack").click()
    expect(page.get_by_role("rowheader").first).to_have_text(MARKUP)


def test_the_page_allows_only_its_own_files_and_serves_no_others(service):
    policy = service.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    for path in ("/console/routes.py", "/console/..%2Fplots.py", "/incidents/a/b"):
        assert service.http.get(path).status_code == 404


def test_a_replay_writes_the_same_plots_as_one_file(visit, tmp_path):
    rows = (
        f"{1_780_000_000 + second},{MARKUP},{gpu},{95 if gpu == 1 and second > 60 else 60 + gpu}\n"
        for second in range(180)
        for gpu in range(4)
    )
    (tmp_path / "hot.csv").write_text("timestamp,node,gpu,temperature_c\n" + "".join(rows))
    result = run_rackwatch("replay", tmp_path / "hot.csv", "--html", tmp_path / "out.html")
    assert result.returncode == 0, result.stderr
    page = visit((tmp_path / "out.html").as_uri())
    expect(page.locator("article h2").first).to_have_text(f"GPU overheating on {MARKUP}/gpu1")
    expect(page.locator(".plot")).to_contain_text(re.compile("95 °C peers 62.*limit 88"))
    page.locator(".frame").press("Home")
    expect(page.locator(".readout b")).to_have_text("61 °C")
