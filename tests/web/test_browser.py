"""The page in real Chromium. With RIPSTOP_SCREENSHOTS=FOLDER it also saves pictures."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from benchmarks.policy import write_applications
from ripstop.flows.writer import FlowWriter
from ripstop.lab.cluster import Lab
from ripstop.lab.daemon import RIPSTOP
from ripstop.lab.plan import plan_lab
from ripstop.manifests import load
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP
from tests.support import peers
from tests.support.controller import eventually
from tests.support.web import flow, gateway, serving

pytestmark = pytest.mark.heavy

SHOP = peers.ROOT / "examples/shop"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
# The point of an edge at which the pointer would meet that edge and no other.
_POINT_ON_EDGE = """edge => {
    edge.scrollIntoView({block: "nearest", inline: "nearest"});
    const path = edge.querySelector("path");
    for (let step = 10; step < 100; step++) {
        const along = path.getPointAtLength(path.getTotalLength() * step / 100);
        const {x, y} = along.matrixTransform(path.getScreenCTM());
        const around = [-1, 0, 1].map(off => document.elementFromPoint(x, y + off));
        if (around.every(each => edge.contains(each))) return [x, y];
    }
}"""

_MISPLACED_LABELS = """() => [...document.querySelectorAll(".edge text")].filter(label => {
    const box = label.getBBox();
    const isUnder = edge => {
        const path = edge.querySelector("path");
        for (let along = 0; along < path.getTotalLength(); along += 2) {
            const {x, y} = path.getPointAtLength(along);
            const isLevel = y > box.y && y < box.y + box.height;
            if (isLevel && x > box.x && x < box.x + box.width) return true;
        }
    };
    const under = [...document.querySelectorAll(".edge")].filter(isUnder);
    return under.length !== 1 || under[0] !== label.parentNode;
}).map(label => label.parentNode.ariaLabel)"""
TIME = """
apiVersion: v1
kind: Pod
metadata: {name: a-very-long-name-indeed-01}
---
apiVersion: v1
kind: Pod
metadata: {name: a-very-long-name-indeed-02}
---
apiVersion: projectcalico.org/v3
kind: NetworkPolicy
metadata: {name: time}
spec:
  ingress:
    - {action: Allow, protocol: UDP, ipVersion: 6, source: {ports: [123]}}
