"""Ops written in Python. What takes `T` runs on PyTorch too."""

import pytest
import torch

import ctorch

both = pytest.mark.parametrize("T", [ctorch, torch], ids=["ctorch", "torch"])


@both
def test_gradients_reach_tensors_in_lists(T):
    schema = "(Tensor[] xs, Tensor y, float by=2.0) -> (Tensor, Tensor[])"

    @T.library.custom_op("tests::scale", mutates_args=(), schema=schema)
    def scale(xs, y, by=2.0):
        return T.from_numpy(y.numpy(force=True) * by), [x * y for x in xs]

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1])
        ctx.by = inputs[2]

    def backward(ctx, grad, grads):
        assert list(ctx.needs_input_grad[0]) == [False, True]
        return [each * ctx.saved_tensors[0] for each in grads], grad * ctx.by, None

    scale.register_autograd(backward, setup_context=setup_context)
    x, y = T.tensor([2.0], requires_grad=True), T.tensor([3.0], requires_grad=True)
    first, rest = T.ops.tests.scale([T.ones(1), x], y, 4.0)
    (first + rest[1]).backward()
    assert (first.item(), x.grad.item(), y.grad.item()) == (12, 3, 4)


@both
def test_an_op_without_a_gradient_fails_only_in_backward(T):
    op = T.library.custom_op(
        "tests::twice", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    op.register_fake(lambda x: x.new_empty(5))
    assert op(T.ones(1, device="meta")).shape == (5,)
    result = T.ops.tests.twice.default(T.ones(1, requires_grad=True))
    with pytest.raises(RuntimeError, match="register_autograd"):
        result.backward()


@both
def test_a_write_through_numpy_is_seen_by_autograd(T):
    @T.library.custom_op("tests::clear", mutates_args=["x"], schema="(Tensor(a!) x) -> ()")
    def clear(x):
        x.numpy().fill(0)

    factor = T.ones(1)
    product = T.ones(1, requires_grad=True) * factor
    clear(factor)
    with pytest.raises(RuntimeError):
        product.backward()


@both
def test_a_composite_kernel_is_differentiated(T):
    library = T.library.Library("composite", "FRAGMENT")
    library.define("cube(Tensor x) -> Tensor")
    library.impl("cube", lambda x: x**3, "CompositeImplicitAutograd")
    x = T.tensor(2.0, requires_grad=True)
    T.ops.composite.cube(x).backward()
    assert x.grad.item() == 12


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="mylib::my_op"):
        ctorch.library.custom_op("bare", abs, mutates_args=())
    with pytest.raises(AttributeError, match="aten::mm"):
        _ = ctorch.ops.aten.mm
    op = ctorch.library.custom_op("tests::gpu", abs, mutates_args=(), device_types="cuda")
    with pytest.raises(NotImplementedError, match="no kernel for 'cpu'"):
        op(ctorch.ones(1))


def test_a_write_that_a_schema_declares_is_counted():
    library = ctorch.library.Library("declared", "DEF")
    library.define(
        'fill(Tensor x, int[2] at=[0, 1], str how="a,b", Tensor(a!)? y=None, *, '
        "Tensor(b!)[] more=[]) -> Tensor(a!)"
    )
    library.impl("fill", lambda *args, **kwargs: None, "CPU")
    x, y, z = (ctorch.ones(1) for _ in range(3))
    ctorch.ops.declared.fill(x, [0, 0], "", y, more=[z])
    ctorch.ops.declared.fill(x, y=y)
    assert [each._version for each in (x, y, z)] == [0, 2, 1]


def test_a_schema_names_the_arguments_and_gives_their_defaults():
    schema = (
        '(Tensor x, int n=2, float[] a=[1.5, 2], str s="a,b)", Tensor? t=None, int[2] k=3, *, '
        "bool b=True, Scalar c=1e-3) -> Tensor"
    )

    def calls(T):
        seen, x = [], T.ones(1)
        T.library.define("defaults::listed", schema)
        T.library.impl("defaults::listed", "cpu", lambda y, *a, **k: seen.append((a, k)) or y * 1)
        T.library.register_autograd(
            "defaults::listed",
            lambda ctx, grad: (grad, *[None] * 5),
            setup_context=lambda ctx, inputs, keyword_only_inputs, output: seen.append(
                (inputs[1:], keyword_only_inputs)
            ),
        )
        for keywords in ({}, {"n": 3}, {"s": "z", "b": False}, {"k": [1, 2]}):
            T.ops.defaults.listed(x=x, **keywords)
        T.ops.defaults.listed(x.requires_grad_())
        return seen

    assert calls(ctorch) == calls(torch)
    ctorch.library.define("defaults::scaled", "(Tensor x, int n=2, *, float by=3) -> Tensor")
    ctorch.library.impl("defaults::scaled", "cpu", lambda x, n, *, by: x * n * by)
    assert ctorch.ops.defaults.scaled(ctorch.ones(1)).item() == 6
