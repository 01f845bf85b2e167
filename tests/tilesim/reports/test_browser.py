"""The pages in headless Chromium."""

import shutil

import pytest

from tests.support import oracle
from tilesim.display.vocabulary import KINDS
from tilesim.reports import compare_html, profile_html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)  # a busy machine can take seconds to redraw

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
WHITE = "rgb(255, 255, 255)"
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
    page.set_default_timeout(120_000)  # a busy machine is slow to load Plotly
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(error))
    own = (file.as_uri(), "data:", "blob:")
    page.on("request", lambda asked: asked.url.startswith(own) or problems.append(asked.url))

    def open_report(text, width=1280, theme="light"):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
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


def column(page, table, number):
    return page.locator(f"#{table} td:nth-child({number})").all_inner_texts()


def listed(page):
    return list(zip(column(page, "live", 1), column(page, "live", 2)))


def live(memory, step, tile=None):
    return [(each.name, f"{each.bytes:,}") for each in memory.live(step, tile)]


def test_any_tile_can_be_chosen(opened, plan):
    page, profile, memory = opened(profile_html(plan, "t")), plan.profile, plan.profile.memory

    def expect_tile(tile):
        expect(page.locator("#tile-title")).to_have_text(
            f"Tile {tile}: {profile.tile_bytes[tile]:,} B"
        )
        expect(page.locator("#tile-note")).to_contain_text(f"step {memory.peak_steps[tile]}:")
        assert listed(page) == live(memory, memory.peak_steps[tile], tile)
        parts = dict(zip(column(page, "tile-parts", 1), column(page, "tile-parts", 2)))
        assert parts["Vertex state"] == f"{memory.code['vertex_state'][tile]:,}"

    expect_tile(memory.fullest_tile)
    for tile in range(8):
        page.fill("#tile", str(tile))
        expect_tile(tile)
    page.fill("#tile", "8")
    expect_tile(7)
    chart = page.locator("#memory .nsewdrag")
    chart.click(force=True, position={"x": chart.bounding_box()["width"] * 2.5 / 8, "y": 5})
    expect_tile(2)
    page.click("#fullest")
    expect_tile(memory.fullest_tile)

    page.select_option("#scope", "All tiles")
    totals = memory.live_totals()["temporary"].tolist()
    assert plot_value(page, "liveness", "data[2].y")[1:-1] == totals
    page.fill("#step", "0")
    assert listed(page) == live(memory, 0)
    page.locator("#liveness .nsewdrag").click(force=True)
    expect(page.locator("#step")).not_to_have_value("0")

    limit = plan.target.bytes_per_tile
    assert profile.max_tile_bytes < plot_value(page, "memory", "layout.yaxis.range[1]") < limit / 2
    page.uncheck("#zoom")
    assert plot_value(page, "memory", "layout.yaxis.range[1]") > limit


def test_a_tile_of_any_chip_can_be_chosen_on_a_phone(opened, on_chips, awkward):
    plan = on_chips(8, train=True)
    page, profile = opened(profile_html(plan, "t"), width=390), plan.profile
    for chip, tile in [(2, 1), (0, 3), (1, 3)]:
        page.select_option("#chip", str(chip))
        page.fill("#tile", str(tile))
        number = 4 * chip + tile
        expect(page.locator("#tile-title")).to_have_text(
            f"Tile {tile} of chip {chip}: {profile.tile_bytes[number]:,} B"
        )
        assert listed(page) == live(profile.memory, profile.memory.peak_steps[number], number)
    stack = plot_value(page, "memory", "data.map((kind) => kind.y[4])")
    assert sum(stack) == profile.tile_bytes[7]
    page.select_option("#scope", "All tiles of chip 1")
    totals = profile.memory.live_totals(slice(4, 8))["temporary"].tolist()
    assert plot_value(page, "liveness", "data[2].y")[1:-1] == totals
    code = profile.memory.by_kind["code_and_stack"][4:8].sum()
    assert plot_value(page, "liveness", "data[0].y[0]") == code

    expect(page.locator("#pipeline .xtick")).to_contain_text(["fill", "4 full beats", "drain"])
    expect(page.locator("#links")).to_contain_text(awkward)
    page.select_option("#part", "After it")
    expect(page.locator("#timeline .ytick")).to_have_text(["Chip 0", "Chip 1", "Chip 2", "Links"])
    assert column(page, "totals", 3) == [f"{each.busy_cycles:,}" for each in profile.by_type]
    assert column(page, "totals", 5) == [
        f"{x.cycles / profile.cycles:.1%}" for x in profile.by_type
    ]
    page.fill("#tensor-search", "w2")
    expect(page.locator("#tensor-title")).to_contain_text("on chip 2")
    assert_holds_up(page)


