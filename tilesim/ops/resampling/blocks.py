"""Trading channels for pixels, by views."""

from __future__ import annotations

from tilesim.base import limits
from tilesim.base.errors import Error, unknown
from tilesim.graph.tensor import Tensor
from tilesim.ops.operands import require_rank, tensor
from tilesim.ops.views.axes import reshape, transpose

__all__ = ["depth_to_space", "space_to_depth"]

# How the channel axis splits: into a block's row `i` and column `j`, and the channel `c`.
CHANNELS = {"DCR": "ijc", "CRD": "cij"}
IN_SPACE = "nchiwj"


def depth_to_space(x: Tensor, block: int, mode: str = "DCR") -> Tensor:
    """[N, C * block², H, W] as [N, C, H * block, W * block]. "CRD" is PyTorch's pixel shuffle."""
    block, in_depth = _checked("depth_to_space", x, block, mode)
    batch, depth, height, width = x.shape
    if depth % block**2:
        raise Error(f"depth_to_space: {block}² must divide the channels of {x.name!r} {x.shape}")
    sizes = dict(zip(IN_SPACE, (batch, depth // block**2, height, block, width, block)))
    moved = _rearranged(x, sizes, in_depth, IN_SPACE)
    return reshape(moved, (batch, sizes["c"], height * block, width * block))


def space_to_depth(x: Tensor, block: int, mode: str = "DCR") -> Tensor:
    """The inverse of `depth_to_space`."""
    block, in_depth = _checked("space_to_depth", x, block, mode)
    batch, channels, height, width = x.shape
    if height % block or width % block:
        raise Error(f"space_to_depth: {block} must divide H and W of {x.name!r} {x.shape}")
    sizes = dict(zip(IN_SPACE, (batch, channels, height // block, block, width // block, block)))
    moved = _rearranged(x, sizes, IN_SPACE, in_depth)
    return reshape(moved, (batch, channels * block**2, sizes["h"], sizes["w"]))


def _checked(name: str, x: Tensor, block: int, mode: str) -> tuple[int, str]:
    require_rank(name, "x", tensor(name, x), "N, C, H, W")
    if not isinstance(mode, str) or mode not in CHANNELS:
        raise unknown(f"{name} mode", mode, CHANNELS)
    return limits.integer(block, f"{name}: the block", 1), f"n{CHANNELS[mode]}hw"


def _rearranged(x: Tensor, sizes: dict[str, int], old: str, new: str) -> Tensor:
    return transpose(reshape(x, [sizes[axis] for axis in old]), [old.index(axis) for axis in new])
