"""Each page, driven in Chromium. Every page also must raise no script error, and load nothing from elsewhere."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from adloom.flows.monitoring.checkup import check_up
from adloom.infra.errors import Unreachable
from adloom.infra.registry import Registry, Rollout

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
QUICK = {"shadow": False, "canary": []}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser):
    faults = []
    with browser.new_context(color_scheme="light") as context:

        def visit(folder, path="/"):
            page, url = context.new_page(), str(folder.serve().base_url)
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            page.goto(url + path)
            return page

        yield visit
    assert faults == []


def test_the_overview_leads_by_keyboard_to_a_model_and_its_run_with_their_charts(example, visit):
    page, champion = visit(example), example.registry.champion("ctr")
    expect(page.get_by_role("region", name="ctr")).to_contain_text(f"{champion.auc:.4f}")
    expect(page.get_by_role("region", name="ctr")).to_contain_text("0 3 * * *")
    for key in ("Tab", "Enter", "Tab", "Enter"):  # skip to the content, and open its first link
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("ctr")
    expect(page.get_by_label("AUC by version").locator(".errorbar")).to_have_count(1)
    page.get_by_role("link", name="Run 2").click()
    for words in ("There is no champion yet", "Rollout on Ray Serve", "checks passed", champion.fingerprint):
        expect(page.get_by_role("main")).to_contain_text(words)
    for title, lines in (("Training", 1), ("ROC", 2), ("Calibration", 2)):
        expect(page.get_by_role("img", name=title).locator(".scatterlayer .trace")).to_have_count(lines)


def test_the_theme_switches_and_is_remembered(example, visit):
    page = visit(example)
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")
    page.get_by_role("button", name="Light / dark").click()
    expect(visit(example, "/features").locator("body")).to_have_css("background-color", "rgb(17, 19, 25)")


def test_a_tried_prediction_and_a_lookup_give_what_the_endpoints_give(example, visit):
    row, page = (
        {"user_id": 42, "slot": "top", "device": "phone", "ad_id": "a1", "bid": 0.4},
        visit(example, "/models/ctr/try"),
    )
    for name, value in (row | {"bid": "dear"}).items():
        page.get_by_label(name, exact=True).fill(str(value))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text('"bid" must be a number')
    page.get_by_label("bid").fill("0.4")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Answer")).to_contain_text(f"{example.load('ctr').predict(pl.DataFrame([row]))[0]:.4f}")
    page.get_by_role("link", name="Features").click()
    country = example.client.post("/v1/features/user_profile", json={"keys": [42]}).json()["rows"][0]["country"]
    for key, words in (("42", f"country{country}"), ("nobody", "nobody has no features")):
        page.get_by_label("user_id").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("region", name="user_profile")).to_contain_text(words)


def test_segments_are_searched_and_sorted_and_their_names_stay_text(folder, clicks, visit):
    nasty = "<script>alert(1)</script>"
    rows = clicks().with_columns(
        y=pl.when(y=1).then(pl.concat_list(pl.lit(nasty), "c")).otherwise(pl.concat_list(pl.lit("=1+1")))
    )
    assert folder.model(rows, task="segments").ship().outcome == "promoted"
    page = visit(folder, "/models/m/segments")
    names = page.locator("tbody tr:visible td:first-child")
    page.get_by_role("button", name="Members").dblclick()
    members = page.locator("tbody td:nth-child(3)").all_inner_texts()
    assert list(map(int, members)) == sorted(map(int, members), reverse=True) and len(members) == 7
    page.get_by_role("searchbox").fill("SCRIPT")
    expect(names).to_have_text([nasty])
    page.get_by_role("searchbox").fill("zzz")
    expect(page.get_by_text("No segment has that")).to_be_visible()
    page.get_by_role("link", name="Try a prediction").click()
    page.get_by_role("button", name="Score").click()
    expect(page.get_by_label("Answer")).to_contain_text(nasty)


def test_signing_in_approving_and_rolling_back_each_with_a_confirmation(folder, clicks, visit, until, monkeypatch):
    (
        monkeypatch.setenv("ADLOOM_API_KEYS", "a-key-that-can-score"),
        monkeypatch.setenv("ADLOOM_ADMIN_KEYS", "a-key-that-administers"),
    )
    folder.model(clicks(), categorical=["c"], rollout=QUICK, gate={"slices": ["c"]}).ship()
    folder.train("numeric=[x]")
    page = visit(folder)
    for key, words in (("guess", "not one of"), ("a-key-that-administers", "Recent runs")):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_contain_text(words)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(folder.promote, "rollout.approval=true", "rollout.timeout=60s")
        until(lambda: folder.registry.aliases_of("m").rollout == Rollout(2, "approval"))
        visit(folder, "/models/m").get_by_role("link", name="Approve").click()
        visit(folder, "/models/m/approve").get_by_role("button", name="Approve").click()
        assert report.result().outcome == "promoted"
    expect(visit(folder, "/runs/4").get_by_role("cell", name="c=c1", exact=True)).to_be_visible()
    page, late = visit(folder, "/models/m"), visit(folder, "/models/m/rollback")
    page.get_by_role("link", name="Roll back").click()
    assert folder.registry.aliases_of("m").champion == 2
    page.get_by_label("Reason").fill("<b>bad</b>")
    page.keyboard.press("Enter")
    expect(page.locator(".alert").last).to_contain_text("went back to version 1. Scheduled runs are paused. <b>bad</b>")
    late.get_by_role("button", name="Roll back").click()
    expect(late.get_by_role("main")).to_contain_text("nothing was done")
    assert folder.registry.aliases_of("m").champion == 1


def test_live_quality_and_drift_appear_without_a_reload(folder, clicks, visit):
    folder.model(clicks()).ship()
    page = visit(folder, "/models/m")
    expect(page.get_by_role("main")).to_contain_text("No feedback is old enough")
    for row in clicks(200, seed=1).drop("t").iter_rows(named=True):
        answer = folder.client.post("/v1/models/m/predict", json={"rows": [row | {"c": "renamed"}]}).json()
        folder.client.post(
            "/v1/models/m/feedback", json={"labels": [{"request_id": answer["request_id"], "label": row["y"]}]}
        )
    (live,) = check_up(folder.project, folder.saved(), "m").quality
    page.evaluate("refresh()")
    for words in (f"{live.auc:.4f}", "0.0% → 100.0%", "Needs a look"):
        expect(page.get_by_role("main")).to_contain_text(words)
    expect(page.get_by_role("img", name="Traffic").locator(".barlayer .trace")).to_have_count(2)


def test_empty_and_broken_states_say_what_to_do(folder, clicks, visit, monkeypatch):
    assert folder.model(clicks().with_columns(x=pl.lit("<i>text"))).train().outcome == "refused"
    for path, words in {
        "/": "Start with adloom run m",
        "/models/m": "No version has been measured",
        "/models/m/try": "no champion",
        "/models/m/rollback": "no earlier champion",
        "/features": "no feature views",
        "/runs/1": 'holds "<i>text"',
        "/runs/9": "There is no run 9",
        "/models/n": 'There is no model "n"',
    }.items():
        assert words in visit(folder, path).get_by_role("main").inner_text()

    def down(*_):
        raise Unreachable("The registry does not answer.")

    monkeypatch.setattr(Registry, "read", down)
    expect(visit(folder).get_by_role("main")).to_contain_text("go on serving")
