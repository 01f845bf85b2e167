"""Einsum, against NumPy's."""

import numpy as np
import pytest

import tilesim as ts
from tests.support.running import evaluate
from tests.support.samples import whole_numbers
from tilesim import ops

STRATEGIES = "linear", "unwind", "search"


def check(equation, shapes, dtype=np.float32, **options):
    rng = np.random.default_rng(0)
    arrays = [whole_numbers(*shape, dtype=dtype, rng=rng) for shape in shapes]
    found = evaluate(lambda *xs: ops.einsum(equation, *xs), *arrays, **options)
    np.testing.assert_array_equal(found, np.einsum(equation, *arrays), strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("bA", [(3, 4)]),
        ("ii", [(5, 5)]),
        ("iji->ji", [(3, 4, 3)]),
        ("iiijj->ij", [(3, 3, 3, 2, 2)]),
        ("...ii ->...i", [(2, 4, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("i,i", [(70,), (70,)]),
        (",ij->", [(), (3, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j...->...", [(2, 3, 4), (4, 3)]),
        ("...i->i", [(3,)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
        ("ij,ij->ij", [(1, 1), (1, 3)]),
        ("ij,jk->ik", [(3, 0), (0, 5)]),
        ("ab,cd,bc,de,a->ea", [(2, 3), (4, 5), (3, 4), (5, 2), (2,)]),
    ],
)
def test_equations(equation, shapes):
    check(equation, shapes)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy(strategy):
    check("bqhd,bkhd->bhqk", [(2, 5, 3, 8), (2, 6, 3, 8)], strategy=strategy)


def test_integers_keep_their_dtype():
    check("ij,jk->k", [(3, 4), (4, 5)], np.int32)


def test_a_chain_takes_its_small_products_first():
    g = ts.Graph()
    shapes = {"a": (4000, 4), "b": (4, 4000), "c": (4000, 4)}
    g.output("y", ops.einsum("ij,jk,kl", *(g.input(*each, "float32") for each in shapes.items())))
    profile = ts.compile(g, ts.Target.named("mk2", tiles=8)).profile
    assert profile.fits
    assert {step.part for step in profile.steps if step.op == "einsum"} == {"matmul"}


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "names 1 operands, but has 2"),
        ("ij,jk", r"'j' has size 3 in 'x' \(3, 4\), and 4 elsewhere"),
        ("ii,jk", "'i' has size"),
        ("ijk,jk", "'ijk' does not name the axes of 'x'"),
        ("i.,jk", "must be letters"),
        ("ij,ij->k", "must name axes of the inputs"),
        ("ij,ij->ii", "each once"),
    ],
)
def test_refusals(equation, message):
    x = ts.Graph().input("x", (3, 4), "float32")
    with pytest.raises(ts.Error, match=message):
        ops.einsum(equation, x, x)
