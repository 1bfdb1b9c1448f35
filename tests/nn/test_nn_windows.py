"""Convolution and pooling with drawn settings, against PyTorch."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nn_twins import assert_close, numbers, with_gradients

import ctorch


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def assert_same_outcome(name, shapes, **options):
    """Both refuse, or both give the same values and gradients."""
    outcomes = []
    for T in (ctorch, torch):
        leaves = [numbers(T, *shape, seed=i).requires_grad_() for i, shape in enumerate(shapes)]
        try:
            output = getattr(T.nn.functional, name)(*leaves, **options)
        except RuntimeError:
            outcomes.append(None)
        else:
            outcomes.append(with_gradients(T, output, leaves) if output.numel() else None)
    assert_close(*outcomes)


CONVOLUTION = {
    "batch": st.integers(1, 3),
    "groups": st.integers(1, 3),
    "channels": pairs(1, 5),
    "image": pairs(1, 19),
    "kernel": pairs(1, 4),
    "stride": pairs(1, 3),
    "padding": pairs(0, 3),
    "dilation": pairs(1, 2),
}
POOLING = {
    "image": pairs(2, 12),
    "kernel_size": pairs(1, 4),
    "stride": pairs(1, 4),
    "padding": pairs(0, 1),
    "ceil_mode": st.booleans(),
}


@settings(max_examples=60)
@given(**CONVOLUTION)
def test_conv2d(each_cpu_plugin, batch, groups, channels, image, kernel, **options):
    inputs, outputs = channels[0] * groups, channels[1] * groups
    shapes = [(batch, inputs, *image), (outputs, channels[0], *kernel), (outputs,)]
    assert_same_outcome("conv2d", shapes, groups=groups, **options)


@settings(max_examples=60)
@given(**CONVOLUTION, output_padding=pairs(0, 1))
def test_conv_transpose2d(each_cpu_plugin, batch, groups, channels, image, kernel, **options):
    inputs, outputs = channels[0] * groups, channels[1] * groups
    shapes = [(batch, inputs, *image), (inputs, channels[1], *kernel), (outputs,)]
    assert_same_outcome("conv_transpose2d", shapes, groups=groups, **options)


@given(**POOLING, dilation=pairs(1, 2))
def test_max_pool2d(each_cpu_plugin, image, **options):
    assert_same_outcome("max_pool2d", [(2, 3, *image)], **options)


@given(**POOLING, count_include_pad=st.booleans(), divisor_override=st.none() | st.just(3))
def test_avg_pool2d(each_cpu_plugin, image, **options):
    assert_same_outcome("avg_pool2d", [(2, 3, *image)], **options)


@settings(max_examples=40)
@given(st.sampled_from(["avg", "max"]), pairs(1, 9), pairs(1, 4))
def test_adaptive_pooling(kind, image, size):
    assert_same_outcome(f"adaptive_{kind}_pool2d", [(2, 2, *image)], output_size=size)


@given(
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic"]),
    pairs(1, 9),
    st.fixed_dictionaries({"size": pairs(1, 14)})
    | st.fixed_dictionaries({"scale_factor": st.sampled_from([0.5, 0.75, 1.5, 2, 3])}),
)
def test_interpolate(mode, image, target):
    assert_same_outcome("interpolate", [(1, 2, *image)], mode=mode, **target)
