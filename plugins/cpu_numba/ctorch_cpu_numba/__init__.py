"""Tuned CPU kernels, laid over the NumPy reference: vector instructions and a thread pool."""

from collections.abc import Callable
from typing import Any

from ctorch.dispatch import (
    ALL_DTYPES,
    FLOAT_DTYPES,
    HALF_DTYPES,
    Kernel,
    Plugin,
    float32,
    float64,
    hookimpl,
    int8,
    int64,
    uint8,
)

from .codegen import tasks
from .kernels.axes import indexing, padding, resampling, scans, sorting, windows
from .kernels.conv import averaging, convolution
from .kernels.elementwise import casts, derived, optimizers, pointwise, sampling
from .kernels.elementwise.reductions import REDUCTIONS
from .kernels.layers import (
    attention,
    batch_norm,
    cross_entropy,
    embedding,
    grid_sample,
    group_norm,
    layer_norm,
    nll_loss,
    pooling,
    recurrence,
)
from .kernels.layers.softmax import SOFTMAXES
from .kernels.matmul import linear, quantized
from .runtime import launcher, memory

# These decline the dtypes that they do not serve.
OF_ANY_DTYPE: dict[str, Callable[..., Any]] = {
    **pointwise.COPIES,
    **indexing.KERNELS,
    **scans.KERNELS,
    **sorting.KERNELS,
    "cell_argmax": windows.cell_argmax,
    "resample": resampling.resample,
}
KERNELS: dict[str, Callable[..., Any]] = {
    **derived.KERNELS,
    **REDUCTIONS,
    **SOFTMAXES,
    **grid_sample.KERNELS,
    **OF_ANY_DTYPE,
    "cast": casts.cast,
    "matmul": linear.matmul,
    "linear": linear.linear,
    "linear_backward": linear.linear_backward,
    "quantized_linear": quantized.quantized_linear,
    "dequantize": quantized.dequantize,
    "conv2d": convolution.conv2d,
    "conv2d_backward_input": convolution.conv2d_backward_input,
    "conv2d_backward_weight": convolution.conv2d_backward_weight,
    "batch_norm": batch_norm.batch_norm,
    "batch_norm_backward": batch_norm.batch_norm_backward,
    "batch_norm_update_": batch_norm.batch_norm_update_,
    "batch_norm_inference": batch_norm.batch_norm_inference,
    "max_pool2d": pooling.max_pool2d,
    "max_pool2d_backward": pooling.max_pool2d_backward,
    "avg_pool2d": averaging.avg_pool2d,
    "avg_pool2d_backward": averaging.avg_pool2d_backward,
    "pad_edges": padding.pad_edges,
    "pad_edges_backward": padding.pad_edges_backward,
    "cross_entropy": cross_entropy.cross_entropy,
    "cross_entropy_backward": cross_entropy.cross_entropy_backward,
    "nll_loss": nll_loss.nll_loss,
    "nll_loss_backward": nll_loss.nll_loss_backward,
    "layer_norm": layer_norm.layer_norm,
    "layer_norm_backward": layer_norm.layer_norm_backward,
    "group_norm": group_norm.group_norm,
    "group_norm_backward": group_norm.group_norm_backward,
    "attention": attention.attention,
    "attention_backward": attention.attention_backward,
    "gru": recurrence.gru,
    "gru_backward": recurrence.gru_backward,
    "lstm": recurrence.lstm,
    "lstm_backward": recurrence.lstm_backward,
    "embedding": embedding.embedding,
    "embedding_backward": embedding.embedding_backward,
    "uniform": sampling.uniform,
    "normal": sampling.normal,
    "dropout": sampling.dropout,
    "dropout_backward": sampling.dropout_backward,
    "sgd_step_": optimizers.sgd_step_,
    "adam_step_": optimizers.adam_step_,
}
REALS = float32, float64
# A kernel is chosen by the dtype of its first operand, which differs for these.
OTHER_DTYPES = {"uniform": (int64,), "normal": (int64,), "cast": FLOAT_DTYPES}
OTHER_DTYPES["dequantize"] = int8, uint8
SERVING_HALVES = (
    *("matmul", "linear", "linear_backward", "quantized_linear"),
    *("conv2d", "conv2d_backward_input", "conv2d_backward_weight"),
    *("attention", "attention_backward", "embedding", "sgd_step_", "adam_step_"),
    *("batch_norm", "batch_norm_backward", "batch_norm_inference"),
    *("layer_norm", "layer_norm_backward", *SOFTMAXES, *REDUCTIONS),
)
OTHER_DTYPES |= dict.fromkeys(SERVING_HALVES, FLOAT_DTYPES)
OTHER_DTYPES |= dict.fromkeys(OF_ANY_DTYPE, ALL_DTYPES)
OTHER_DTYPES |= dict.fromkeys(derived.SERVING_INTEGERS, (*REALS, int64))


@hookimpl
def ctorch_plugin() -> Plugin:
    launcher.check_object_layout()
    memory.retain_freed_pages()
    listed = (
        Kernel(op, function, OTHER_DTYPES.get(op, REALS), accepts_out=op in derived.KERNELS)
        for op, function in KERNELS.items()
    )
    halves = (Kernel(*each, HALF_DTYPES, accepts_out=True) for each in derived.HALF_KERNELS.items())
    return Plugin(
        name="cpu_numba",
        api_version=1,
        device_type="cpu",
        priority=10,
        kernels=[*listed, *halves],
        derive_kernel=derived.derive_kernel,
        set_num_threads=tasks.set_num_threads,
        compile_plan=_compile_plan,
    )


def _compile_plan(plan: Any) -> Any:
    from .plans.program import NativeProgram  # eager programs need none of it

    return NativeProgram(plan, KERNELS)
