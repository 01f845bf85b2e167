"""The pages in headless Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor

import tilesim as ts
from tests.support import oracle
from tilesim.display.vocabulary import KINDS, PHASES
from tilesim.lab.cases import Case
from tilesim.lab.figures import figures
from tilesim.reports import compare_html, profile_html
from tilesim.workloads import WORKLOADS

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
def opened(browser, tmp_path, request):
    """Opens a report, and fails the test if it logs an error or asks for anything."""
    is_touch = getattr(request, "param", None) == "touch"
    page = browser.new_page(offline=True, has_touch=is_touch, is_mobile=is_touch)
    file, problems = tmp_path / "report.html", []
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
    assert min(cell.bounding_box()["width"] for cell in page.locator("td.name:visible").all()) > 70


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
    expect(page.locator("#tensor-title")).to_contain_text("No tensor")
    expect(page.locator("#picture")).to_be_hidden()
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


on_both_screens = pytest.mark.parametrize("opened", ["mouse", "touch"], indirect=True)


def press(page, locator, **options):
    (locator.tap if page.evaluate("IS_TOUCH") else locator.click)(**options)


@on_both_screens
def test_an_op_leads_to_its_copies_tensors_and_tiles(opened, graph, awkward):
    plan = ts.compile(graph, ts.Target(tiles=8), precision="half")
    page, profile = opened(profile_html(plan, "t"), width=390), plan.profile
    assert "precision=half" in (subtitle := page.inner_text("header p")) and "None" not in subtitle
    page.select_option("#grouping", "Single ops")
    press(page, page.get_by_role("button", name="Copying"))
    ranked = sorted(profile.by_op, key=lambda total: -total.copy_cycles)
    assert column(page, "totals", 5) == [f"{total.copy_cycles:,}" for total in ranked]
    for total in reversed(ranked):
        press(page, page.locator("#totals a").get_by_text(total.name, exact=True))
        steps = [step for step in profile.steps if step.label == total.name]
        assert column(page, "op-steps", 3) == [f"{step.cycles:,}" for step in steps]
        shown = np.sum(plot_value(page, "work", "data.map(({ y }) => y.slice(1, -1))"), axis=0)
        assert shown.tolist() == sum(profile.tile_cycles(step.index) for step in steps).tolist()
    press(page, page.locator("#op-steps a").first)
    assert plot_value(page, "work", "data[1].y")[1:-1] == list(profile.tile_cycles(steps[0].index))
    press(page, page.locator("#op-steps a").get_by_text(awkward, exact=True).first)
    expect(page.locator("#tensor-title")).to_have_text(f"{awkward} · float16 (24, 32)")
    assert_holds_up(page)


@pytest.mark.parametrize("opened", ["touch"], indirect=True)
def test_a_swipe_scrolls_unless_zoom_is_pressed_and_no_toolbar_shows(opened, misfit):
    page = opened(profile_html(misfit, "t"), width=390)
    chart, screen = page.locator("#memory .nsewdrag"), page.context.new_cdp_session(page)

    def swipe():
        """How far the page has scrolled, and whether the chart has zoomed."""
        chart.evaluate("(chart) => chart.scrollIntoView({ block: 'center' })")
        box, top = chart.bounding_box(), page.evaluate("scrollY")
        shown = plot_value(page, "memory", "layout.xaxis.range")
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6, "touchEnd"]):
            point = {"x": box["x"] + 40 + 10 * step, "y": box["y"] + 200 - 25 * step}
            points = [] if kind == "touchEnd" else [point]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            page.wait_for_timeout(30)
        page.wait_for_timeout(500)
        zoomed = plot_value(page, "memory", "layout.xaxis.range") != shown
        return page.evaluate("scrollY") > top, zoomed

    expect(page.locator(".modebar-btn")).to_have_count(0)
    chart.tap(force=True, position={"x": chart.bounding_box()["width"] * 5.5 / 8, "y": 50})
    expect(page.locator("#tile")).to_have_value("5")
    assert swipe() == (True, False)
    page.tap("#zooming")
    assert swipe() == (False, True)


def test_a_double_click_leaves_the_chosen_tile(opened, plan):
    page = opened(profile_html(plan, "t"))
    page.fill("#tile", "7")
    page.locator("#memory .nsewdrag").dblclick(force=True, position={"x": 9, "y": 50})
    page.wait_for_timeout(700)
    expect(page.locator("#tile")).to_have_value("7")


def test_short_syncs_take_only_their_share_of_a_timeline(opened):
    g = ts.Graph()
    x = g.input("x", (64, 256), "float32")
    for step in range(200):
        with g.options(chip=step // 100):
            x = ts.ops.erf(
                ts.ops.remap(x, ts.layouts.blocked(x.shape, (2, 1)[:: 1 - step % 2 * 2]))
            )
    g.output("y", x)
    plan = ts.compile(g, ts.Target(tiles=2, chips=2))
    assert plan.profile.sync_cycles + plan.profile.exchange_cycles < 0.03 * plan.profile.cycles
    page = opened(profile_html(plan, "t"))
    shot = page.locator("#timeline .nsewdrag").screenshot()
    pixels = np.asarray(Image.open(io.BytesIO(shot)))[..., :3]
    counts = {
        phase: (np.abs(pixels - np.array(ImageColor.getrgb(style.colour))).max(axis=2) < 8).sum()
        for phase, style in PHASES.items()
    }
    # A pixel for each would make it a quarter.
    assert counts["sync"] + counts["exchange"] < 0.03 * counts["compute"]


@on_both_screens
def test_a_comparison_says_what_the_search_changed(opened):
    graph = ts.Graph()
    weight = graph.constant("w", np.ones((64, 32), "f"))
    graph.output("y", graph.input("x", (512, 64), "float32") @ weight)
    plans = {
        (tiles, strategy): ts.compile(graph, ts.Target(tiles=tiles), strategy)
        for tiles in (4, 8)
        for strategy in ("linear", "search")
    }
    results = [Case("m", {}, "mk2", *key).result(figures(plan)) for key, plan in plans.items()]
    page = opened(compare_html(results), width=390)
    for place, tiles in enumerate((4, 8)):
        page.select_option("#contest", index=place)
        found = plans[tiles, "search"]
        rule = ts.compile(graph, found.target, found.started_from).profile.cycles
        table = page.locator(".savings:visible")
        expect(table.locator("tfoot")).to_contain_text(
            f"{found.started_from}, which takes {rule:,}"
        )
        saved = table.locator("tbody td:nth-child(2)").all_inner_texts()
        assert sum(int(each.replace(",", "")) for each in saved) == rule - found.profile.cycles > 0
    assert_holds_up(page)


@pytest.mark.parametrize("opened", ["touch"], indirect=True)
def test_a_pipeline_has_its_stages_and_each_chip_its_fullest_tile(opened):
    g = WORKLOADS["bert"](layers=2, hidden=64, sequence=8, per_chip=1)
    plan = ts.compile(ts.training(g, "mse"), ts.Target(tiles=16, chips=3), micro_batches=6)
    page, profile = opened(profile_html(plan, "t"), width=390), plan.profile
    assert column(page, "stages", 2) == ["0", "1", "2", "1", "0"]
    layers = column(page, "stages", 3)
    assert layers == ["embeddings", "layer0", "layer1, head, mse_loss", "layer0", "embeddings"]
    each_time = [s for s in profile.steps if s.chip == 2 and s.times >= 6 and s.kind != "link"]
    assert column(page, "stages", 4)[2] == f"{sum(s.busy_cycles for s in each_time) // 6:,}"
    for chip in (2, 1):
        sizes = profile.tile_bytes[16 * chip : 16 * chip + 16]
        page.tap(f"#chips [data-chip='{chip}']")
        expect(page.locator("#tile-title")).to_contain_text(
            f"Tile {sizes.index(max(sizes))} of chip {chip}: {max(sizes):,} B"
        )
    assert_holds_up(page)
