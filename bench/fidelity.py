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
from tilesim.layouts.mappers import default_mapping
from tilesim.workloads import WORKLOADS

COLUMNS = "op", "arch", "dtype", "groups", "cycles", "total_memory_bytes"
DTYPES = {"half": "float16", "float": "float32"}


def clip_text_encoder(batch, tokens=77, width=768, heads=12, layers=12):
    g = ts.Graph()

    def weights(*shape):
        return g.constant(g.fresh_name("weight"), np.broadcast_to(np.float32(0.01), shape))

    def dense(x, outputs=width):
        return x @ weights(x.shape[-1], outputs) + weights(outputs)

    def by_head(x, *perm):
        return ops.transpose(ops.reshape(dense(x), (batch, tokens, heads, -1)), perm)

    def norm(x):
        return ops.layer_norm(x, weights(width), weights(width))

    x = ops.gather(weights(49_408, width), g.input("tokens", (batch, tokens), "int32"))
    x, mask = x + weights(tokens, width), weights(tokens, tokens)
    for _ in range(layers):
        normed = norm(x)
        scores = by_head(normed, 0, 2, 1, 3) @ by_head(normed, 0, 2, 3, 1) * 0.125
        mixed = ops.softmax(scores + mask) @ by_head(normed, 0, 2, 1, 3)
        x += dense(ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), x.shape))
        inner = dense(norm(x), 4 * width)
        x += dense(inner * ops.sigmoid(inner * 1.702))
    g.output("encoded", norm(x))
    return g


def decoding_profile(groups, tokens, features=128):
    """One query in each group. The operands are mapped linearly, so rearranging is included."""
    g, target = ts.Graph(), ts.Target.named("bow")

    def operand(name, *sizes):
        shape = (groups, *sizes)
        layout = default_mapping(ts.layouts.Region.of(shape), target.tiles, 2)
        return g.input(name, shape, "float16", layout)

    query, key = operand("query", 1, features), operand("key", tokens, features)
    value = operand("value", features, tokens)
    scores = query @ ops.transpose(key, (0, 2, 1)) * features**-0.5
    g.output("y", ops.softmax(scores) @ ops.transpose(value, (0, 2, 1)))
    return ts.compile(g, target).profile


NETWORKS = {**WORKLOADS, "clip": clip_text_encoder}


class Measured(NamedTuple):
    network: str
    workload: str
    dims: dict
    memory_proportion: float
    items_a_second: int
    chip: str = "c600"
    micro_batches: int | None = None  # of a step of training
    chips: int = 1
    most_error: float = 0.25
    replicas: int | None = None

    @property
    def name(self):
        steps = f"{self.micro_batches} x " if self.micro_batches else ""
        return f"{self.network}, {steps}{self.dims['batch']}"

    @property
    def seconds(self):
        return self.dims["batch"] * (self.micro_batches or 1) / self.items_a_second

    def profile(self, strategy="unwind"):
        graph = NETWORKS[self.workload](**self.dims)
        options = {"precision": "half", "partials": "half", "micro_batches": self.micro_batches}
        options["replicas"] = self.replicas
        if self.micro_batches:
            graph = ts.training(
                graph, "cross-entropy", "momentum", recompute=True, master_weights=False
            )
        target = ts.Target.named(self.chip, chips=self.chips * (self.replicas or 1))
        return ts.compile(
            graph, target, strategy, memory_proportion=self.memory_proportion, **options
        ).profile


