"""Pictures as arrays of pixels."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tilesim.base.dtypes import Array
from tilesim.base.errors import Error

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
WHITE_16 = 65_535
WHITE_8 = 255


def read_picture(path: Path, channels: int, sixteen_bits: bool = False) -> Array:
    """Upright `[height, width, channels]` pixels from 0 to 255.

    With `sixteen_bits`, a 16-bit grey picture keeps its values.
    """
    try:
        # Given a path, Pillow maps a plain TIFF into memory with its turned size, and scrambles it.
        with path.open("rb") as file, Image.open(file) as stored:
            if (frames := getattr(stored, "n_frames", 1)) > 1:
                warnings.warn(f"{path} has {frames:,} frames; only the first is used", stacklevel=2)
            picture = ImageOps.exif_transpose(stored)
        assert picture is not None
        if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
            white = _white(stored, picture)
            return _deep_grey(np.asarray(picture), white, channels, sixteen_bits)
        # RGBA is the one mode that every other converts to, whatever its kind of transparency.
        return np.atleast_3d(np.asarray(picture.convert("RGBA").convert(MODES[channels])))
    except UnidentifiedImageError:
        raise Error(f"cannot read {path}: it is not a picture, a .npy or a .npz file") from None
    except Exception as cause:  # each of Pillow's decoders fails in its own way
        raise Error(f"cannot read {path}: {getattr(cause, 'strerror', None) or cause}") from None


def _white(stored: Image.Image, picture: Image.Image) -> int:
    """Pillow widens some 16-bit formats to 32 bits. Those that store 32 have no set white."""
    grey = np.asarray(picture)
    white = WHITE_16 if picture.mode != "I" or stored.format in ("PNG", "PPM") else WHITE_8
    if picture.mode == "F" or grey.min() < 0 or grey.max() > white:
        raise ValueError(
            "its 32-bit pixels have no standard range; save them with 8 or 16 bits, or as .npy"
        )
    return white


def _deep_grey(grey: Array, white: int, channels: int, sixteen_bits: bool) -> Array:
    """Pillow's own conversion would clip these at 255, which turns most of them white."""
    if sixteen_bits:
        grey = grey.astype(np.uint16)
    else:
        grey = np.rint(grey / (white // WHITE_8)).astype(np.uint8)
    opaque = np.full_like(grey, np.iinfo(grey.dtype).max)
    return np.stack([grey, grey, grey, opaque][:channels], axis=-1)
