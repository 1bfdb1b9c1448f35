"""Names and older spellings that libraries use, each as one program under both frameworks."""

import array
import pickle

import numpy as np
import pytest
import torch

import ctorch
from ctorch.dispatch import preferences


def older_orders(T):
    x, y, m = T.arange(3.0), T.ones(3), T.arange(9.0).view(3, 3)
    return (
        T.add(x, 2, y),
        x.clone().add_(-0.5, y).sub_(3, x),
        x.clone().addcmul_(2, x, y).addcdiv_(0.5, x, y),
        m.clone().addmm_(1, -2, m, m.t()),
        T.addmm(2, m, 3, m, m),
    )


def foreach(T):
    xs, ys = [T.arange(1.0, 4), T.ones(2, 2)], [T.full((3,), 2.0), T.eye(2)]
    T._foreach_add_(xs, ys, alpha=2)
    T._foreach_mul_(xs, [2, 3])
    T._foreach_div_(xs, T.tensor(2.0))
    T._foreach_addcmul_(xs, ys, ys, 0.5)
    T._foreach_addcdiv_(ys, xs, xs, T.tensor([1.0, 2.0]))
    T._foreach_addcmul_(xs, ys, ys, value=-1)
    T._foreach_lerp_(ys, xs, weight=0.25)
    T._foreach_maximum_(xs, ys)
    spare = T._foreach_neg(xs)
    T._foreach_copy_(spare, ys, non_blocking=True)
    return *xs, *spare, *T._foreach_norm(xs, 1), *T._foreach_pow(2, ys), *T._foreach_max(xs)


def in_place_functions(T):
    x = T.tensor([-1.0, 4.0])
    assert T.sqrt_(T.relu_(x)) is x and not hasattr(T, "nothing_")
    return x, T.clamp_(x.clone(), max=1), T.fill(x, 3), T.scalar_tensor(2)


def buffers(T):
    memory = array.array("i", [1, 2, 3, 4])
    x, y = T.frombuffer(memory, dtype=T.int32, offset=4, count=2), T.asarray(memory, dtype=T.int32)
    copy = T.asarray(y, copy=True)
    x[0] = 9
    assert memory[1] == 9
    with pytest.raises(ValueError):
        T.asarray([1], copy=False)
    with pytest.raises(ValueError):
        T.frombuffer(memory, dtype=T.int64, offset=4)
    stored = T.asarray(copy.untyped_storage(), dtype=T.int16)
    return x, y, copy, stored, T.asarray(np.arange(3)), T.asarray([1.5]), T.asarray(np.float64(2))


def queries(T):
    x = T.empty_strided((2, 3), (1, 4), layout=T.strided)
    assert x.stride() == (1, 4) and x._base is None and x[0][1:]._base is x
    assert x.layout is pickle.loads(pickle.dumps(x)).layout is T.strided
    assert T.empty_permuted((2, 3, 4), (1, 2, 0)).dim_order() == (1, 2, 0)
    assert not (x.is_xpu or x.is_nested) and T.get_device_module("cpu") is T.cpu
    assert T.inference_mode()(T.is_inference_mode_enabled)() and not T.is_inference_mode_enabled()
    try:
        T.set_default_tensor_type("torch.DoubleTensor")
        return (T.ones(1),)
    finally:
        T.set_default_tensor_type(T.FloatTensor)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", [older_orders, foreach, in_place_functions, buffers, queries])
def test_gives_what_pytorch_gives(program):
    for ours, theirs in zip(program(ctorch), program(torch), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-6, strict=True)


def test_foreach_writes_nothing_for_lists_of_two_lengths():
    x = ctorch.zeros(1)
    with pytest.raises(RuntimeError, match="_foreach_add_"):
        ctorch._foreach_add_([x], [1, 2])
    assert x.item() == 0


def test_an_unrepeatable_kernel_follows_the_switch():
    try:
        ctorch.use_deterministic_algorithms(True)
        assert ctorch.are_deterministic_algorithms_enabled()
        with pytest.raises(RuntimeError, match=r"put: .* deterministic"):
            preferences.note_unrepeatable("put")
        ctorch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="deterministic"):
            preferences.note_unrepeatable("put")
    finally:
        ctorch.use_deterministic_algorithms(False)
    assert not preferences.current.wants_repeatable
