import copy
import gc
import pickle
import weakref
from functools import partial

import pytest
import torch
from toy_wrappers import DIAGONAL, Batched, Dual, jvp, vmap

import ctorch
from ctorch import nn
from ctorch.dispatch import OPS
from ctorch.frontend.core.wrappers import WrapperKey, parts_of
from ctorch.nn import functional as F
from ctorch.testing import assert_close


def random(*shape):
    return ctorch.randn(*shape, generator=ctorch.Generator().manual_seed(sum(shape)))


def in_place(x, w):
    y = x * 2
    y.mul_(w).add_(1)
    y[0] = w[1]
    y[1:, ::2] += x[1:, :2]
    y.T[1].zero_()
    y[ctorch.tensor([2, 1])] = w[:2]
    return y.unsqueeze_(0)


def factories(x, w):
    made = [x.new_zeros(3, 4), x.new_empty(3, 4), ctorch.ones_like(x), x._full_like((3, 4), 2.0)]
    return sum(each.copy_(x * w) for each in made)


def autocast(x, w):
    with ctorch.autocast("cpu"):
        result = x @ x.T
    assert result.dtype is ctorch.bfloat16
    return result.float() * w[0, 0]


FUNCTIONS = {
    "arithmetic": lambda x, w: (w * x + 1).exp() / (2 - x.sigmoid()) ** 2,
    "promotion": lambda x, w: (x > 0) * w.double() + x.long() + ctorch.arange(4) * x,
    "views": lambda x, w: (x.T[1:].unsqueeze(0).expand(2, 3, 3).reshape(-1) * w[0, 0]).split(5)[1],
    "strided views": lambda x, w: (x * w).unfold(1, 2, 1).diagonal(0, 0, 1),
    "lists": lambda x, w: ctorch.cat([w, x])[ctorch.tensor([4, 0])],
    "several results": lambda x, w: (x * w).max(1).values + x.sort().values[:, 0],
    "detach": lambda x, w: x * x.detach() * x.data * w,
    "loss": lambda x, w: F.cross_entropy(x * w, ctorch.tensor([0, 3, 1])),
    "in place": in_place,
    "factories": factories,
    "autocast": autocast,
    "compiled": ctorch.compile(lambda x, w: (x * w).tanh()),
}


def assert_maps_like_a_loop(function, x, parameters):
    mapped = vmap(vmap(function))(x)
    looped = ctorch.stack([ctorch.stack([function(each) for each in row]) for row in x])
    assert_close(mapped, looped)
    grads = [ctorch.autograd.grad(y.sin().sum(), [x, *parameters]) for y in (mapped, looped)]
    assert_close(*grads)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_and_their_gradients_pass_through_two_wrappers(name):
    x, w = random(2, 2, 3, 4).requires_grad_(), random(3, 4).requires_grad_()
    FUNCTIONS[name](x[0, 0], w)  # opens the fast paths
    assert_maps_like_a_loop(lambda each: FUNCTIONS[name](each, w), x, [w])


def test_layers_pass_through_two_wrappers():
    model = nn.Sequential(
        nn.Conv1d(3, 4, 3, padding=1),
        nn.MaxPool1d(2),
        nn.Linear(2, 4),
        nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True),
    )
    assert_maps_like_a_loop(model, random(2, 2, 1, 3, 4).requires_grad_(), [*model.parameters()])


def test_the_innermost_level_goes_first_whichever_operand_has_it():
    a, b = random(2), random(3)
    assert_close(vmap(lambda x: vmap(lambda y: x - y)(b))(a), a[:, None] - b)
    assert_close(vmap(lambda x: vmap(lambda y: y - x)(b))(a), b - a[:, None])


def test_second_derivatives_by_two_levels_of_dual_tensors_match_pytorch():
    def derivatives(library, jvp):
        x, v, w = (library.tensor(random(*shape).tolist()) for shape in [(2, 3), (2, 3), (4, 3)])
        w.requires_grad_()

        def function(x):
            return (library.nn.functional.linear(x, w).tanh().T[1:] * 3).sum(0)

        second = jvp(lambda x: jvp(function, x, v * v)[1], x, v)[1]
        second.sum().backward()
        return ctorch.tensor(second.tolist()), ctorch.tensor(w.grad.tolist())

    expected = derivatives(torch, partial(torch.autograd.functional.jvp, create_graph=True))
    assert_close(derivatives(ctorch, jvp), expected)


def test_a_batch_of_seeds_passes_through_a_plain_graph():
    x = random(4).requires_grad_()
    y = (x[1:] * x[:3]).softmax(0)

    def row(seed):
        return ctorch.autograd.grad(y, x, seed, retain_graph=True)[0]

    assert_close(vmap(row)(ctorch.eye(3)), ctorch.stack([row(each) for each in ctorch.eye(3)]))


def test_a_storage_format_lies_below_transforms_and_may_give_plain_results():
    values, x = random(3).requires_grad_(), random(2, 3, 3)
    matrix = DIAGONAL.of(values) * 2.0
    assert DIAGONAL.owns(matrix) and matrix.requires_grad and not matrix.detach().requires_grad
    assert_close(matrix.unbind()[1], ctorch.tensor([0, 2, 0]) * values)
    vmap(lambda each: matrix @ each)(x).sum().backward()
    assert_close(values.grad, 2 * x.sum((0, 2)))


def test_wrappers_stay_out_of_the_tables_and_their_handler_is_freed():
    handler = Batched()
    x = handler.of([random(3)])
    (random(3) * x.exp()[1:].add_(1).sum()).neg()
    for op in OPS.values():
        keys = [*op.kernels, *op.out_kernels, *op.fast_kernels]
        keys += [result_key for result_key, _ in op.fast_kernels.values()]
        assert WrapperKey not in map(type, keys)
    freed = weakref.ref(handler)
    del handler, x
    gc.collect()
    assert freed() is None


class Doubled(ctorch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x


def hooked(x):
    layer = nn.Identity()
    layer.register_full_backward_hook(print)
    return layer(x)


@pytest.mark.parametrize(
    "action",
    [
        *[ctorch.Tensor.item, ctorch.Tensor.tolist, bool, pickle.dumps, ctorch.Tensor.data_ptr],
        *[ctorch.Tensor.backward, ctorch.Tensor.retain_grad, ctorch.Tensor.detach_],
        *[ctorch.sin, Doubled.apply, hooked, lambda x: x.requires_grad_(False)],
    ],
)
def test_what_a_handler_lacks_is_refused_by_name(action):
    with pytest.raises(NotImplementedError, match="not supported for dual tensors"):
        action(Dual().of(random(1).requires_grad_(), random(1)))


def test_a_wrapper_prints_copies_and_is_checked_like_a_tensor():
    x = Batched().of([ctorch.ones(2)])
    assert repr(x).startswith("batched(tensor([1., 1.]), size=(2,), level=")
    copy.deepcopy(x).zero_()
    assert parts_of(x)[0].tolist() == [1, 1]
    with pytest.raises(RuntimeError, match=r"^add: "):
        x + ctorch.ones(3)
    with pytest.raises(RuntimeError, match="does not fit into a single tensor"):
        ctorch.zeros(2).add_(x)
