"""Programs that nest the transforms, run under ctorch and under PyTorch."""

import numpy as np
import pytest
import torch

import ctorch
from ctorch.utils._pytree import tree_leaves

PROGRAMS = []
program = PROGRAMS.append


def data(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).standard_normal(shape))


def filled(T, model):
    model.double()
    with T.no_grad():
        for seed, parameter in enumerate(model.parameters()):
            parameter.copy_(data(T, *parameter.shape, seed=seed) / 3)
    return model


def curved(x):
    return (x.sin() * x.sum()).softmax(-1) * x[0]


@program
def per_sample_gradients(T):
    nn = T.nn
    layers = [nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten()]
    model = filled(T, nn.Sequential(*layers, nn.Linear(16, 3)))

    def loss(parameters, image, label):
        scores = T.func.functional_call(model, parameters, image[None])
        return nn.functional.cross_entropy(scores, label[None])

    parameters = {name: each.detach() for name, each in model.named_parameters()}
    mapped = T.vmap(T.func.grad(loss), (None, 0, 0), chunk_size=3)
    return mapped(parameters, data(T, 5, 2, 6, 6), T.tensor([0, 2, 1, 1, 0]))


@program
def an_ensemble_that_trains(T):
    models = [filled(T, T.nn.Sequential(T.nn.Conv2d(1, 2, 2), T.nn.Linear(2, 2))) for _ in range(3)]
    parameters, buffers = T.func.stack_module_state(models)
    images = data(T, 3, 4, 1, 3, 3)
    run = T.vmap(lambda p, b, x: T.func.functional_call(models[0], (p, b), x))
    run(parameters, buffers, images).square().sum().backward()
    return [each.grad for each in parameters.values()]


@program
def meta_learning(T):
    weight = data(T, 3).requires_grad_()

    def adapted_loss(x):
        inner = T.func.grad(lambda w: (w @ x).tanh())(weight)
        return ((weight - 0.1 * inner) @ x).square()

    (T.vmap(adapted_loss)(data(T, 4, 3, seed=1)).sum() + adapted_loss(data(T, 3))).backward()
    return weight.grad


@program
def jacobians_of_nested_values(T):
    def f(pair, scale):
        return {"a": pair[0].exp() * scale, "b": (pair[0] @ pair[1]).sum()}, scale * 2

    arguments = (data(T, 2, 3), data(T, 3, seed=1)), data(T)
    return [each(f, (0, 1), has_aux=True)(*arguments) for each in (T.func.jacrev, T.func.jacfwd)]


@program
def every_order_of_nesting(T):
    both, x = (T.func.jacrev, T.func.jacfwd), data(T, 2, 3)
    second = [T.vmap(outer(inner(curved)))(x) for outer in both for inner in both]
    mapped = [each(T.vmap(curved, 1, -1))(x) for each in both]
    return second, mapped, T.func.hessian(lambda x: curved(x).sum())(x[0])


@program
def nested_maps_and_shared_values(T):
    x = data(T, 3, 4)
    outer = T.vmap(lambda a: T.vmap(lambda b: (a * b).sum() + x[0, 0])(x))(x)
    return outer, T.vmap(lambda a: (a + x, x), out_dims=(1, None))(x)


@program
def writes_through_views(T):
    def f(x):
        y = x.new_zeros(2, 3)
        y[0] = x.exp()
        y[1, 1:].add_(x[:2]).mul_(x[0])
        return y.t().sigmoid_()

    x = data(T, 4, 3)
    return T.vmap(T.func.jacrev(f))(x), T.func.jvp(f, (x[0],), (x[1],))


@program
def modes_inside_and_outside(T):
    def f(x):
        with T.no_grad():
            frozen = x * 2
        return (x * frozen + x.detach()).sum()

    x = data(T, 2, 3)
    with T.no_grad():
        return T.vmap(T.func.grad(f))(x), T.func.grad(f)(x), T.func.jvp(f, (x,), (x.cos(),))


@program
def dual_numbers(T):
    duals, layer = T.autograd.forward_ad, filled(T, T.nn.Linear(3, 2))
    with duals.dual_level():
        result = layer(duals.make_dual(data(T, 4, 3), data(T, 4, 3, seed=1))).relu()
        value, tangent = duals.unpack_dual(result)
        assert duals.unpack_dual(value).tangent is None
    return result * 2, T.autograd.grad(tangent.sum(), layer.weight)


@program
def the_older_interface(T):
    older, x, v = T.autograd.functional, (data(T, 3), data(T, 3, seed=1)), (data(T, 3),) * 2

    def number(a, b):
        return (curved(a) * b**2).sum()

    return (
        older.jacobian(lambda a, b: (curved(a), a * b), x),
        older.jacobian(curved, x[0], vectorize=True, strategy="forward-mode"),
        older.hessian(number, x),
        older.vjp(number, x),
        [each(number, x, v) for each in (older.jvp, older.vhp, older.hvp)],
    )


@program
def a_custom_gradient_for_each_sample(T):
    class Flipped(T.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x.sin())
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, grad: -grad * ctx.saved_tensors[0])

    return T.vmap(T.func.grad(lambda x: Flipped.apply(x).sum()))(data(T, 2, 3))


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch scripts its forward rules
def test_a_program_matches_pytorch(run):
    ours, theirs = tree_leaves(run(ctorch)), torch.utils._pytree.tree_leaves(run(torch))
    for found, wanted in zip(ours, theirs, strict=True):
        assert (found.shape, found.requires_grad) == (wanted.shape, wanted.requires_grad)
        np.testing.assert_allclose(found.detach(), wanted.detach(), 1e-9, 1e-11)


