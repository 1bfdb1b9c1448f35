"""What sets `inference_mode` apart from `no_grad`."""

import pytest
import torch

import ctorch


@pytest.mark.parametrize("T", [torch, ctorch], ids=["torch", "ctorch"])
def test_only_inference_mode_false_lifts_it(T):
    weight = T.ones(2, requires_grad=True)
    with T.inference_mode():
        with T.enable_grad():
            assert not (weight * 2).requires_grad
        with T.set_grad_enabled(True):
            assert not (weight * 2).requires_grad
        with T.inference_mode(False), T.no_grad(), T.enable_grad():
            assert (weight * 2).requires_grad
    assert (weight * 2).requires_grad


def test_it_drops_tangents():
    def function(x):
        with ctorch.inference_mode():
            constant = x * 2
        return x + constant

    assert ctorch.func.jvp(function, (ctorch.ones(1),), (ctorch.ones(1),))[1].tolist() == [1]


def test_transforms_within_it_still_differentiate():
    x = ctorch.tensor(3.0)
    with ctorch.inference_mode():
        assert ctorch.func.grad(ctorch.func.grad(lambda x: x**3))(x) == 18
        assert ctorch.func.jvp(lambda x: x**3, (x,), (ctorch.ones(()),))[1] == 27


def test_a_static_plan_tells_it_from_no_grad():
    weight = ctorch.ones(2, requires_grad=True)
    function = ctorch.compile(ctorch.enable_grad()(lambda x: x * weight), static=True)
    with ctorch.no_grad():
        assert function(ctorch.ones(2)).requires_grad
    with ctorch.inference_mode():
        assert not function(ctorch.ones(2)).requires_grad
