"""Each figure that the benchmarks report: one measurement over another, with its goal."""

from typing import NamedTuple

SHIFTS = ("square", "wide", "square_to_input", "wide_to_input")


class Ratio(NamedTuple):
    label: str
    over: str
    under: str
    at_least: float | None = None
    at_most: float | None = None


def _shift(variant):
    larger, smaller = f"shift[{variant}-512]", f"shift[{variant}-128]"
    return Ratio(f"compile: shift, {variant}, n = 512 / 128", larger, smaller, at_most=16)


RATIOS = [
    Ratio("image-pipeline: NumPy / tilesim", "image_numpy", "image[unwind]", at_least=8),
    Ratio("image-pipeline: torch / tilesim", "image_torch", "image[unwind]", at_least=1.3),
    Ratio("image-pipeline: linear / unwind", "image[linear]", "image[unwind]", at_most=2),
    Ratio("image-pipeline: tilesim / plain copy", "image[unwind]", "image_plain_copy", at_most=1.3),
    Ratio("image-pipeline: one thread / two", "image_one_thread", "image[unwind]", at_least=1.7),
    Ratio(
        "spline-weighting: torch-spline-conv / tilesim", "weighting_peer", "weighting", at_least=100
    ),
    Ratio(
        "spline-weighting: matmul-then-gather / tilesim",
        "weighting_gather",
        "weighting",
        at_least=5,
    ),
    Ratio("spline-weighting: one thread / two", "weighting_one_thread", "weighting", at_least=1.7),
    Ratio("spline-conv: torch-spline-conv / tilesim", "layer_peer", "layer", at_least=20),
    *(
        Ratio(f"{name}: training step / forward", f"step[{name}]", f"forward[{name}]", at_most=5)
        for name in ("spline-conv", "resnet50", "bert")
    ),
    Ratio(
        "spline-conv's step: torch-spline-conv / tilesim",
        "spline_step_peer",
        "step[spline-conv]",
        at_least=20,
    ),
    Ratio("ResNet-50: run / sgemm of the same FLOPs", "network[resnet50-model]", "resnet_sgemm"),
    Ratio(
        "ResNet-50: compile / ONNX Runtime",
        "resnet_compile",
        "onnx_runtime[resnet50]",
        at_most=30,
    ),
    Ratio(
        "ResNet-50: compile batch 10 / batch 1",
        "resnet_compile_batch_10",
        "resnet_compile",
        at_most=3,
    ),
    Ratio("compile: 100 times the pixels", "pixels[100]", "pixels[1]", at_most=3),
    Ratio("compile: 5,000 views / 500", "chain[views-5000]", "chain[views-500]", at_most=15),
    Ratio(
        "compile: 1,000 diamonds / 100", "chain[diamonds-1000]", "chain[diamonds-100]", at_most=15
    ),
    Ratio(
        "compile: sum over axis 0 / matmul", "column_sum", "square_matmul[3000-1472]", at_most=10
    ),
    Ratio(
        "compile: softmax over axis 0 / matmul, 8,192 tiles",
        "column_softmax",
        "square_matmul[8192-8192]",
    ),
    Ratio(
        "compile: 4,000 added inputs / 400", "added_inputs[4000]", "added_inputs[400]", at_most=15
    ),
    *map(_shift, SHIFTS),
    Ratio(
        "refusal of a reshape / compile of a matmul",
        "refused_reshape",
        "square_matmul[3000-1472]",
        at_most=10,
    ),
    Ratio(
        "refusal of a split / compile of a matmul",
        "refused_split",
        "square_matmul[3000-1472]",
        at_most=1,
    ),
]