def test_ops_and_layers_can_be_searched_and_sorted(opened, plan, awkward):
    page, matmul = opened(profile_html(plan, "t")), f"matmul {awkward + '2'!r}"
    assert column(page, "totals", 3) == [f"{each.cycles:,}" for each in plan.profile.by_type]
    page.get_by_role("button", name="Cycles").click()
    assert column(page, "totals", 1) == ["relu", "matmul"]
    page.select_option("#grouping", "Layers")
    page.get_by_role("button", name="Name").click()
    assert column(page, "totals", 1) == ["net", "net/dense"]
    page.fill("#op-search", "DENSE net")
    assert column(page, "totals", 1) == ["net/dense"]
    page.fill("#op-search", "<b>")
    assert column(page, "totals", 1) == [matmul]

    page.select_option("#grouping", "Single ops")
    point_at(page, "#ops .point")
    expect(page.locator("#ops .hovertext")).to_contain_text(matmul)
    point_at(page, "#timeline .trace:nth-child(2) .point")
    expect(page.locator("#timeline .hovertext")).to_contain_text(matmul)


def test_an_overflow_is_plain_in_both_themes_and_on_a_phone(opened, misfit):
    page = opened(profile_html(misfit, "t"), width=390, theme="dark")
    expect(page.locator("#memory .annotation")).to_have_text("Limit: 5,000 B")
    expect(page.locator("#tile-title")).to_contain_text("over the limit")
    green = KINDS["always_live"].colour
    expect(page.locator(f".meter i[style*='{green}']")).to_have_count(0)
    assert_holds_up(page)

    def grounds():
        panel = page.evaluate("getComputedStyle(document.querySelector('section')).backgroundColor")
        expect(page.locator("#memory .main-svg").first).to_have_css("background-color", panel)
        return panel

    assert grounds() != WHITE
    page.click("#theme")
    assert grounds() == WHITE


def assert_holds_up(page):
    """The page does not scroll sideways, and no name is squeezed to a column of letters."""
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert min(cell.bounding_box()["width"] for cell in page.locator("td.name").all()) > 70


def test_tensors_can_be_searched_and_seen(opened, plan, awkward):
    page = opened(profile_html(plan, awkward))
    expect(page.locator("h1")).to_have_text(awkward)
    page.select_option("#colouring", "By tile number")
    for index, tensor in enumerate(plan.tensors):
        page.select_option("#tensor", index=index)
        expect(page.locator("#explanation")).to_have_text(plan.explain(tensor))
        owners = oracle.owners(plan.layout(tensor))
        assert plot_value(page, "picture", "data[0].z") == owners.tolist()
    page.fill("#tensor-search", "weigh")
    expect(page.locator("#tensor option")).to_have_count(1)
    expect(page.locator("#explanation")).to_have_text(plan.explain("weight"))
    page.fill("#tensor-search", "no such tensor")
    expect(page.locator("#tensor-count")).to_have_text("0 of 4")
    page.locator("#copies a").get_by_text(awkward, exact=True).first.click()
    expect(page.locator("#explanation")).to_have_text(plan.explain(awkward))


def test_a_comparison_works(opened, results, awkward):
    page = opened(compare_html(results))
    labels = page.locator("#beside-cycles .ytick")
    expect(labels).to_have_text(["linear", f"{awkward} ★", "unwinddoes not fit", "searchfailed"])
    page.select_option("#contest", index=1)
    expect(labels).to_have_text(["linear ★", awkward, "unwind ★"])
    expect(page.locator("#beside .shown")).to_have_text(f"{awkward} (batch=2) on mk2, 16 tiles")
    expect(page.locator("#beside-max_tile_bytes .ytick")).to_have_text(
        ["linear", awkward, "unwind"]
    )
    points = plot_value(page, "trade-off", "data.map((trace) => [trace.x[0], trace.y[0]])")
    assert points == [[9000, 70], [9000, 90], [9000, 70]]
    expect(page.locator("#across-cycles .legendtext")).to_have_text(["linear", awkward, "unwind"])
    point_at(page, "#across-cycles .point")
    expect(page.locator("#across-cycles .hoverlayer")).to_contain_text(awkward)
    expect(page.locator("tr.failed pre").first).to_have_text(awkward)


def test_a_sweep_shows_the_limit_and_the_overshoot_on_a_phone(opened, swept):
    page = opened(compare_html(swept), width=390)
    page.select_option("#contest", index=1)
    expect(page.locator("#beside .shown")).to_contain_text(
        "(batch=8) on mk2, 4 tiles, precision=half"
    )
    expect(page.locator("#beside-max_tile_bytes .ytick")).to_have_text("linear2 kB over")
    for plot in ("beside-max_tile_bytes", "trade-off", "across-max_tile_bytes"):
        expect(page.locator(f"#{plot} .annotation")).to_have_text("Limit: 10,000 B")
    assert plot_value(page, "across-items_per_second", "data[0].y") == [2000, 8000]
    assert_holds_up(page)