def test_the_transforms_work_under_compile():
    slopes = ctorch.vmap(ctorch.func.grad(lambda x: curved(x).sum()))
    compiled = ctorch.compile(lambda x: slopes(x * 2) + ctorch.func.jacfwd(curved)(x[0])[0])
    for seed in range(4):
        x = data(ctorch, 3, 3, seed=seed)
        wanted = slopes(x * 2) + ctorch.func.jacrev(curved)(x[0])[0]
        np.testing.assert_allclose(compiled(x), wanted)


@pytest.mark.parametrize("draw", [lambda x: x + ctorch.randn(50), ctorch.nn.Dropout()])
def test_randomness_is_chosen(draw):
    ones = ctorch.ones(2, 50)
    assert ctorch.equal(*ctorch.vmap(draw, randomness="same")(ones))
    assert not ctorch.equal(*ctorch.vmap(draw, randomness="different")(ones))
    with pytest.raises(RuntimeError, match="randomness="):
        ctorch.vmap(draw)(ones)


def test_a_batch_takes_one_kernel_call_for_each_op():
    with ctorch.profile(quiet=True) as profile:
        ctorch.vmap(ctorch.func.grad(lambda x: curved(x).sum()))(ctorch.ones(500, 3))
    assert max(row.calls for row in profile.rows) < 50


def test_a_custom_gradient_is_never_passed_over():
    def doubled(x):
        return ctorch.custom_vjp(x, lambda ctx, x: x + 0, lambda ctx, grad: 2 * grad)

    x = ctorch.ones(2, 3, requires_grad=True)
    with pytest.raises(NotImplementedError, match="batched"):
        ctorch.vmap(doubled)(x)
    with pytest.raises(NotImplementedError, match="dual"):
        ctorch.func.jvp(doubled, (x.detach(),), (x.detach(),))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, [(2, 3)], RuntimeError, "ctorch.where"),
        (lambda x: ctorch.zeros(3).copy_(x), [(2, 3)], RuntimeError, "new_zeros"),
        (ctorch.add, [(2, 3), (3, 3)], ValueError, "one size"),
        (ctorch.sin, [()], ValueError, "cannot map over"),
    ],
)
def test_what_cannot_be_batched_is_refused(function, arguments, error, message):
    with pytest.raises(error, match=message):
        ctorch.vmap(function)(*map(ctorch.ones, arguments))


def test_a_batched_integer_indexes_as_an_int_does():
    x, rows, some = ctorch.randn(3, 4, 5, 6), ctorch.tensor([1, 3, 0]), ctorch.tensor([2, 0])
    for pick in (
        lambda x, i: x[i],
        lambda x, i: x[i, :, some],
        lambda x, i: x[some, :, i],
        lambda x, i: x[:, some, i],
    ):
        assert ctorch.func.vmap(pick)(x, rows).equal(ctorch.stack(list(map(pick, x, rows))))


def test_distributions_check_every_sample_under_vmap():
    density = ctorch.func.vmap(
        lambda scale: ctorch.distributions.Normal(0.0, scale).log_prob(scale)
    )
    scales = ctorch.tensor([1.0, 2.0])
    assert density(scales).allclose(ctorch.distributions.Normal(0.0, scales).log_prob(scales))
    with pytest.raises(ValueError, match="scale"):
        density(scales - 1.5)


def test_batched_seeds_and_linearize_give_the_jacobian():
    x, unused = ctorch.randn(3, requires_grad=True), ctorch.ones(1, requires_grad=True)
    rows, nothing = ctorch.autograd.grad(
        x.sin(), (x, unused), ctorch.eye(3), allow_unused=True, is_grads_batched=True
    )
    assert nothing is None and rows.allclose(x.cos().diag())
    assert ctorch.func.linearize(ctorch.sin, x)[1](ctorch.ones(3)).allclose(x.cos())
    assert ctorch.autograd.gradcheck(
        ctorch.sin, x.double(), check_batched_grad=True, check_forward_ad=True
    )


def test_batch_norm_keeps_its_running_statistics_in_forward_mode():
    dual, plain, x = ctorch.nn.BatchNorm1d(2), ctorch.nn.BatchNorm1d(2), ctorch.randn(4, 2)
    assert ctorch.func.jvp(dual, (x,), (x.cos(),))[0].allclose(plain(x))
    assert dual.running_var.allclose(plain.running_var)


@pytest.mark.parametrize(
    "copy_with",
    [
        lambda plain, index, source: plain.index_add(0, index, source),
        lambda plain, index, source: plain.index_copy(0, index, source),
        lambda plain, index, source: plain.index_put((index,), source),
        lambda plain, index, source: plain.put(index, source),
        lambda plain, index, source: plain.slice_scatter(source, 0, 2),
        lambda plain, index, source: plain.select_scatter(source[0], 0, 1),
        lambda plain, index, source: plain.view(2, 2).diagonal_scatter(source),
    ],
)
def test_a_copy_of_a_plain_tensor_takes_a_transformed_source(copy_with):
    def function(source):
        return copy_with(ctorch.arange(4.0), ctorch.tensor([2, 0]), source).square()

    sources = ctorch.arange(6.0).view(3, 2)
    assert ctorch.vmap(function)(sources).tolist() == [function(each).tolist() for each in sources]
    forward, reverse = ctorch.func.jacfwd(function), ctorch.func.jacrev(function)
    assert forward(sources[1]).equal(reverse(sources[1]))
