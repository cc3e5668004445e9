"""The console and a replay's file, in real Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.records import Event, Gpu, Inventory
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


def read_again(page):
    page.evaluate("dispatchEvent(new Event('commanded'))")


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
    for answer in ("Xid 79", "n1/gpu0 in rack r1", "Waiting for approval to drain"):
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
    expect(page.locator(".answers")).to_contain_text("Drained: n1")
    press(page, "Release n1")
    page.keyboard.type("reseated\n")
    expect(page.locator(".answers")).to_contain_text("Released: n1")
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
    expect(page.locator("#mode")).to_contain_text("1 silence in force")
    expect(page.locator("li", has_text="Silenced until")).to_contain_text("GPU lost on n9/gpu0")
    expect(page.locator("li", has=button(page, "End"))).to_contain_text(MARKUP)
    press(page, "End")
    page.keyboard.press("Enter")
    expect(button(page, "End")).to_have_count(0)
    assert service.get("silences", open=True)["items"] == []
    expect(page.locator("section", has_text="Latest commands")).to_contain_text("silence has ended")
    expect(page.get_by_text("Silenced until")).to_have_count(0)
    expect(page.locator("#mode")).not_to_contain_text("silence")
    page.context.set_offline(True)
    read_again(page)
    expect(page.locator("#alarm")).to_contain_text(re.compile(r"out of date.*last read at \d\d:"))


def test_a_service_that_hangs_is_not_live(service, visit):
    service.send(heat(["n1"], now_ms()))
    page = visit(service.url + "/audit", "oncall")
    expect(page.locator("#pulse")).to_contain_text("Live")
    page.route("**/api/**", lambda route: None)
    with page.expect_request("**/sight"):
        read_again(page)
    page.evaluate("() => { const now = Date.now; Date.now = () => now() + 5000; }")
    expect(page.locator("#alarm")).to_contain_text("The service is slow to answer")
    expect(page.locator("#pulse")).to_contain_text("As of")
    page.unroute_all(behavior="ignoreErrors")


def test_a_wrong_token_erases_nothing_and_a_revoked_one_is_forgotten(service, visit):
    page = visit(service.url + "/audit")
    kept = "sessionStorage.getItem('rackwatch.token')"
    enter_token(page, "wall")
    expect(button(page, "Forget token")).to_be_visible()
    press(page, "Pause drains")
    page.keyboard.type("never given\n")
    enter_token(page, "mistyped")
    asking = page.get_by_role("dialog", name="Enter a token")
    expect(asking).to_contain_text("That token was not accepted")
    assert (asking.count(), page.evaluate(kept)) == (1, secret("wall"))
    page.evaluate("sessionStorage.setItem('rackwatch.token', 'revoked')")
    page.reload()
    expect(asking).to_contain_text("no longer accepted")
    assert (asking.count(), page.evaluate(kept)) == (1, None)


def test_a_retry_is_one_command_and_a_queued_one_is_not_called_done(service, visit):
    incident = service.lose_gpu("n10")
    page = visit(service.url + "/queue", "oncall")
    task = page.locator("li", has_text="Approve or reject the drain · n10")
    expect(task.get_by_role("button")).to_have_text(["Approve", "Reject", "Clear", "Silence"])
    ids = []

    def lose_the_answer(route):
        ids.append(route.request.post_data_json["id"])
        route.fetch()
        if len(ids) == 1:
            route.abort()
        else:
            route.fulfill(status=202, json={"id": ids[0], "outcome": "queued"})

    page.route("**/commands", lose_the_answer)
    page.route("**/audit/*", lambda route: route.fulfill(status=404))
    button(task, "Approve").click()
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_contain_text("It may or may not have been done")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Queued, and not done yet")
    page.unroute("**/audit/*")
    expect(page.locator("#toast")).to_contain_text("approved the drain of n10")
    assert [entry["id"] for entry in service.get("audit", target="n10")["items"]] * 2 == ids
    page.unroute("**/commands")

    task = page.locator("li", has_text="Mend it, then clear it · n10")
    button(task, "Repair").click()
    expect(page.get_by_label("Step").locator("option")).to_have_text(["Reboot", "Power cycle"])
    page.keyboard.type("try it\n")
    expect(page.locator(".problem")).to_contain_text("Not done: nothing is repaired in observe")
    page.keyboard.press("Escape")
    button(task, "Silence").click()
    page.get_by_label("From (UTC)").fill("2099-02-30 08:00")
    page.get_by_role("combobox", name="For").select_option("Until a time…")
    page.get_by_label("Until (UTC)").fill("2099-03-01T12:00+02:00")
    page.get_by_label("Reason").fill("new manifold")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_contain_text("is not a time")
    page.get_by_label("From (UTC)").fill("2099-02-28 08:00")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("until 2099-03-01 10:00:00 UTC")
    [silence] = service.get("silences", open=True)["items"]
    assert silence["start"].startswith("2099-02-28T08:00")
    assert incident["id"] not in service.get("console/silenced")
    button(task, "Clear").click()
    page.get_by_label("Only this device").fill("gpu0")
    page.get_by_label("Reason").fill("reseated")
    page.keyboard.press("Enter")
    expect(task).to_have_count(0)

    page.goto(service.url + "/audit?outcome=refused&who=ONCALL&last=1h")
    expect(page.locator(".rows li")).to_have_text([re.compile("Repair n10 Not done.*try it")])


def test_a_card_is_found_by_its_serial_and_marked_as_returned(service, visit):
    service.send(Inventory(now_ms(), "n13", (Gpu(1, uuid="GPU-13", serial="1652300042"),)))
    service.send(Event(now_ms(), "n13/gpu1", "xid.64", ""))
    eventually(lambda: service.http.get("/api/v1/cards/1652300042").json().get("meets_criteria"))
    page = visit(service.url + "/queue", "oncall")
    press(page, "Mark returned")
    page.keyboard.type("case 17\n")
    expect(page.get_by_text("No card is known to meet")).to_be_visible()
    assert service.get("cards/1652300042")["returned"]["why"] == "case 17"
    page.keyboard.type("/300042\n")
    expect(page).to_have_url(service.url + "/nodes/n13")


def test_the_filters_the_range_and_the_page_are_in_the_address(service, visit):
    nodes = [f"spare{number}" for number in range(51)]
    service.send(*(Event(now_ms(), f"{node}/gpu0", "xid.119", "") for node in nodes))
    wanted = {"kind": "gpu.hardware_error"}
    eventually(lambda: len(service.get("incidents", **wanted)["items"]) == len(nodes))
    service.command("clear", "spare0", why="reset")
    page = visit(service.url + "/", "oncall")
    expect(page.locator("section", has_text="Lately resolved")).to_contain_text("on spare0/gpu0")
    page.get_by_role("link", name="All incidents").click()
    rows = page.locator(".rows li")
    page.get_by_label("Kind").select_option(wanted["kind"])
    with page.expect_response("**/incidents?kind=*"):
        page.reload()
    expect(rows).to_have_count(50)
    press(page, "Older")
    expect(rows).to_have_count(1)
    page.get_by_label("State").select_option("Resolved")
    expect(rows).to_contain_text(["spare0/gpu0"])
    expect(page).to_have_url(re.compile(r"\?kind=gpu.hardware_error&state=resolved$"))

    start, end = page.get_by_label("From, in UTC"), page.get_by_label("To, in UTC")
    start.fill("2020-03-01 10:00")
    end.fill("2020-03-01 12:00")
    end.press("Enter")
    expect(page.locator(".empty")).to_contain_text("Nothing fits")
    press(page, "Earlier")
    expect(start).to_have_value("2020-03-01 08:00")
    assert page.url.endswith("&start=2020-03-01T08%3A00%3A00Z&end=2020-03-01T10%3A00%3A00Z")
    page.get_by_label("Time range").select_option("6h")
    expect(rows).to_have_count(1)
    for name in ("Earlier", "Later"):
        press(page, name)
    assert page.url.endswith("state=resolved&last=6h")
    page.go_back()
    expect(page.locator(".empty")).to_be_visible()
    page.goto(service.url + "/incidents?last=soon")
    expect(page.locator("#alarm")).to_contain_text("“soon” is not a length")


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
    expect(page.locator("h1")).to_have_text("Rackwatch is blind")  # No GPU has reported.
    expect(page.locator("main")).not_to_contain_text("Nothing is wrong")
    expect(page.locator("#pulse")).not_to_contain_text("Live")
    press(page, "Pause drains")
    page.keyboard.type("meant\n")
    expect(page.locator("#mode")).to_contain_text("Paused by someone (unverified): meant")
    assert [entry["why"] for entry in tokenless.get("audit")["items"]] == ["meant"]


def test_the_map_of_16384_gpus_with_no_site_file_is_searched_and_walked(tokenless, visit):
    nodes = [MARKUP, *(f"node{number}.example.org" for number in range(1, 2048))]
    tokenless.send(heat(nodes, now_ms(), gpus=8))
    tokenless.settle()
    page = visit(tokenless.url + "/")
    expect(page.locator(".figures")).to_contain_text("16,384")
    expect(page.locator(".rack")).to_have_count(128)
    assert page.locator("*").count() < 1000
    page.get_by_label("Only with incidents").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    row = page.get_by_role("row", name="node32")
    expect(row).to_have_text("node32.example.org 60 61 62 63 64 65 66 67")
    page.keyboard.press("Escape")
    expect(page.locator(".rack").nth(2)).to_be_focused()
    expect(page.locator(".rack").nth(2)).to_have_text("node32+")
    page.set_viewport_size({"width": 390, "height": 740})
    page.get_by_label("Search").fill("onerror")
    expect(page.get_by_role("option", selected=True, name="Node")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    page.get_by_label("Search").fill("NODE025/gpu2")
    expect(page.locator(".rack")).to_have_accessible_name(re.compile("found node25.example.org$"))
    canvas = page.locator("canvas")
    assert canvas.bounding_box()["width"] == canvas.evaluate("each => parseInt(each.style.width)")
    assert button(page, "Resume drains").bounding_box()["height"] >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".rack").click()
    expect(page.locator("td.sought")).to_have_text(["62"])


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