"""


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
    page.on("request", lambda request: origins.add(urlsplit(request.url).netloc))
    yield page
    page.close()
    assert not faults
    assert len(origins - {""}) == 1


def picture(page, name):
    if folder := os.environ.get("RIPSTOP_SCREENSHOTS"):
        page.mouse.move(0, 0)
        page.screenshot(path=Path(folder, f"{name}.png"))


def edge(page, title):
    return page.get_by_label(title, exact=True)


def click_edge(page, title):
    # News or a resize draws the edges anew, and one that was just replaced has no such point.
    page.mouse.click(*eventually(lambda: edge(page, title).evaluate(_POINT_ON_EDGE)))


def field(page, name):
    return page.locator(f"#question [name={name}]")


def verdicts(page):
    return page.locator(".verdict")


def changed_shop(folder):
    """The web may now reach the database, and the API no longer."""
    shutil.copytree(SHOP, folder)
    policies = (folder / "policies.yaml").read_text()
    selector = "(has(db-access) && app != 'api') || app == 'web'"
    (folder / "policies.yaml").write_text(policies.replace("has(db-access)", selector))
    return folder


@pytest.mark.parametrize("width", [1280, 320])
def test_any_pair_can_be_asked_about_and_each_label_is_on_its_own_edge(page, expect, width):
    page.set_viewport_size({"width": width, "height": 720})
    with serving("web", "-f", SHOP, "--listen=0") as served:
        page.goto(served.url)
        expect(edge(page, "shop/api → shop/db").locator("text")).to_have_text("tcp/5432")
        assert page.locator(".edge:not(:has(text))").count() == 0
        assert page.evaluate(_MISPLACED_LABELS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        picture(page, f"first-{width}")

        page.get_by_label("Ask about traffic from shop/web").click()
        page.get_by_label("Ask about traffic to shop/db").click()
        page.keyboard.type("5432\n")
        expect(verdicts(page)).to_have_text("denied")
        page.reload()
        command = f"ripstop explain -f {SHOP} shop/web shop/db 5432"
        expect(page.locator(".command")).to_have_text(command)
        picture(page, f"asked-{width}")
        field(page, "source").fill("api")
        expect(page.locator("#ends option")).to_have_attribute("value", "shop/api")
        page.keyboard.press("Enter")
        expect(page.locator("#explanation")).to_contain_text("did you mean shop/api?")
        field(page, "source").fill("shop/api")
        page.keyboard.press("Enter")
        expect(verdicts(page)).to_have_text("allowed")
        page.go_back()
        page.go_back()
        expect(verdicts(page)).to_have_text("denied")
        expect(field(page, "source")).to_have_value("shop/web")


def test_what_came_with_an_edge_does_not_stay_in_the_next_question(page, expect, tmp_path):
    (tmp_path / "time.yaml").write_text(TIME)
    with serving("web", "-f", tmp_path, "--listen=0") as served:
        page.goto(served.url)
        edge(page, "default/a-very-long-name-indeed-01 → default/a-very-long-name-indeed-02").press(
            "Enter"
        )
        expect(verdicts(page)).to_have_text("allowed")
        expect(field(page, "source_port")).to_have_value("123")
        expect(field(page, "ip_version")).to_have_value("6")
        field(page, "traffic").fill("udp/53")
        page.keyboard.press("Enter")
        expect(verdicts(page)).to_have_text("denied")
        expect(page.locator(".command")).to_contain_text(re.compile("udp/53$"))

        field(page, "traffic").fill("tcp/1")
        page.locator(".chip").first.click()
        expect(verdicts(page)).to_have_text("allowed")

        page.set_viewport_size({"width": 320, "height": 720})
        for tail in ("eed-01", "eed-02"):
            expect(page.locator("#senders").get_by_text(tail)).to_be_in_viewport(ratio=0.95)


def test_the_keyboard_keeps_its_place_and_a_search_is_one_step_back(page, expect):
    with serving("web", "-f", SHOP, "--listen=0") as served:
        page.goto(served.url)
        name = page.locator("#senders").get_by_title("shop/api", exact=True)
        name.press("Enter")
        expect(page.locator("#senders .row.focus")).to_have_count(1)
        expect(name).to_be_focused()
        edge(page, "shop/api → shop/db").press("Space")
        expect(page.locator("#details-title")).to_be_focused()
        expect(verdicts(page)).to_have_text("allowed")
        field(page, "traffic").fill("tcp/22")
        page.keyboard.press("Enter")
        expect(verdicts(page)).to_have_text("denied")
        expect(field(page, "traffic")).to_be_focused()
        page.keyboard.press("Escape")
        expect(edge(page, "shop/api → shop/db")).to_be_focused()
        page.keyboard.press("ArrowDown")
        expect(edge(page, "shop/api → shop/payments")).to_be_focused()

        page.get_by_text("Show all").click()
        before = page.evaluate("history.length")
        page.get_by_label("Focus on").blur()
        for text in ("p", "pa", "pay"):
            page.get_by_label("Focus on").fill(text)
            expect(page).to_have_url(re.compile(f"focus={text}$"))
        assert page.evaluate("history.length") == before + 1


def test_it_tells_of_a_frozen_server_and_follows_its_successor(page, expect, tmp_path):
    with serving("web", "-f", SHOP, "--listen=0") as served:
        page.goto(served.url)
        expect(edge(page, "shop/api → shop/db")).to_have_count(1)
        served.process.send_signal(signal.SIGSTOP)
        page.get_by_label("Focus on").fill("db")
        expect(page.get_by_role("alert")).to_contain_text("out of date")
        served.process.send_signal(signal.SIGCONT)
        expect(page.get_by_role("alert")).to_be_empty()
        expect(edge(page, "shop/web → shop/api")).to_have_count(0)
        page.evaluate("Object.defineProperty(document, 'hidden', {value: true, writable: true})")
    with serving("web", "-f", changed_shop(tmp_path / "new"), f"--listen={served.port}") as served:
        served.status()
        page.evaluate(
            "document.hidden = false; document.dispatchEvent(new Event('visibilitychange'))"
        )
        expect(edge(page, "shop/api → shop/db")).to_have_count(0)


def test_a_change_is_shown_and_can_be_saved_as_one_file(page, expect, tmp_path):
    new = changed_shop(tmp_path / "<b>new")

    def check():
        expect(edge(page, "shop/api → shop/db")).to_have_class("edge is-closes")
        click_edge(page, "shop/web → shop/db")
        expect(verdicts(page)).to_have_text(["allowed", "denied"])
        assert page.locator(".edge:not([aria-label*='any pod'])").count() == 2

    with serving("web", "--diff", SHOP, new, "--listen=0") as served:
        page.goto(served.url)
        check()
        picture(page, "change")
        with page.expect_download() as download:
            page.get_by_text("Save as one file").click()
        download.value.save_as(tmp_path / "change.html")
    command = [*RIPSTOP, "diff", SHOP, new, "-o", "html"]
    printed = subprocess.run(command, capture_output=True, check=False)
    assert printed.returncode == 1
    assert printed.stdout.strip() == (tmp_path / "change.html").read_bytes().strip()

    page.goto((tmp_path / "change.html").as_uri())
    check()
    expect(page.locator("#report")).to_contain_text("opens for 1 pair and closes for 1 pair")
    expect(page.locator("#summary")).to_contain_text("<b>new")
    picture(page, "saved")


def test_a_change_on_one_interface_is_told_and_can_be_asked_about(page, expect, tmp_path):
    (old := tmp_path / "old.yaml").write_text(gateway())
    (new := tmp_path / "new.yaml").write_text(gateway("{action: Allow, interfaces: [wg0]}"))
    with serving("web", "--diff", old, new, "--listen=0") as served:
        page.goto(f"{served.url}#source=198.51.100.1&destination=host:gw&traffic=2222")
        expect(page.locator("#hint")).to_contain_text("There are changes")
        expect(page.locator("#undrawn")).to_contain_text("Opens on wg0")
        expect(verdicts(page)).to_have_text(["denied", "denied"])
        page.locator("#qualifiers summary").click()
        field(page, "interface").fill("wg0")
        page.keyboard.press("Enter")
        expect(verdicts(page)).to_have_text(["allowed", "denied"])
        picture(page, "interface")
        new.write_text(gateway())
        expect(page.locator("#hint")).to_have_text("No connection opens or closes.")
        expect(page.locator("#undrawn")).to_be_hidden()


def test_news_does_not_cancel_a_map_that_is_slow_to_come(page, expect):
    held, editions = [], []

    def with_news(route):
        editions.append(str(len(editions)))
        route.fulfill(json=status | {"edition": editions[-1]})

    with serving("web", "-f", SHOP, "--listen=0") as served:
        status = served.status()
        page.route("**/api/status*", with_news)
        page.route("**/api/map*", lambda route: held.append(route))
        page.goto(served.url)
        while len(editions) < 4 or not held:
            page.wait_for_timeout(100)
        held[0].continue_()
        expect(edge(page, "shop/api → shop/db")).to_have_count(1)
        page.unroute_all(behavior="ignoreErrors")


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
        page.get_by_label("Traffic", exact=True).fill("tcp/22")
        page.keyboard.press("Enter")
        expect(page.locator(".verdict")).to_have_text("denied")
        page.keyboard.press("Escape")
        expect(page.locator(".verdict")).to_have_count(0)

        long_ago = round((time.time() - 5 * 86400) * 1000)
        log.write([flow("shop/web", "shop/db", 5432, "deny", first=long_ago, last=long_ago)])
        expect(page.locator("#denies")).to_contain_text(re.compile(r"\d\d/\d\d/\d{4}"))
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

        page.get_by_title("What host-1 exposes").click()
        with lab.network.hosts["host-1"].entered():
            server = socket.create_server(("", 9100))
        with server:
            shown = page.locator(".exposure", has_text="tcp/9100")
            expect(shown).to_contain_text("Reachable by: everyone")
            command = [*RIPSTOP, "exposed", "host-1", f"--controller={lab.address}"]
            table = subprocess.run(command, capture_output=True, text=True, check=False).stdout
            assert shown.locator("small").last.inner_text() in table
            shown.scroll_into_view_if_needed()
            picture(page, "exposure")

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
        assert page.locator(".left-out").count() == 0
        assert page.locator(".edge[tabindex='0']").count() == teams
        picture(page, "thousand")
        page.locator("#senders").get_by_title("team1", exact=True).click()
        expect(page.locator("#receivers .row.focus")).to_have_count(1000 // teams)
        picture(page, "thousand-namespace")
        page.locator("#receivers").get_by_title("team1/app1", exact=True).click()
        expect(page.locator("#receivers .row.focus")).to_have_count(1)
        page.get_by_label(re.compile("→ team1/app1$")).first.press("Enter")
        expect(page.locator("#explanation")).to_contain_text("ingress to team1/app1")
        picture(page, "thousand-workload")
