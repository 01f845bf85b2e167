"""Print tilesim's figures beside those of real chips, or beside Poplar's own estimates.

    python bench/fidelity.py [--check]
    python bench/fidelity.py TABLE.csv [--op gemm,fc] [--arch mk2] [--summary]

docs/targets.md describes both comparisons.
"""

import argparse
import csv
import io
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tilesim as ts
from tilesim import ops
from tilesim.base.files import read_text
from tilesim.workloads import WORKLOADS

COLUMNS = "op", "arch", "dtype", "groups", "cycles", "total_memory_bytes"
DTYPES = {"half": "float16", "float": "float32"}


class Measured(NamedTuple):
    network: str
    workload: str
    dims: dict
    memory_proportion: float
    items_a_second: int
    chip: str = "c600"
    micro_batches: int | None = None  # of a step of training
    chips: int = 1

    @property
    def seconds(self):
        return self.dims["batch"] * (self.micro_batches or 1) / self.items_a_second

    def profile(self, strategy="unwind"):
        graph = WORKLOADS[self.workload](**self.dims)
        options = {"precision": "half", "partials": "half", "micro_batches": self.micro_batches}
        if self.micro_batches:
            graph = ts.training(
                graph, "cross-entropy", "momentum", recompute=True, master_weights=False
            )
        target = ts.Target.named(self.chip, chips=self.chips)
        return ts.compile(
            graph, target, strategy, memory_proportion=self.memory_proportion, **options
        ).profile


# In half with half partials, from graphcore/PopRT's benchmarks and bytedance/ByteMLPerf's IPU
# reports. Neither gives the clock: a C600 at 1.5 GHz is presumed.
INFERENCE = [
    Measured("ResNet-50", "resnet50", {"batch": 4}, 0.6, 7062),
    Measured("ResNet-50", "resnet50", {"batch": 80}, 0.6, 15_541),
    Measured("BERT-base", "bert", {"batch": 16}, 0.4, 4817),
    Measured("BERT-large", "bert", {"batch": 18, "layers": 24, "hidden": 1024}, 0.15, 1473),
    Measured("ViT-B/16", "vit", {"batch": 8}, 1.0, 2600),
]
# From Graphcore's MLPerf Training v1.1 logs, for one of 16 replicas, and from its results page,
# for one of 4.
TRAINING = [
    Measured(
        "ResNet-50 training", "resnet50", {"batch": 20, "batch_norm": 1}, 0.15, 1838, "mk2", 10
    ),
    Measured("BERT-base training", "bert", {"batch": 32, "per_chip": 4}, 0.28, 4098, "bow", 512, 4),
]
MOST_MEDIAN_ERROR, MOST_ERROR = 0.10, 0.25
CODE_BYTES = range(15_000, 100_001)  # of inference


def score_networks():
    """Print the table, and give the targets that it misses."""
    print(f"{'':24}{'ms':>8}{'silicon':>9} ratio{'fullest tile':>14}{'code':>9}")
    errors, misses = [], []
    for row in (*INFERENCE, *TRAINING):
        profile, name = row.profile(), f"{row.network} x {row.dims['batch']}"
        ratio = profile.seconds / row.seconds
        code = profile.memory.fullest_by_kind()["code_and_stack"]
        print(
            f"{name:24}{1e3 * profile.seconds:8.3f}{1e3 * row.seconds:9.3f}{ratio:6.2f}"
            f"{profile.max_tile_bytes:14,}{code:9,}"
        )
        if not profile.fits:
            misses.append(f"{name} does not fit")
        if abs(ratio - 1) > MOST_ERROR:
            misses.append(f"{name} is off by more than {MOST_ERROR:.0%}")
        if row in TRAINING:
            continue
        errors.append(abs(ratio - 1))
        if code not in CODE_BYTES:
            misses.append(f"{name} has {code:,} B of code, unlike any real network")
    print(f"inference: median error {statistics.median(errors):.1%}, worst {max(errors):.1%}")
    if statistics.median(errors) > MOST_MEDIAN_ERROR:
        misses.append(f"the median error is over {MOST_MEDIAN_ERROR:.0%}")
    return misses


def product(dtype, groups, m, k, n, add=False, beside=0):
    """As in Poplar's benchmarks, the operands stay, and so do `beside` elements of other passes."""
    g = ts.Graph()
    a, b = g.input("a", (groups, m, k), dtype), g.input("b", (groups, k, n), dtype)
    y = a @ b
    g.output("y", y + g.input("c", y.shape, dtype) if add else y)
    for tensor in (a, b, g.input("other", (groups, beside), dtype)):
        g.output(f"{tensor.name} kept", tensor)
    return g


