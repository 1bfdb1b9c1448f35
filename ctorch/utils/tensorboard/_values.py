"""Turning tensors into the arrays and images that are logged."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from ctorch.frontend.tensor import Tensor


def as_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()


def as_pixels(images: Any, dataformats: str) -> Any:
    """`images` as bytes in the order NHWC, with colours. Floats run from 0 to 1."""
    array, given = as_array(images), dataformats.upper()
    if array.ndim != len(given) or not {"H", "W"} <= set(given) <= set("NCHW"):
        raise ValueError(
            f"an image of shape {list(array.shape)} does not fit dataformats {given!r}"
        )
    lacking = "".join(letter for letter in "NC" if letter not in given)
    array = array.reshape(array.shape + (1,) * len(lacking))
    array = array.transpose([(given + lacking).index(letter) for letter in "NHWC"])
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    return array.repeat(3, -1) if array.shape[-1] == 1 else array


def grid_of(pixels: Any, columns: int, rows: int) -> Any:
    count, height, width, channels = pixels.shape
    cells = np.zeros((rows, columns, height, width, channels), np.uint8)
    cells.reshape(-1, height, width, channels)[:count] = pixels
    return Image.fromarray(cells.swapaxes(1, 2).reshape(rows * height, columns * width, channels))
