"""Print tilesim's cycles and total memory beside Poplar's, for a table of its benchmark results.

    python bench/fidelity.py TABLE.csv [--op gemm,fc] [--arch mk2] [--summary]

docs/targets.md describes the table and the comparison.
"""

import argparse
import csv
import io
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import tilesim as ts
from tilesim import ops
from tilesim.files import read_text

COLUMNS = "op", "arch", "dtype", "groups", "cycles", "total_memory_bytes"
DTYPES = {"half": "float16", "float": "float32"}


def product(dtype, groups, m, k, n, add=False):
    g = ts.Graph()
    y = g.input("a", (groups, m, k), dtype) @ g.input("b", (groups, k, n), dtype)
    g.output("y", y + g.input("c", y.shape, dtype) if add else y)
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
    g.output("y", ops.conv(x, weight, None, stride, list(zip(lower, upper)), groups=groups))
    return g


def passes(row):
    """The graphs that stand for a row, with how many times each runs."""
    dtype, groups = DTYPES[row["dtype"]], int(row["groups"])
    if row["op"] == "conv":
        return [(convolution(row, dtype, groups), 3)]
    m, k, n = (int(row[size]) for size in "mkn")
    if row["op"] == "gemm":
        return [(product(dtype, groups, m, k, n, add=True), 1)]
    if row["op"] == "fc":
        return [(product(dtype, groups, *sizes), 1) for sizes in ((m, k, n), (m, n, k), (k, m, n))]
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--op", help="only these ops, as a comma list")
    parser.add_argument("--arch", help="only these chips, as a comma list")
    parser.add_argument("--summary", action="store_true", help="leave out the rows")
    args = parser.parse_args()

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


if __name__ == "__main__":
    try:
        main()
    except ts.Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
