"""The two layouts of images: C order, and channels-last."""

from ..elementwise.pointwise import assign, dense
from ..loops.walks import Array, DType, Shape
from ..matmul.epilogues import Result

CHANNELS_FIRST, CHANNELS_LAST = ((0,), (1,), (2, 3)), ((0,), (2, 3), (1,))


def is_channels_last(images: Array) -> bool:
    """Whether the channels are the fastest axis. False if both layouts are the same."""
    if images.flags.c_contiguous or images.shape[1] == 1:
        return False
    return bool(images.strides[1] == images.itemsize)


def image_result(dtype: DType, shape: Shape, is_last: bool) -> Result:
    return Result.of(dtype, shape, CHANNELS_LAST if is_last else CHANNELS_FIRST)


def relaid(images: Array, is_last: bool) -> Array:
    """The images themselves if they are dense in that layout, or else a copy that is."""
    if not is_last:
        return dense(images)
    if images.transpose(0, 2, 3, 1).flags.c_contiguous:
        return images
    copy = image_result(images.dtype, images.shape, True).empty()
    assign(copy, images)
    return copy
