"""Building the same module in both frameworks, and comparing what they compute."""

import warnings

import numpy as np
import torch

import ctorch


def twins(build):
    """`build(framework)` for ctorch and for PyTorch, both holding PyTorch's initial state."""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "enable_nested_tensor")
        ours, theirs = build(ctorch), build(torch)
    ours.load_state_dict({k: ctorch.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    return ours, theirs


def numbers(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32))


def tokens(T, count, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).integers(count, size=shape))


def flattened(value):
    """The tensors in nested tuples, lists and dicts."""
    if isinstance(value, dict | tuple | list):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in flattened(item)]
    return [] if value is None else [value]


def assert_close(ours, theirs, tolerance=1e-5):
    for actual, expected in zip(flattened(ours), flattened(theirs), strict=True):
        actual, expected = actual.detach().numpy(), expected.detach().numpy()
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, 0, tolerance * scale, strict=True)


def with_gradients(T, outputs, inputs):
    """The outputs, then the gradients of an uneven weighting of them."""
    outputs = flattened(outputs)
    total = sum((each * numbers(T, *each.shape)).sum() for each in outputs if each.requires_grad)
    return outputs, T.autograd.grad(total, list(inputs))
