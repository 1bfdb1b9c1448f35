"""The statistics of batch norm, without the normalising."""

from math import prod

import numpy as np

from ..kernels.folds import Fold, plan_fold
from ..kernels.maps import plan_map
from ..kernels.walks import Array, Operand
from ..native.arrays import empty
from ..native.values import Value, maximum


def _terms(x: Value, sample: Value) -> tuple[Value, Value]:
    return x - sample, (x - sample) * (x - sample)


def _finish(sample: Value, first: Value, second: Value) -> tuple[Value, Value]:
    return sample + first, maximum(second - first * first, 0)


def batch_moments(input: Array) -> tuple[Array, Array]:
    def along(itemsize: int, stride: int) -> Operand:
        return Operand(itemsize, (0, stride) + (0,) * (input.ndim - 2))

    size, channels = input.itemsize, input.shape[1]
    sample, wide, narrow = along(size, input.strides[1]), along(8, 8), along(size, size)
    first, second = empty((2, channels), np.float64)
    mean, variance = empty(channels, input.dtype), empty(channels, input.dtype)
    count, sources = prod(input.shape) // channels, [Operand(size, input.strides), sample]
    plan_fold(Fold(terms=_terms), input.shape, sources, [wide, wide], count)(
        input, input, first, second
    )
    shape = (1, channels) + (1,) * (input.ndim - 2)
    plan_map(_finish, shape, [sample, wide, wide], [narrow] * 2)(
        input, first, second, mean, variance
    )
    return mean, variance
