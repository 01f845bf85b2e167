"""What saved models call each composite op, and its fields in their order.

Users' files hold these words, so they stay when a class or a field is renamed. A new field needs a
default, which the files without its keyword get.
"""

from tilesim.formats.onnx.composites import saved_as
from tilesim.ops import contractions, fourier, losses, optimizers
from tilesim.ops.indexing import coordinates, elements, masks
from tilesim.ops.normalization import batch, group, layer, moments, norms, softmax
from tilesim.ops.quantization import products, scales
from tilesim.ops.recurrent import cells
from tilesim.ops.reductions import extremes, logarithms
from tilesim.ops.resampling import points, resize
from tilesim.ops.splines import basis_gradient
from tilesim.ops.transformers import attention, rotary

GROUPS = "groups", "epsilon", "scaled", "biased", "gives_statistics"
CELLS = "roles", "direction", "activations", "limit"
SAMPLES = "stretches", "mode", "coordinates", "rounding"
FILTER = "cubic_coefficient", "exclude_outside", "antialias", "fill"
MASKS = "past", "behind", "ahead", "has_mask", "has_lengths"

saved_as("GatherElements", elements.GatherElements, "axis")
saved_as("GatherNd", coordinates.GatherNd, "batch_dims")
saved_as("OneHot", masks.OneHot, "depth", "axis")
saved_as("ScatterElements", elements.ScatterElements, "axis", "reduction")
saved_as("ScatterNd", coordinates.ScatterNd, "reduction")
saved_as("Triangle", masks.Triangle, "upper", "diagonal")

saved_as("BatchNorm", batch.BatchNorm, "epsilon")
saved_as("BatchNormGradient", batch.BatchNormGradient, "epsilon")
saved_as("BatchNormTraining", batch.BatchNormTraining, "epsilon")
saved_as("GroupNorm", group.GroupNorm, *GROUPS)
saved_as("InstanceNorm", group.InstanceNorm, *GROUPS)
saved_as("LayerNorm", layer.LayerNorm, "axes", "epsilon", "scaled", "biased")
saved_as("LocalResponseNorm", norms.LocalResponseNorm, "size", "alpha", "beta", "bias")
saved_as("LpNormalize", norms.LpNormalize, "axes", "p")
saved_as("RmsNorm", norms.RmsNorm, "axes", "epsilon")
saved_as("RunningAverage", batch.RunningAverage, "old_share", "new_share")
saved_as("Softmax", softmax.Softmax, "axes")
saved_as("SoftmaxGradient", softmax.SoftmaxGradient, "axes")
saved_as("Standardize", moments.Standardize, "axes", "epsilon")
saved_as("StandardizeGradient", moments.StandardizeGradient, "axes")
saved_as("TrackedBatchNorm", batch.TrackedBatchNorm, "epsilon", "momentum")

saved_as("ConvInteger", products.ConvInteger, "strides", "padding", "dilations", "groups")
saved_as("Dequantize", scales.Dequantize, "axis", "block_size", "dtype")
saved_as("DynamicQuantize", scales.DynamicQuantize)
saved_as("MatmulInteger", products.MatmulInteger)
saved_as("Quantize", scales.Quantize, "axis", "block_size")

saved_as("ArgExtreme", extremes.ArgExtreme, "largest", "axis", "keepdims", "last")
saved_as("Hardmax", extremes.Hardmax, "axis")
saved_as("LogSoftmax", logarithms.LogSoftmax, "axes")
saved_as("LogSumExp", logarithms.LogSumExp, "axes", "keepdims")
saved_as("TopK", extremes.TopK, "count", "axis", "largest")

saved_as("Attention", attention.Attention, "scale", "softcap", *MASKS, "stage")
saved_as("Dft", fourier.Dft, "length", "inverse", "onesided")
saved_as("Einsum", contractions.Einsum, "terms", "result")
saved_as("GridSample", points.GridSample, "mode", "padding", "align_corners")
saved_as("Gru", cells.Gru, *CELLS, "linear_before_reset")
saved_as("Lstm", cells.Lstm, *CELLS, "input_forget")
saved_as("Resize", resize.Resize, *SAMPLES, *FILTER)
saved_as("Rnn", cells.Rnn, *CELLS)
saved_as("RotaryEmbedding", rotary.RotaryEmbedding, "interleaved")
saved_as("SplineBasisGradient", basis_gradient.SplineBasisGradient, "degree")

saved_as("AdamStep", optimizers.Adam, "clips", "decays")
saved_as("AdamwStep", optimizers.Adamw, "clips", "decays")
saved_as("CrossEntropy", losses.CrossEntropy)
saved_as("MomentumStep", optimizers.Momentum, "clips", "decays")
saved_as("MseLoss", losses.MseLoss)
saved_as("SgdStep", optimizers.Sgd, "clips", "decays")