def convolution(row, dtype, groups):
    field, kernel, stride, lower, upper = (
        [int(size) for size in row[key].split("x")]
        for key in ("field", "kernel", "stride", "pad_lower", "pad_upper")
    )
    ins, outs = int(row["in_chans_per_group"]), int(row["out_chans_per_group"])
    g = ts.Graph()
    x = g.input("x", (int(row["batch"]), groups * ins, *field), dtype)
    weight = g.input("weight", (groups * outs, ins, *kernel), dtype)
    y = ops.conv(x, weight, None, stride, list(zip(lower, upper)), groups=groups)
    x_grad, weight_grad = ts.gradients(y, [x, weight], g.input("y_grad", y.shape, dtype))
    g.output("y", y)
    g.output("x_grad", x_grad)
    g.output("updated", ops.multiply_add(weight_grad, -0.01, weight))
    return g


def passes(row):
    """The graphs that stand for a row, with how many times each runs."""
    dtype, groups = DTYPES[row["dtype"]], int(row["groups"])
    if row["op"] == "conv":
        return [(convolution(row, dtype, groups), 1)]
    m, k, n = (int(row[size]) for size in "mkn")
    if row["op"] == "gemm":
        return [(product(dtype, groups, m, k, n, add=True), 1)]
    if row["op"] == "fc":
        # The layer has its weights, its input and its output, and the gradients of the last two.
        shapes = (m, k, n), (m, n, k), (k, m, n)
        return [(product(dtype, groups, *sizes, beside=m * (k + n)), 1) for sizes in shapes]
    raise ValueError(f"unknown op {row['op']!r}")


def simulate(row):
    """Cycles of all passes, and the memory of the largest. Poplar's `fc` rows count no code."""
    profiles = [(ts.compile(g, row["arch"]).profile, times) for g, times in passes(row)]
    code = [p.memory.by_kind["code_and_stack"].sum() * (row["op"] == "fc") for p, _ in profiles]
    memory = max(p.total_bytes - int(uncounted) for (p, _), uncounted in zip(profiles, code))
    return sum(p.cycles * times for p, times in profiles), memory


def describe(row):
    if row["op"] != "conv":
        return f"{row['groups']} x [{row['m']}, {row['k']}] @ [{row['k']}, {row['n']}]"
    channels = f"{row['in_chans_per_group']}>{row['out_chans_per_group']}"
    return f"{row['groups']} x {channels} {row['field']} k{row['kernel']} s{row['stride']}"


def summary(ratios):
    error = statistics.median(abs(ratio - 1) for ratio in ratios)
    return f"{error:12.1%} {np.median(ratios):6.2f} {min(ratios):6.2f} {max(ratios):7.2f}"


def score_table(args):
    ratios = defaultdict(list)
    rows = csv.DictReader(io.StringIO(read_text(args.table, "table")))
    if missing := [column for column in COLUMNS if column not in (rows.fieldnames or ())]:
        raise ts.Error(
            f"{args.table}: its first line must name these columns, with commas: {missing}"
        )
    if not args.summary:
        print(f"{'':52}{'cycles':>10}{'Poplar':>10} ratio{'bytes':>13}{'Poplar':>13} ratio")
    for row in rows:
        try:
            if any(
                only and row[key] not in only.split(",")
                for key, only in (("op", args.op), ("arch", args.arch))
            ):
                continue
            theirs, ours = (int(row["cycles"]), int(row["total_memory_bytes"])), simulate(row)
        except (KeyError, TypeError, ValueError) as cause:
            raise ts.Error(
                f"{args.table}, line {rows.line_num}: missing or bad value: {cause}"
            ) from None
        pair = [mine / other for mine, other in zip(ours, theirs)]
        for ops_of in {row["op"], "conv" if row["op"] == "conv" else "gemm+fc"}:
            ratios[row["arch"], ops_of].append(pair)
        if not args.summary:
            print(
                f"{row['op']:5}{row['arch']:4}{row['dtype']:6}{describe(row):37}"
                f"{ours[0]:10,}{theirs[0]:10,}{pair[0]:6.2f}{ours[1]:13,}{theirs[1]:13,}{pair[1]:6.2f}"
            )
    if not ratios:
        raise ts.Error(f"{args.table} has no rows to compare")
    print(f"\n{'':24}  rows median error  ratio lowest highest")
    for (arch, op), pairs in sorted(ratios.items()):
        for figure, values in zip(("cycles", "memory"), zip(*pairs)):
            print(f"{arch:5}{op:9}{figure:10}{len(values):6} {summary(values)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, nargs="?", help="Poplar's benchmark results")
    parser.add_argument("--op", help="only these ops, as a comma list")
    parser.add_argument("--arch", help="only these chips, as a comma list")
    parser.add_argument("--summary", action="store_true", help="leave out the rows")
    parser.add_argument("--check", action="store_true", help="fail if the networks miss a target")
    args = parser.parse_args()
    if args.table:
        score_table(args)
    elif (misses := score_networks()) and args.check:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    try:
        main()
    except ts.Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
