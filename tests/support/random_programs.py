"""Seeded random programs of floats, with gradients, states, micro-batches and training.

A program is a list of steps, each a function of `ops` or of their NumPy twins. So it can be worked
out again in float64: for each run, and for finite differences. A step is left out where it has a
kink or is steep, since rounding may rightly change the result there.
"""

import re
from dataclasses import dataclass

import numpy as np

import tilesim as ts
from tests.support import oracle
from tests.support.float_moves import MOVES, ON_EMPTY, detached
from tests.support.random_graphs import SOAK_MOVES, RandomGraph
from tests.support.running import run_on_garbage
from tests.support.twins import NUMPY
from tilesim import ops

LARGEST_SIZE, LARGEST_VALUE, STEEPEST, MOST_CURVED = 1500, 30, 15, 30
# By precision: how far rounding may move an operand, and the error allowed in a result.
REACH = {"model": 1e-4, "half": 4e-3}
TOLERANCE = {"model": 1e-3, "half": 6e-2}
COUNTER = "dropout/step"
SPREADS = [
    *[{}] * 4,
    {"tensor_parallel": 2},
    {"tensor_parallel": 3, "weight_memory": "streaming"},
    {"weight_memory": "streaming", "io_tiles": 32},
]
# A backward pass has many ops, on which a whole search would take seconds.
SHORT = {
    "search": ts.Search("cycles", 20),
    "search-layouts": ts.Search("cycles", 20, keeps_constants=False),
    "search-memory": ts.Search("memory", 20),
}


class RoughError(Exception):
    """Rounding could change the result by much."""


@dataclass(eq=False)
class Slot:
    """A source, which has a kind and a way to draw its values, or else a step's result."""

    name: str
    shape: tuple
    kind: str = "step"
    draw: object = None
    function: object = None
    operands: tuple = ()

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return int(np.prod(self.shape))