# In half with half partials, from graphcore/PopRT's benchmarks and bytedance/ByteMLPerf's IPU
# reports. Neither gives the clock: a C600 at 1.5 GHz is presumed.
INFERENCE = [
    Measured("ResNet-50", "resnet50", {"batch": 1}, 0.6, 3119),
    Measured("ResNet-50", "resnet50", {"batch": 4}, 0.6, 7062),
    Measured("ResNet-50", "resnet50", {"batch": 80}, 0.6, 15_541),
    Measured("BERT-base", "bert", {"batch": 16}, 0.4, 4817),
    Measured("BERT-large", "bert", {"batch": 18, "layers": 24, "hidden": 1024}, 0.15, 1473),
    Measured("ViT-B/16", "vit", {"batch": 8}, 1.0, 2600),
    # The cause of this miss is not known, so the gate only keeps it from growing.
    Measured("CLIP text encoder", "clip", {"batch": 4}, 0.8, 2674, most_error=0.35),
]
# From Graphcore's MLPerf Training v1.1 logs, for one of 16 replicas and one of 64, and from its
# results page, for one of 4.
NORMED = {"batch": 20, "batch_norm": 1}
TRAINING = [
    Measured("ResNet-50 training", "resnet50", NORMED, 0.15, 1838, "mk2", 10, replicas=16),
    Measured("ResNet-50 training", "resnet50", NORMED, 0.15, 1688, "mk2", 3, replicas=64),
    Measured(
        "BERT-base training",
        "bert",
        {"batch": 32, "per_chip": 4},
        0.28,
        4098,
        "bow",
        512,
        4,
        replicas=4,
    ),
]
# Cycles on a Bow by groups and tokens, from graphcore-research/llm-inference-research.
DECODING = {
    (32, 1024): 38_513,
    (32, 4096): 87_996,
    (128, 2048): 152_513,
    (512, 1024): 250_262,
    (32, 16_384): 247_398,
}
MOST_MEDIAN_ERRORS = {"inference": 0.10, "training": 0.20, "decoding": 0.20}
CODE_BYTES = range(15_000, 100_001)  # of inference


def score_networks():
    """Print the table, and give the targets that it misses."""
    print(f"{'':30}{'ms':>8}{'silicon':>9} ratio{'fullest tile':>14}{'code':>9}")
    errors, misses = defaultdict(list), []

    def score(kind, name, profile, seconds, most_error):
        ratio = profile.seconds / seconds
        code = profile.memory.fullest_by_kind()["code_and_stack"]
        print(
            f"{name:30}{1e3 * profile.seconds:8.3f}{1e3 * seconds:9.3f}{ratio:6.2f}"
            f"{profile.max_tile_bytes:14,}{code:9,}"
        )
        errors[kind].append(abs(ratio - 1))
        if not profile.fits:
            misses.append(f"{name} does not fit")
        if abs(ratio - 1) > most_error:
            misses.append(f"{name} is off by more than {most_error:.0%}")
        if kind == "inference" and code not in CODE_BYTES:
            misses.append(f"{name} has {code:,} B of code, unlike any real network")

    for kind, rows in (("inference", INFERENCE), ("training", TRAINING)):
        for row in rows:
            score(kind, row.name, row.profile(), row.seconds, row.most_error)
    for (groups, tokens), cycles in DECODING.items():
        name, seconds = f"Decoding, {groups} x {tokens}", cycles / 1.85e9
        score("decoding", name, decoding_profile(groups, tokens), seconds, 0.25)
    errors["all"] = [error for found in errors.values() for error in found]
    for kind, found in errors.items():
        median = statistics.median(found)
        print(f"{kind}: median error {median:.1%}, worst {max(found):.1%}")
        if kind in MOST_MEDIAN_ERRORS and median > MOST_MEDIAN_ERRORS[kind]:
            misses.append(f"the median error of {kind} is over {MOST_MEDIAN_ERRORS[kind]:.0%}")
    return misses


def score_training_memory():
    """Print what is known of ResNet-50's step apart from its time, and give what is missed."""
    largest = TRAINING[0]._replace(dims=NORMED | {"batch": 22}, chip="bow").profile()
    print(f"ResNet-50 training, 10 x 22, which ran on a Bow: {largest.max_tile_bytes:,} B")
    step = ts.training(WORKLOADS["resnet50"](batch_norm=1), "cross-entropy", master_weights=False)
    code = ts.compile(step, "mk1", precision="half").profile.memory.code
    for part, real in (("vertex_state", 44_200), ("exchange_code", 46_200)):
        print(f"ResNet-50 training, 1, on Mk1: {part} {code[part].mean():,.0f} B, real {real:,} B")
    return [] if largest.fits else ["ResNet-50 training, 10 x 22 does not fit"]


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
    elif (misses := score_networks() + score_training_memory()) and args.check:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    try:
        main()
    except ts.Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
