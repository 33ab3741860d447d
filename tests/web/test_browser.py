"""The page in real Chromium. With RIPSTOP_SCREENSHOTS=FOLDER it also saves pictures."""

import os
import random
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from benchmarks.policy import write_applications
from ripstop.flows.writer import FlowWriter
from ripstop.lab.cluster import Lab
from ripstop.lab.plan import plan_lab
from ripstop.manifests import load
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP
from tests.support import peers
from tests.support.web import flow, serving

pytestmark = pytest.mark.heavy

SHOP = peers.ROOT / "examples/shop"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
# The point of an edge at which the pointer would meet that edge and no other.
_POINT_ON_EDGE = """edge => {
    const path = edge.querySelector("path");
    for (let step = 10; step < 100; step++) {
        const along = path.getPointAtLength(path.getTotalLength() * step / 100);
        const {x, y} = along.matrixTransform(path.getScreenCTM());
        const around = [-1, 0, 1].map(off => document.elementFromPoint(x, y + off));
        if (around.every(each => edge.contains(each))) return [x, y];
    }
}"""


@pytest.fixture
def browser(netns):
    try:
        from playwright import sync_api
    except ImportError:
        peers.missing("playwright; ./dev setup --all installs it")
    sync_api.expect.set_options(timeout=60_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=peers.program("chromium"))


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser):
    """Fails on a script's error, a breach of the content policy, or a request elsewhere."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, locale="en-GB")
    page.set_default_timeout(60_000)
    faults, origins = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    yield page
    page.close()
    assert not faults
    assert len(origins) == 1


def picture(page, name):
    if folder := os.environ.get("RIPSTOP_SCREENSHOTS"):
        page.mouse.move(0, 0)
        page.screenshot(path=Path(folder, f"{name}.png"))


def edge(page, title):
    return page.get_by_label(title, exact=True)


def click_edge(page, title):
    edge(page, title).scroll_into_view_if_needed()
    page.mouse.click(*edge(page, title).evaluate(_POINT_ON_EDGE))


def test_an_edge_explains_itself_and_denies_arrive(page, expect, tmp_path):
    log = FlowWriter(tmp_path)
    with serving("web", "-f", SHOP, "--flows", tmp_path, "--listen=0") as served:
        log.write([flow("shop/api", "shop/db", 5432)])
        page.goto(served.url)
        expect(edge(page, "shop/api → shop/db")).to_have_class("edge is-seen")
        expect(edge(page, "shop/web → shop/db")).to_have_count(0)
        click_edge(page, "office/reports → shop/db")
        expect(page.locator(".verdict")).to_have_text("allowed")
        expect(page.locator(".decides").last).to_contain_text("policies.yaml:")
        page.get_by_label("Traffic to explain").fill("tcp/22")
        page.keyboard.press("Enter")
        expect(page.locator(".verdict")).to_have_text("denied")
        page.keyboard.press("Escape")
        expect(page.locator("#details")).to_be_hidden()

        log.write([flow("shop/web", "shop/db", 5432, "deny")])
        expect(edge(page, "shop/web → shop/db")).to_have_class("edge is-deny")
        page.locator("#denies button").click()
        expect(page.locator("#explanation")).to_contain_text("nearest miss")
        page.get_by_text("1 note on what is shown").click()
        expect(page.get_by_text("no address yet")).to_be_visible()
        page.get_by_label("May", exact=True).uncheck()
        expect(page.locator(".edge")).to_have_count(2)
        page.reload()
        expect(page.locator(".edge")).to_have_count(2)
        served.process.kill()
        expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_a_live_cluster_shows_its_hosts_and_real_packets(page, expect, monkeypatch):
    monkeypatch.chdir(peers.ROOT)
    plan = plan_lab(load("examples/shop").documents, 2)
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(plan, Path(folder), ["--flow-log=all"]) as lab,
        serving("web", f"--controller={lab.address}", "--listen=0") as served,
    ):
        page.goto(served.url)
        expect(page.locator("#host-count")).to_have_text("2 of 2 healthy and current")
        sent = [
            ("198.51.100.7", "shop/web", 443),
            ("shop/web", "shop/api", 8080),
            ("shop/api", "shop/payments", 9000),
            ("shop/api", "shop/db", 5432),
            ("shop/web", "shop/db", 5432),
        ]
        end = lab.cluster.end
        lab.probe([Flow(end(source), end(target), TCP, port) for source, target, port in sent])
        expect(page.locator(".edge.is-seen")).to_have_count(4)
        expect(page.locator("#denies")).to_contain_text("shop/web → shop/db")
        click_edge(page, "shop/web → shop/db")
        expect(page.locator(".verdict")).to_have_text("denied")
        expect(page.locator(".decides").last).to_contain_text("examples/shop/policies.yaml:")
        page.set_viewport_size({"width": 1280, "height": 830})
        picture(page, "shop")

        lab.agents["host-2"].stop()
        lab.submit([], [next(key for key in lab.documents if key.name == "stay-inside")])
        expect(page.locator("#host-count")).to_have_text("1 of 2 healthy and current")
        expect(page.locator("#hosts tbody tr").first).to_contain_text("host-2")


def test_what_users_wrote_stays_text(page, expect, tmp_path):
    manifests = shutil.copytree(SHOP, tmp_path / "<i>shop")
    log = FlowWriter(tmp_path / "flows")
    written = {"host": MARKUP, "policy": MARKUP, "rule": 1}
    log.write([flow(f"shop/{MARKUP}", "shop/db", 80, "deny", **written)])
    with serving("web", "-f", manifests, "--flows", tmp_path / "flows", "--listen=0") as served:
        page.goto(f"{served.url}#open={MARKUP}")
        expect(page.locator("#denies")).to_contain_text(f"rule 1 of {MARKUP}")
        click_edge(page, "shop/api → shop/db")
        expect(page.locator("#explanation")).to_contain_text("<i>shop/policies.yaml")
        page.locator("#denies button").click()
        expect(page.locator("#explanation")).to_contain_text(f"Logged by {MARKUP}")
        page.get_by_label("Focus on").fill(MARKUP)
        expect(page.locator("#hint")).to_have_text("Nothing matches.")
        assert page.title() == "Ripstop"
        assert page.locator("main img, #summary i, #denies b").count() == 0


def test_a_thousand_workloads_are_two_clicks_from_an_explanation(page, expect, tmp_path):
    manifests, rng = write_applications(tmp_path / "apps", 1000), random.Random(1)
    teams = len(list(manifests.iterdir()))

    def anyone():
        return f"team{rng.randrange(teams)}/app{rng.randrange(1000 // teams)}"

    log = FlowWriter(tmp_path / "flows")
    log.write([flow(anyone(), anyone(), 8000, "deny") for _ in range(8)])
    log.write([flow(anyone(), anyone(), 8001) for _ in range(30)])
    with serving("web", "-f", manifests, "--flows", tmp_path / "flows", "--listen=0") as served:
        page.goto(served.url)
        expect(page.locator("#summary")).to_contain_text("1,000 workloads")
        expect(page.locator("#senders .row")).to_have_count(teams + 1)
        expect(page.locator(".edge.is-deny")).to_have_count(8)
        assert page.locator("*").count() < 10_000
        picture(page, "thousand")
        page.locator("#senders").get_by_title("team1", exact=True).click()
        expect(page.locator("#receivers .row.focus")).to_have_count(1000 // teams)
        picture(page, "thousand-namespace")
        page.locator("#receivers").get_by_title("team1/app1", exact=True).click()
        expect(page.locator("#receivers .row.focus")).to_have_count(1)
        page.get_by_label(re.compile("→ team1/app1$")).first.press("Enter")
        expect(page.locator("#explanation")).to_contain_text("ingress to team1/app1")
        picture(page, "thousand-workload")
