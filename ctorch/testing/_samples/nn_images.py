"""Samples of convolution, pooling, padding and resizing."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import float32, int64
from ctorch.testing._sample import Input
from ctorch.testing._samples.nn_support import WIDE, constant, functional

_IMAGE, _SEQUENCE = (2, 4, 7, 8), (2, 4, 9)

_IMPOSSIBLE: list[dict[str, Any]] = [{"groups": 3}, {"stride": 0}, {"padding": -1}]

_CONVOLUTIONS = [
    functional("conv2d", [(1, 2, 4, 3), (3, 2, 2, 2), (3,)], padding=1, dtypes=[int64]),
    functional("conv2d", [_IMAGE, (6, 4, 3, 3), (6,)], padding=1),
    functional("conv2d", [_IMAGE, (5, 4, 1, 1)], stride=2),
    functional("conv2d", [_IMAGE, (8, 1, 3, 3)], groups=4, dtypes=WIDE),
    functional("conv2d", [_IMAGE, (6, 2, 3, 2), (6,)], stride=(2, 3), dilation=(2, 1), groups=2),
    functional("conv2d", [(4, 5, 6), (3, 4, 2, 4)], padding="same", dtypes=WIDE),
    functional("conv2d", [(0, 4, 5, 5), (3, 4, 3, 3), (3,)], dtypes=WIDE),
    functional("conv2d", [_IMAGE, (6, 3, 3, 3)], raises=RuntimeError),
    functional("conv2d", [_IMAGE, (6, 4, 9, 3)], raises=RuntimeError),
    functional("conv2d", [_IMAGE, (6, 4, 3, 3), (5,)], raises=RuntimeError),
    functional("conv1d", [_SEQUENCE, (6, 2, 3), (6,)], stride=2, padding=1, dilation=2, groups=2),
    functional("conv1d", [(4, 9), (3, 4, 4)], padding="same", dtypes=WIDE),
    functional("conv1d", [_IMAGE, (3, 4, 4)], raises=RuntimeError),
    functional("conv_transpose2d", [(2, 4, 3, 4), (4, 3, 4, 4), (3,)], stride=2, padding=1),
    functional(
        "conv_transpose2d",
        [(4, 3, 4), (4, 3, 3, 2)],
        stride=(2, 1),
        output_padding=(1, 2),
        groups=2,
        dilation=(1, 3),
        dtypes=WIDE,
    ),
    functional("conv_transpose2d", [_IMAGE, (3, 4, 2, 2)], raises=RuntimeError),
    functional("conv_transpose2d", [_IMAGE, (4, 4, 2, 2)], output_padding=1, raises=RuntimeError),
    *(
        functional("conv_transpose2d", [_IMAGE, (4, 4, 2, 2)], raises=RuntimeError, **options)
        for options in _IMPOSSIBLE
    ),
    functional("conv_transpose1d", [_SEQUENCE, (4, 2, 3), (2,)], stride=3, output_padding=2),
    functional("unfold", [_IMAGE], kernel_size=(2, 3), dilation=2, padding=1, stride=2),
    functional("fold", [(2, 8, 12)], output_size=(4, 5), kernel_size=2, dtypes=WIDE),
    functional("fold", [(2, 8, 11)], output_size=(4, 5), kernel_size=2, raises=RuntimeError),
]

_POOLING = [
    functional("lp_pool2d", [(2, 4, 5)], norm_type=2, kernel_size=2, ceil_mode=True, dtypes=WIDE),
    functional(
        "fractional_max_pool2d",
        [(1, 2, 7, 6)],
        kernel_size=2,
        output_size=(4, 3),
        return_indices=True,
        _random_samples=constant((1, 2, 2), 0, 1),
        dtypes=WIDE,
    ),
    functional("max_pool2d", [(2, 4, 5)], kernel_size=3, padding=1, dtypes=[int64]),
    functional(
        "avg_pool3d",
        [Input((1, 3, 4, 3), -50, 50)],
        kernel_size=2,
        padding=1,
        count_include_pad=False,
        dtypes=[int64],
    ),
    functional("max_pool2d", [_IMAGE], kernel_size=2),
    functional("max_pool2d", [_IMAGE], kernel_size=3, stride=2, padding=1, return_indices=True),
    functional("max_pool2d", [(3, 7, 8)], kernel_size=(2, 3), dilation=2, ceil_mode=True),
    functional("max_pool2d", [_IMAGE], kernel_size=2, padding=2, raises=RuntimeError),
    functional("max_pool1d", [_SEQUENCE], kernel_size=3, stride=2, return_indices=True),
    functional("avg_pool2d", [_IMAGE], kernel_size=2),
    functional("avg_pool2d", [_IMAGE], kernel_size=3, stride=2, padding=1, ceil_mode=True),
    functional("avg_pool2d", [(3, 7, 8)], kernel_size=3, padding=1, count_include_pad=False),
    functional("avg_pool2d", [_IMAGE], kernel_size=(3, 2), stride=1, divisor_override=5),
    functional("avg_pool2d", [_IMAGE], kernel_size=2, divisor_override=0, raises=RuntimeError),
    functional("avg_pool2d", [_IMAGE], kernel_size=9, raises=RuntimeError),
    functional("avg_pool1d", [_SEQUENCE], kernel_size=4, padding=1, ceil_mode=True),
    *(
        functional("adaptive_avg_pool2d", [_IMAGE], output_size=size)
        for size in (1, (None, 4), (3, 11))
    ),
    functional("adaptive_avg_pool1d", [_SEQUENCE], output_size=4),
    functional("adaptive_max_pool2d", [_IMAGE], output_size=1),
    functional("adaptive_max_pool2d", [_IMAGE], output_size=(2, 3), return_indices=True),
    functional("adaptive_max_pool1d", [(4, 9)], output_size=2),
]

_PADDING = [
    functional("pad", [(3, 4)], pad=(1, 2), value=1.5),
    functional("pad", [_SEQUENCE], pad=(-2, 1, 1, -1, 0, 1)),
    *(
        functional("pad", [shape], pad=amounts, mode=mode, dtypes=WIDE)
        for mode in ("reflect", "replicate", "circular")
        for shape, amounts in [((2, 3, 4, 5), (1, 3, 0, 2)), ((3, 5), (-1, 2))]
    ),
    functional("pad", [(2, 3, 4)], pad=(4, 0), mode="reflect", raises=RuntimeError),
    functional("pad", [_IMAGE], pad=(1, 1), mode="reflect", raises=NotImplementedError),
    functional("pad", [(2, 3)], pad=(1, 1, 1), raises=RuntimeError),
    functional("pad", [(2, 3)], pad=(-2, -2), raises=RuntimeError),
]

_SMALL = (2, 2, 4, 5)
_RESIZING = [
    functional("interpolate", [_SMALL], scale_factor=2),
    functional("interpolate", [_SMALL], scale_factor=(1.7, 0.5)),
    functional("interpolate", [_SMALL], size=(7, 3), mode="nearest-exact"),
    functional("interpolate", [_SMALL], size=3, mode="area"),
    functional("interpolate", [_SMALL], scale_factor=2, mode="bilinear"),
    functional("interpolate", [_SMALL], size=(1, 8), mode="bilinear", align_corners=True),
    functional("interpolate", [_SMALL], scale_factor=1.3, mode="bicubic", dtypes=WIDE),
    functional(
        "interpolate", [_SEQUENCE], scale_factor=1.5, mode="linear", recompute_scale_factor=True
    ),
    functional("interpolate", [(1, 2, 2, 3, 2)], size=(3, 2, 5), mode="trilinear", dtypes=WIDE),
    functional("interpolate", [_SMALL], size=2, scale_factor=2, raises=ValueError),
    functional("interpolate", [_SMALL], size=2, align_corners=True, raises=ValueError),
    functional("interpolate", [_SMALL], size=2, mode="linear", raises=NotImplementedError),
    functional("interpolate", [_SMALL], size=(3, 2), mode="bicubic", antialias=True, dtypes=WIDE),
    functional(
        "grid_sample",
        [_SMALL, Input((2, 2, 3, 2), -1.2, 1.2)],
        mode="bicubic",
        padding_mode="reflection",
        align_corners=False,
        dtypes=[float32],
    ),
    functional("channel_shuffle", [(2, 6, 3)], groups=2),
    functional("pixel_shuffle", [(2, 8, 3, 2)], upscale_factor=2),
    functional("pixel_shuffle", [(2, 6, 3, 2)], upscale_factor=2, raises=RuntimeError),
    functional("pixel_unshuffle", [(2, 6, 3)], downscale_factor=3),
]

SAMPLES = [*_CONVOLUTIONS, *_POOLING, *_PADDING, *_RESIZING]