class RandomProgram:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.tiles = int(rng.choice([1, 2, 3, 5, 8, 16, 37, 64, 200, 1472], p=[0.11] * 9 + [0.01]))
        self.precision = "half" if rng.random() < 0.15 else "model"
        self.micro_batches = [None, None, 1, 2, 3][rng.integers(5)]
        self.trains, self.recompute = rng.random() < 0.3, bool(rng.random() < 0.6)
        self.runs = 1 if self.trains else int(rng.integers(1, 4))
        while True:
            try:
                with np.errstate(all="ignore"):
                    self._draw_steps()
                    self._draw_ends()
                    self._work_out_passes()
                break
            except RoughError:
                continue
        self.graph, self.chips = self._graph(), self.pick([1, 1, 1, 1, 1, 1, 2, 3])
        self.starts_again = rng.random() < 0.25 and self.tiles < 200  # which is slow
        self.spread = np.random.default_rng([seed, 1]).choice(SPREADS)
        self.keep_float = []

    def source(self, shape, kind=None):
        kind = kind or str(self.rng.choice(["input", "constant", "state"], p=[0.4, 0.35, 0.25]))
        return self._add_source(shape, kind, lambda: self._floats(shape))

    def indices(self, shape, low, high):
        kind = "input" if self.rng.random() < 0.7 else "constant"
        return self._add_source(shape, kind, lambda: self.rng.integers(low, high, shape, np.int32))

    def partner(self, shape):
        """Floats of this shape: often some that the program already has."""
        known = [x for x in self._floating() if x.shape == tuple(shape)]
        return self.pick(known) if known and self.rng.random() < 0.5 else self.source(shape)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def step(self, function, *operands):
        arrays = [self._first[x] for x in operands]
        value = self._smooth_result(function, arrays)
        slot = Slot(f"t{len(self._first)}", value.shape, function=function, operands=operands)
        self._first[slot] = value
        return slot

    def _floats(self, shape):
        return np.float64(self.rng.uniform(-1.5, 1.5, shape).astype(np.float16))

    def _add_source(self, shape, kind, draw):
        slot = Slot(f"t{len(self._first)}", tuple(shape), kind, draw)
        self._first[slot] = np.asarray(draw())
        return slot

    def _floating(self):
        return [slot for slot, value in self._first.items() if value.dtype.kind == "f"]

    def _draw_steps(self):
        self.counter = Slot(COUNTER, (), "counter")
        self._first = {self.counter: np.array(0)}
        self.last = self.source(oracle.random_shape(self.rng), "constant" if self.trains else None)
        for _ in range(self.rng.integers(1, 8)):
            x = self.last if self.rng.random() < 0.8 else self.pick(self._floating())
            before = dict(self._first)
            try:
                self.last = self.pick(MOVES if x.size else ON_EMPTY)(self, x) or self.last
            except RoughError:
                self._first = before

    def _draw_ends(self):
        """What the states become, what is shown, and the weights of the sum to differentiate."""
        self.updates = {}
        for state in [x for x in self._first if x.kind == "state" and self.rng.random() < 0.9]:
            alike = [x for x in self._floating() if x.shape == state.shape and x is not state]
            if alike and self.rng.random() < 0.7:
                self.updates[state] = self.pick(alike)
            else:
                self.updates[state] = self.step(
                    lambda m, a, b: a * 0.5 + b, state, self.source(state.shape, "input")
                )
        self.shown = [
            self.last,
            *(self.pick(self._floating()) for _ in range(self.rng.integers(3))),
        ]
        self.seed = self._floats(self.last.shape)
        kinds = ["constant"] if self.trains else ["input", "constant", "state"]
        self.varied = [x for x in self._floating() if x.kind in kinds]
        if not self.trains and self.rng.random() < 0.25:
            self.varied = []

    def _smooth_result(self, function, arrays):
        reach, value = REACH[self.precision], np.asarray(function(NUMPY, *arrays), float)
        if value.size > LARGEST_SIZE or value.ndim > 5 or not (abs(value) < LARGEST_VALUE).all():
            raise RoughError
        for _ in range(2):
            nudges = [reach * self._direction(x.shape) * (x.dtype.kind == "f") for x in arrays]
            above, below = (
                function(NUMPY, *(x + (sign * d).astype(x.dtype) for x, d in zip(arrays, nudges)))
                for sign in (1, -1)
            )
            is_gentle = abs(above - below) <= 2 * STEEPEST * reach
            if not np.all(is_gentle & (abs(above + below - 2 * value) <= MOST_CURVED * reach**2)):
                raise RoughError
        return value

    def _direction(self, shape):
        return np.asarray(self.rng.uniform(0.5, 1, shape) * self.rng.choice([-1, 1], shape))

    def _work_out_passes(self):
        """Every slot's value in each micro-batch of each run, and the states after each."""
        self.passes, self.states, values = [], [], dict(self._first)
        for number in range(self.runs * (self.micro_batches or 1)):
            for slot in values:
                if slot.kind == "input" and number:
                    values[slot] = np.asarray(slot.draw())
                elif slot.kind == "step":
                    values[slot] = self._smooth_result(
                        slot.function, [values[x] for x in slot.operands]
                    )
            self.passes.append(values)
            values = values | {state: values[new] for state, new in self.updates.items()}
            values[self.counter] = np.array(number + 1)
            self.states.append({x: value for x, value in values.items() if x.kind == "state"})

    def _graph(self):
        g, tensors = ts.Graph(), {self.counter: None}  # dropout makes its own
        for slot, value in self._first.items():
            if slot.kind == "step":
                tensors[slot] = slot.function(ops, *(tensors[x] for x in slot.operands))
            elif slot is not self.counter:
                value = value.astype(np.float32) if value.dtype.kind == "f" else value
                is_pinned = self.rng.random() < 0.3
                layout = (
                    oracle.random_layout(self.rng, slot.shape, self.tiles) if is_pinned else None
                )
                first = (slot.shape, value.dtype) if slot.kind == "input" else (value,)
                tensors[slot] = getattr(g, slot.kind)(slot.name, *first, layout)
        for state, new in self.updates.items():
            g.update(tensors[state], tensors[new])
        y, xs = tensors[self.last], [tensors[x] for x in self.varied]
        if self.trains:
            loss = ops.sum(y * np.float32(self.seed))
            return ts.training(g, loss, "sgd", 1, xs, self.recompute)
        for number, slot in enumerate(self.shown):
            g.output(f"out{number}", tensors[slot])
        for slot, grad in zip(self.varied, ts.gradients(y, xs, self.seed)):
            g.output(f"grad {slot.name}", grad)
        return g

    def _slope(self, values, varied, direction, step=1e-6):
        """Of the seeded sum, as one source moves in a direction."""
        sums = []
        for sign in (1, -1):
            moved = values | {varied: values[varied] + sign * step * direction}
            for slot in values:
                if slot.kind == "step" and slot.function is not detached:
                    moved[slot] = np.asarray(
                        slot.function(NUMPY, *(moved[x] for x in slot.operands))
                    )
            sums.append(np.sum(moved[self.last] * self.seed))
        return (sums[0] - sums[1]) / (2 * step)

    def _compare(self, found, expected, what):
        allowed = TOLERANCE[self.precision] * max(np.abs(expected).max(initial=0), 1)
        np.testing.assert_allclose(
            np.float64(found), expected, 0, allowed, err_msg=what, strict=True
        )

    def _compare_gradient(self, found, passes, varied):
        """With the mean over `passes` of the differences, along two random directions."""
        assert found.shape == varied.shape
        size = max(np.linalg.norm(found), np.sqrt(found.size) / 4, 1)
        for _ in range(2):
            direction = self._direction(varied.shape)
            expected = np.mean([self._slope(values, varied, direction) for values in passes])
            error = abs(np.sum(found * direction) - expected) / TOLERANCE[self.precision]
            assert error <= size, (
                f"{varied.name} has slope {np.sum(found * direction)}, not {expected}"
            )

    def check(self, strategy, inplace):
        """Compare each run's outputs, gradients and states with NumPy's.

        A run in half may be refused, but the way out that the refusal names must then work.
        """
        while True:
            try:
                return self._check(strategy, inplace)
            except ts.Error as refusal:
                named = re.match(r"half precision .* keep_float=\['(.*)'\]", str(refusal))
                if named is None or named[1] in self.keep_float:
                    raise
                self.keep_float.append(named[1])

    def _check(self, strategy, inplace):
        chips = self.chips * self.spread.get("tensor_parallel", 1)
        tiles = self.tiles + self.spread.get("io_tiles", 0)
        target = ts.Target.named("mk2", tiles=tiles, chips=chips)
        options = {"precision": self.precision, "micro_batches": self.micro_batches, **self.spread}
        options["keep_float"] = self.keep_float
        plan = ts.compile(self.graph, target, SHORT.get(strategy, strategy), inplace, **options)
        for run in range(self.runs):
            self._check_run(plan, run)
        if self.starts_again:
            plan.reset()
            feeds, results = self._check_run(plan, 0)
            streams = plan._placement.schedule.inputs
            on_tiles = {name: np.asarray(feeds[name], streams[name].dtype) for name in feeds}
            for name, strict in run_on_garbage(plan, on_tiles).items():
                np.testing.assert_array_equal(np.ravel(strict), np.ravel(results[name]), name)
        return plan

    def _check_run(self, plan, run):
        count = self.micro_batches or 1
        passes, leading = self.passes[run * count : (run + 1) * count], self.micro_batches
        inputs = {x.name: [each[x] for each in passes] for x in self._first if x.kind == "input"}
        feeds = {
            name: np.stack(arrays) if leading else arrays[0] for name, arrays in inputs.items()
        }
        results = plan.run(feeds, allow_overflow=True)
        for number, values in enumerate(passes):
            self._check_pass({k: y[number] if leading else y for k, y in results.items()}, values)
        for state, expected in self.states[(run + 1) * count - 1].items():
            self._compare(plan.state(state.name), expected, f"state {state.name}")
        for weight in self.varied if self.trains else ():
            self._compare_gradient(self._first[weight] - plan.state(weight.name), passes, weight)
        return feeds, results

    def _check_pass(self, results, values):
        if self.trains:
            terms = values[self.last] * self.seed
            error = abs(results["loss"] - terms.sum())
            assert error <= TOLERANCE[self.precision] * max(np.linalg.norm(terms), 1), "the loss"
            return
        for number, slot in enumerate(self.shown):
            self._compare(results[f"out{number}"], values[slot], f"out{number}")
        for slot in self.varied:
            self._compare_gradient(results[f"grad {slot.name}"], [values], slot)


def soak_case(seed):
    """Even seeds give exact graphs, and odd ones programs of floats."""
    return RandomProgram(seed) if seed % 2 else RandomGraph(seed, more_moves=SOAK_MOVES)
