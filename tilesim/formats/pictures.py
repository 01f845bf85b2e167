"""Pictures as arrays of pixels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tilesim.dtypes import Array
from tilesim.errors import Error

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
WHITE_16 = 65_535
LEVELS_PER_BYTE = WHITE_16 // 255


def read_picture(path: Path, channels: int, sixteen_bits: bool = False) -> Array:
    """Upright `[height, width, channels]` pixels from 0 to 255.

    With `sixteen_bits`, a 16-bit grey picture keeps its values.
    """
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
        assert picture is not None
        if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
            return _deep_grey(picture, channels, sixteen_bits)
        # RGBA is the one mode that every other converts to, whatever its kind of transparency.
        return np.atleast_3d(np.asarray(picture.convert("RGBA").convert(MODES[channels])))
    except UnidentifiedImageError:
        raise Error(f"cannot read {path}: it is not a picture, a .npy or a .npz file") from None
    except Exception as cause:  # each of Pillow's decoders fails in its own way
        raise Error(f"cannot read {path}: {getattr(cause, 'strerror', None) or cause}") from None


def _deep_grey(picture: Image.Image, channels: int, sixteen_bits: bool) -> Array:
    """Pillow's own conversion would clip these at 255, which turns most of them white."""
    grey = np.asarray(picture)
    if picture.mode == "F" or grey.min() < 0 or grey.max() > WHITE_16:
        raise ValueError("its 32-bit pixels have no standard range; save them as a .npy file")
    if sixteen_bits:
        grey = grey.astype(np.uint16)
    else:
        grey = np.rint(grey / LEVELS_PER_BYTE).astype(np.uint8)
    opaque = np.full_like(grey, np.iinfo(grey.dtype).max)
    return np.stack([grey, grey, grey, opaque][:channels], axis=-1)
