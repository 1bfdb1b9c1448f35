"""Hand-written derivatives under the transforms. Each is wrong on purpose, to show that it ran."""

import numpy as np
import pytest
import torch

import ctorch


def scaled_exponential(T):
    class Function(T.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, w, factor):
            return (x * w).exp() * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs[:2], output)
            ctx.save_for_forward(*inputs[:2], output)

        @staticmethod
        def backward(ctx, grad):
            x, w, y = ctx.saved_tensors
            return 2 * grad * y * w, 3 * grad * y * x, None

        @staticmethod
        def jvp(ctx, along_x, along_w, _):
            x, w, y = ctx.saved_tensors
            return y * (2 * along_x * w + 3 * along_w * x)

    return lambda x, w: Function.apply(x, w, 2.0).sum()


def numbers(T, *shape):
    return T.tensor(np.random.default_rng(len(shape)).uniform(-1, 1, shape))


def backward_from_outside(T, function, x, w):
    return T.autograd.grad(function(x.requires_grad_(), w.requires_grad_()).sin().sum(), (x, w))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize(
    "program",
    [
        lambda T, F, f, x, w: F.jacfwd(f, (0, 1))(x, w),
        lambda T, F, f, x, w: [F.jacfwd(F.jacrev(f))(x, w), F.jacrev(F.jacfwd(f))(x, w)],
        lambda T, F, f, x, w: F.jacrev(F.vmap(f, (0, None)), (0, 1))(x, w[0]),
        lambda T, F, f, x, w: F.jacfwd(F.vmap(f, (0, None)), (0, 1))(x, w[0]),
        lambda T, F, f, x, w: F.vmap(F.hessian(f))(x, w),
        lambda T, F, f, x, w: backward_from_outside(T, F.vmap(F.grad(f)), x, w),
        lambda T, F, f, x, w: backward_from_outside(
            T, F.vmap(F.vmap(f, (0, None)), (None, 0)), x, w
        ),
    ],
)
def test_transforms_use_the_written_derivatives(program):
    ours, theirs = (
        program(T, T.func, scaled_exponential(T), numbers(T, 2, 2), numbers(T, 2, 2).cos())
        for T in (ctorch, torch)
    )
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.detach(), wanted.detach())


def test_a_function_that_reads_its_input_brings_its_own_vmap_rule():
    class Sorted(ctorch.autograd.Function):
        @staticmethod
        def forward(x):
            return ctorch.tensor(np.sort(x.numpy()))

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def vmap(info, in_dims, x):
            return Sorted.apply(x.movedim(in_dims[0], 0)).T, 1

    x = numbers(ctorch, 3, 4)
    assert ctorch.vmap(Sorted.apply)(x).equal(x.sort().values)


def test_a_forward_that_takes_ctx_works_on_dual_tensors():
    class Exponential(ctorch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x.exp()
            return ctx.result

        @staticmethod
        def jvp(ctx, tangent):
            return 2 * ctx.result * tangent

    x = numbers(ctorch, 3)
    assert ctorch.func.jvp(Exponential.apply, (x,), (x,))[1].allclose(2 * x.exp() * x)
    with pytest.raises(ctorch.autograd.GradcheckError):
        ctorch.autograd.gradcheck(
            Exponential.apply, x.requires_grad_(), check_forward_ad=True, check_backward_ad=False
        )
