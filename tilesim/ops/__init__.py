"""The ops. Where NumPy has a function of the same name, they follow its rules."""

import inspect as _inspect
import typing as _typing

from tilesim.graph import tensor as _tensor
from tilesim.ops.contractions import einsum as einsum
from tilesim.ops.dropout_masks import dropout as dropout
from tilesim.ops.elementwise.activations import *
from tilesim.ops.elementwise.arithmetic import *
from tilesim.ops.elementwise.comparisons import *
from tilesim.ops.elementwise.functions import cast as cast
from tilesim.ops.elementwise.logic import *
from tilesim.ops.elementwise.piecewise import *
from tilesim.ops.elementwise.rounding import *
from tilesim.ops.elementwise.transcendental import *
from tilesim.ops.elementwise.trigonometric import *
from tilesim.ops.image import normalize_image as normalize_image
from tilesim.ops.indexing.coordinates import *
from tilesim.ops.indexing.elements import *
from tilesim.ops.indexing.masks import *
from tilesim.ops.indexing.offsets import *
from tilesim.ops.indexing.tables import *
from tilesim.ops.loops.scans import scan as scan
from tilesim.ops.losses import *
from tilesim.ops.normalization.batch import batch_norm as batch_norm
from tilesim.ops.normalization.batch import batch_norm_training as batch_norm_training
from tilesim.ops.normalization.group import *
from tilesim.ops.normalization.layer import layer_norm as layer_norm
from tilesim.ops.normalization.norms import *
from tilesim.ops.normalization.softmax import softmax as softmax
from tilesim.ops.quantization.bit_fields import *
from tilesim.ops.quantization.products import *
from tilesim.ops.quantization.scales import *
from tilesim.ops.recurrent.cells import *
from tilesim.ops.reductions.cumulative import *
from tilesim.ops.reductions.extremes import *
from tilesim.ops.reductions.logarithms import *
from tilesim.ops.reductions.reduce import *
from tilesim.ops.resampling.blocks import *
from tilesim.ops.resampling.resize import resize as resize
from tilesim.ops.splines.basis import spline_basis as spline_basis
from tilesim.ops.splines.weighting import spline_weighting as spline_weighting
from tilesim.ops.transformers.attention import *
from tilesim.ops.transformers.rotary import rotary_embedding as rotary_embedding
from tilesim.ops.views import slices as _slicing
from tilesim.ops.views.axes import *
from tilesim.ops.views.detach import detach as detach
from tilesim.ops.views.remap import remap as remap
from tilesim.ops.views.slices import concat as concat
from tilesim.ops.views.slices import pad as pad
from tilesim.ops.views.slices import split as split
from tilesim.ops.windows.convolution import conv as conv
from tilesim.ops.windows.convolution import conv_transpose as conv_transpose
from tilesim.ops.windows.derived_pools import *
from tilesim.ops.windows.matrices import matmul as matmul
from tilesim.ops.windows.pools import *

_tensor.Tensor.operators = _tensor.Operators(
    add=add,
    subtract=subtract,
    multiply=multiply,
    divide=divide,
    power=power,
    matmul=matmul,
    less=less,
    less_equal=less_equal,
    greater=greater,
    greater_equal=greater_equal,
    negative=negative,
    subscript=_slicing.index,
    sum=sum,
)

if not _typing.TYPE_CHECKING:  # a type checker follows the imports
    __all__ = sorted(name for name, each in globals().items() if _inspect.isfunction(each))
