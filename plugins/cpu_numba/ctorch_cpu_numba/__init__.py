"""Tuned CPU kernels, laid over the NumPy reference: vector instructions and a thread pool."""

from collections.abc import Callable
from typing import Any

from ctorch.dispatch import Kernel, Plugin, float32, float64, hookimpl

from .kernels import batch_norm, convolution, cross_entropy, linear, optimizers, pointwise, pooling
from .kernels.reductions import REDUCTIONS
from .kernels.softmax import SOFTMAXES
from .native import memory, tasks

KERNELS: dict[str, Callable[..., Any]] = {
    **pointwise.POINTWISE,
    **REDUCTIONS,
    **SOFTMAXES,
    "clone": pointwise.clone,
    "contiguous": pointwise.contiguous,
    "copy_": pointwise.copy_,
    "matmul": linear.matmul,
    "linear": linear.linear,
    "linear_backward": linear.linear_backward,
    "conv2d": convolution.conv2d,
    "conv2d_backward_input": convolution.conv2d_backward_input,
    "conv2d_backward_weight": convolution.conv2d_backward_weight,
    "batch_norm": batch_norm.batch_norm,
    "batch_norm_backward": batch_norm.batch_norm_backward,
    "batch_norm_inference": batch_norm.batch_norm_inference,
    "max_pool2d": pooling.max_pool2d,
    "max_pool2d_backward": pooling.max_pool2d_backward,
    "cross_entropy": cross_entropy.cross_entropy,
    "cross_entropy_backward": cross_entropy.cross_entropy_backward,
    "sgd_step_": optimizers.sgd_step_,
    "adam_step_": optimizers.adam_step_,
}


@hookimpl
def ctorch_plugin() -> Plugin:
    memory.retain_freed_pages()
    return Plugin(
        name="cpu_numba",
        api_version=1,
        device_type="cpu",
        priority=10,
        kernels=[
            Kernel(op, function, (float32, float64), accepts_out=op in pointwise.POINTWISE)
            for op, function in KERNELS.items()
        ],
        set_num_threads=tasks.set_num_threads,
    )
