"""The pages in headless Chromium."""

import shutil

import pytest

from tests.support import oracle
from tilesim.reports import compare_html, profile_html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)  # a busy machine can take seconds to redraw

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and fails the test if it logs an error or asks for anything."""
    file, page, problems = tmp_path / "report.html", browser.new_page(offline=True), []
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(error))
    own = (file.as_uri(), "data:", "blob:")
    page.on("request", lambda asked: asked.url.startswith(own) or problems.append(asked.url))

    def open_report(text):
        file.write_text(text, encoding="utf-8")
        page.goto(file.as_uri())
        page.wait_for_selector("body:not([aria-busy])")
        return page

    yield open_report
    page.close()
    assert problems == []


def plot_value(page, plot, path):
    return page.evaluate(f"document.getElementById('{plot}').{path}")


def point_at(page, selector):
    """Plotly covers its marks with a layer that takes the mouse, so `hover` would refuse."""
    page.locator(selector).first.hover(force=True)


def test_a_profile_works(opened, plan, awkward):
    page, profile = opened(profile_html(plan, awkward)), plan.profile
    memory, limit = profile.memory, plan.target.bytes_per_tile
    expect(page.locator("h1")).to_have_text(awkward)
    expect(page.locator("#copies")).to_contain_text(awkward)

    assert plot_value(page, "memory", "layout.yaxis.range[1]") > limit
    page.check("#zoom")
    assert profile.max_tile_bytes < plot_value(page, "memory", "layout.yaxis.range[1]") < limit / 2

    def listed():
        names, sizes = (page.locator(f"#live td:nth-child({n})").all_inner_texts() for n in (1, 4))
        return list(zip(names, sizes))

    def live(step, tile=None):
        return [(each.name, f"{each.bytes:,}") for each in memory.live(step, tile)]

    assert listed() == live(memory.peak_steps[memory.fullest_tile], memory.fullest_tile)
    page.select_option("#scope", "All tiles")
    page.fill("#step", "0")
    assert listed() == live(0)
    page.locator("#liveness .nsewdrag").click(force=True)
    expect(page.locator("#step")).not_to_have_value("0")

    page.select_option("#grouping", "Single ops")
    expect(page.locator("#ops .ytick").first).to_have_text(f"matmul {awkward + '2'!r}")
    point_at(page, "#timeline .trace:nth-child(2) .point")
    expect(page.locator("#timeline .hovertext")).to_contain_text(f"matmul {awkward}2")

    page.select_option("#colouring", "By tile number")
    for index, tensor in enumerate(plan.tensors):
        page.select_option("#tensor", index=index)
        expect(page.locator("#explanation")).to_have_text(plan.explain(tensor))
        owners = oracle.owners(plan.layout(tensor))
        assert plot_value(page, "picture", "data[0].z") == owners.tolist()
    page.locator("#copies a").get_by_text(awkward, exact=True).first.click()
    expect(page.locator("#explanation")).to_have_text(plan.explain(awkward))


def test_a_comparison_works(opened, results, awkward):
    page = opened(compare_html(results))
    labels = page.locator("#beside-cycles .ytick")
    expect(labels).to_have_text(["linear", f"{awkward} ★", "unwinddoes not fit", "searchfailed"])
    page.select_option("#contest", index=1)
    expect(labels).to_have_text(["linear ★", awkward, "unwind ★"])
    expect(page.locator("#across-cycles .legendtext")).to_have_text(["linear", awkward, "unwind"])
    point_at(page, "#across-cycles .point")
    expect(page.locator("#across-cycles .hoverlayer")).to_contain_text(awkward)
    expect(page.locator("tr.failed pre").first).to_have_text(awkward)
