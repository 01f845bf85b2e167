"""Print tilesim's cycles for gathers, scatters and SchNet blocks beside those of a Bow chip.

    python bench/graph_fidelity.py TABLE.csv [--op gather] [--rows odd] [--summary] [--check]

docs/targets.md says where the table is from.
"""

import argparse
import csv
import io
import math
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from fidelity import summary

import tilesim as ts
from tilesim import ops
from tilesim.base.files import read_text
from tilesim.layouts.mappers import default_mapping

TARGET = ts.Target.named("bow")
MEMORY_PROPORTION = 0.1
GAUSSIANS, CUTOFF = 50, 6.0
MOST_MEDIAN_ERROR = 0.20
ROWS = {"all": slice(None), "odd": slice(0, None, 2), "even": slice(1, None, 2)}


def linear(shape):
    return default_mapping(ts.layouts.Region.of(shape), TARGET.tiles, 4)


def carried(g, name, shape, dtype="float32"):
    """The loop that was timed carries its operands, and maps them linearly."""
    return g.input(name, shape, dtype, linear(shape))


def gather(g, rows, features, others):
    return ops.gather(carried(g, "x", (rows, features)), carried(g, "index", (others,), "int32"))


def scatter_add(g, rows, features, others):
    index = carried(g, "index", (rows,), "int32")
    return ops.scatter_add(carried(g, "x", (rows, features)), index, others)


def schnet_block(g, nodes, features, edges):
    def dense(x, bias=True):
        weight = np.broadcast_to(np.float32(0), (x.shape[1], features))
        y = x @ g.constant(g.fresh_name("weight"), weight)
        return y + g.constant(g.fresh_name("bias"), weight[0]) if bias else y

    def softplus(x):
        return ops.log1p(ops.exp(-ops.abs(x))) + ops.relu(x) - math.log(2)

    x, ends = carried(g, "x", (nodes, features)), carried(g, "ends", (2, edges), "int32")
    lengths, smeared = carried(g, "lengths", (edges,)), carried(g, "smeared", (edges, GAUSSIANS))
    envelope = 0.5 * (ops.cos(lengths * math.pi / CUTOFF) + 1.0)
    filters = dense(softplus(dense(smeared))) * envelope[:, None]
    messages = ops.gather(dense(x, bias=False), ends[0]) * filters
    return dense(softplus(dense(ops.scatter_add(messages, ends[1], nodes))))


OPS = {each.__name__: each for each in (gather, scatter_add, schnet_block)}


def profile(op, *sizes):
    """With the loop's two copies of the result: to the linear mapping, and once more there."""
    g = ts.Graph()
    result = OPS[op](g, *sizes)
    layout = linear(result.shape)
    g.output("result", ops.remap(ops.remap(result, layout), layout))
    return ts.compile(g, TARGET, "popart", memory_proportion=MEMORY_PROPORTION).profile


def score(args):
    """Print the table, and give the median error of each op."""
    ratios = defaultdict(list)
    rows = list(enumerate(csv.DictReader(io.StringIO(read_text(args.table, "table"))), 2))
    for line, row in rows[ROWS[args.rows]]:
        try:
            if args.op and row["op"] not in args.op.split(","):
                continue
            *sizes, theirs = (int(row[key]) for key in ("rows", "features", "others", "cycles"))
            ours = profile(row["op"], *sizes).cycles
        except (KeyError, TypeError, ValueError) as cause:
            raise ts.Error(f"{args.table}, line {line}: missing or bad value: {cause}") from None
        ratios[row["op"]].append(ours / theirs)
        if not args.summary:
            shape = "".join(f"{size:8,}" for size in sizes)
            print(f"{row['op']:14}{shape}{ours:10,}{theirs:10,}{ours / theirs:6.2f}")
    if not ratios:
        raise ts.Error(f"{args.table} has no rows to compare")
    print(f"{'':14}  rows median error  ratio lowest highest")
    for op, values in ratios.items():
        print(f"{op:14}{len(values):6} {summary(values)}")
    return {op: statistics.median(abs(each - 1) for each in ratios[op]) for op in ratios}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, help="with op, rows, features, others and cycles")
    parser.add_argument("--op", help="only these ops, as a comma list")
    parser.add_argument("--rows", choices=ROWS, default="all", help="only every other row")
    parser.add_argument("--summary", action="store_true", help="leave out the rows")
    parser.add_argument("--check", action="store_true", help="fail if an op misses its target")
    args = parser.parse_args()
    missed = [op for op, error in score(args).items() if error > MOST_MEDIAN_ERROR]
    if missed and args.check:
        sys.exit(f"the median error is over {MOST_MEDIAN_ERROR:.0%} for {', '.join(missed)}")


if __name__ == "__main__":
    try:
        main()
    except ts.Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
