"""Samples of convolution and pooling in three dimensions, and of warping."""

from __future__ import annotations

from ctorch.dispatch import float32
from ctorch.testing._sample import Input
from ctorch.testing._samples.nn_support import WIDE, functional

_VOLUME, _IMAGE, _GRID = (2, 2, 5, 4, 3), (2, 2, 3, 4), Input((2, 2, 3, 2), -1.6, 1.6)
_ONCE = (float32,)

SAMPLES = [
    functional(
        "conv3d",
        [_VOLUME, (4, 1, 2, 3, 1), (4,)],
        stride=(2, 1, 2),
        padding=1,
        dilation=(2, 1, 1),
        groups=2,
        dtypes=WIDE,
    ),
    functional("conv3d", [(2, 3, 4, 3), (3, 2, 2, 3, 2)], padding="same", dtypes=_ONCE),
    functional("conv3d", [_VOLUME, (3, 2, 6, 1, 1)], raises=RuntimeError),
    functional("conv3d", [_VOLUME, (3, 1, 2, 1, 1)], raises=RuntimeError),
    functional(
        "conv_transpose3d",
        [_VOLUME, (2, 2, 3, 2, 1), (4,)],
        stride=2,
        padding=(1, 1, 0),
        output_padding=(1, 0, 1),
        groups=2,
        dilation=(2, 1, 1),
        dtypes=WIDE,
    ),
    functional(
        "conv_transpose3d",
        [_VOLUME, (2, 2, 1, 1, 1)],
        output_padding=(1, 0, 0),
        raises=RuntimeError,
    ),
    functional(
        "max_pool3d",
        [_VOLUME],
        kernel_size=(3, 2, 2),
        stride=2,
        padding=1,
        ceil_mode=True,
        return_indices=True,
        dtypes=WIDE,
    ),
    functional(
        "avg_pool3d",
        [_VOLUME],
        kernel_size=3,
        stride=2,
        padding=1,
        ceil_mode=True,
        count_include_pad=False,
        dtypes=WIDE,
    ),
    functional("avg_pool3d", [(2, 4, 4, 2)], kernel_size=2, divisor_override=3, dtypes=_ONCE),
    functional("adaptive_avg_pool3d", [_VOLUME], output_size=(2, None, 2), dtypes=_ONCE),
    functional(
        "adaptive_max_pool3d", [_VOLUME], output_size=(2, 2, 1), return_indices=True, dtypes=_ONCE
    ),
    functional("affine_grid", [(2, 2, 3)], size=[2, 1, 3, 4], align_corners=False, dtypes=WIDE),
    functional("affine_grid", [(1, 3, 4)], size=[1, 1, 2, 3, 2], align_corners=True, dtypes=_ONCE),
    *(
        functional(
            "grid_sample",
            [_IMAGE, _GRID],
            mode=mode,
            padding_mode=outside,
            align_corners=aligned,
            dtypes=_ONCE,
        )
        for mode, outside, aligned in (
            ("bilinear", "zeros", False),
            ("bilinear", "border", True),
            ("bilinear", "reflection", False),
            ("nearest", "reflection", True),
        )
    ),
    functional(
        "grid_sample",
        [_VOLUME, Input((2, 1, 2, 2, 3), -1.2, 1.2)],
        align_corners=True,
        dtypes=_ONCE,
    ),
    functional("grid_sample", [_IMAGE, (1, 2, 2, 2)], align_corners=True, raises=RuntimeError),
]
