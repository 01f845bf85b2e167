"""The table of prices, against PopLibs' formulas and cycle counts from a Bow."""

import pytest

import tilesim as ts
from tilesim import ops
from tilesim.hardware import prices
from tilesim.ops.elementwise.op import FORMULAS

LAUNCH = 82


def cycles_on_one_tile(function, dtype, *sizes):
    g = ts.Graph()
    g.output("y", function(*(g.input(f"x{i}", (size,), dtype) for i, size in enumerate(sizes))))
    return ts.compile(g, ts.Target.named("bow", tiles=1)).profile.cycles


def records_in(value):
    if isinstance(value, prices.Price | prices.Loop):
        yield value
    elif isinstance(value, dict):
        for each in value.values():
            yield from records_in(each)


def test_every_formula_has_a_price():
    assert set(FORMULAS) - set(prices.LOOPS) == {"cast"}


def test_every_price_names_its_source_or_its_analogy():
    table = {name: value for name, value in vars(prices).items() if name.isupper()}
    sources = {record.source for record in records_in(table)}
    assert "PopLibs" in sources
    assert [s for s in sources if not s.startswith(("PopLibs", "by analogy with "))] == []


@pytest.mark.parametrize(("size", "measured"), [(10, 284), (1024, 1815)])
def test_a_float_addition_takes_what_it_took_on_a_bow(size, measured):
    assert cycles_on_one_tile(ops.add, "float32", size, size) == pytest.approx(measured, abs=2)


@pytest.mark.parametrize(
    ("function", "of_float", "of_half"),
    [
        (ops.cos, 2300, 25),
        (ops.tan, 5100, 5700),
        (ops.arcsin, 102, 102),
        (ops.log1p, 9, 4.5),
        (ops.expm1, 4, 1.25),
        (ops.reciprocal, 3, 3.75),
        (ops.exp, 3, 1),
    ],
)
def test_a_unary_function_takes_poplibs_cycles_for_each_element(function, of_float, of_half):
    for dtype, each in (("float32", of_float), ("float16", of_half)):
        assert cycles_on_one_tile(function, dtype, 240) == LAUNCH + 20 + 6 * 17 + 240 * each


@pytest.mark.parametrize(("dtype", "each"), [("float32", 66.5), ("float16", 75), ("int32", 292)])
def test_a_remainder_is_a_routine_and_no_instruction(dtype, each):
    assert cycles_on_one_tile(ops.fmod, dtype, 240, 240) == LAUNCH + 11 + 6 * 29 + 240 * each
