"""Fused kernels against the CPU, on arrays that are large enough for vector loads."""

import re

import pytest
from cuda_support import (
    EVERYTHING,
    assert_agrees,
    exact,
    needs_device,
    seeded_and_on_the_reference,  # noqa: F401
)
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import bfloat16, float32, float64, nn, randint, randn
from ctorch.nn import functional as F

pytestmark = needs_device


def compiled_as_on_cpu(function, *inputs, tolerance=None):
    """Compare the results, the gradients and any writes. Returns the launches of each kernel."""

    def whole(*tensors):
        results = function(*tensors)
        total = sum((each.float() * 0.5).sin().sum() for each in results)
        wanted = [each for each in tensors if each.requires_grad]
        grads = (
            ctorch.autograd.grad(total, wanted, allow_unused=True) if total.requires_grad else ()
        )
        return [*results, *(each for each in grads if each is not None)]

    def outcome(run, device):
        tensors = [x.detach().to(device, copy=True).requires_grad_(x.requires_grad) for x in inputs]
        with exact():
            return [*run(*tensors), *tensors]

    compiled = ctorch.compile(whole, static=True)
    for found, expected in zip(outcome(compiled, "cuda"), outcome(whole, "cpu"), strict=True):
        assert_agrees(found, expected, tolerance)
    launches = re.findall(r"(\w+): (\d+) launches,", ctorch.describe(compiled))
    return {name: int(count) for name, count in launches}


def learnt(*shape, dtype=float32):
    return randn(shape).to(dtype).requires_grad_()


def rms_norm(x, shape, weight, bias):
    return F.rms_norm(x, shape, weight) + bias


@pytest.mark.parametrize(
    ("norm", "rows", "columns", "dtype"),
    [
        (F.layer_norm, 23, 776, bfloat16),  # several warps to a row, and a last block of one row
        (F.layer_norm, 170, 99, float32),  # one element at a time
        (rms_norm, 130, 128, bfloat16),
        (rms_norm, 5, 4096, float64),  # several packs of each column sum to a thread
    ],
)
def test_a_residual_norm_and_its_casts_are_one_loop_each_way(norm, rows, columns, dtype):
    wide = float64 if dtype is float64 else float32

    def block(x, change, weight, bias):
        total = x + change
        return total, norm(total, (columns,), weight, bias).to(dtype)

    x, change = learnt(rows, columns, dtype=wide), learnt(rows, columns, dtype=dtype)
    parameters = [learnt(columns, dtype=wide) for _ in range(2)]
    launches = compiled_as_on_cpu(
        block, x, change, *parameters, tolerance=2e-2 if dtype is bfloat16 else 1e-4
    )
    assert 1 <= launches["fused_rows"] <= 3 and launches["column_sums"] <= 2


def test_rows_too_long_for_registers():
    compiled_as_on_cpu(
        lambda x, w: [F.layer_norm(x, w.shape, w)], learnt(2, 16_384), learnt(16_384)
    )


@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
@pytest.mark.parametrize("layout", [ctorch.contiguous_format, ctorch.channels_last], ids=str)
def test_batch_norm_with_a_residual_and_an_activation(layout, dtype):
    def block(x, skip, weight, bias, mean, variance):
        normal = F.batch_norm(x, mean, variance, weight, bias, training=True)
        return [F.batch_norm(F.softplus(normal + skip), bias.detach(), variance, weight)]

    images = [(randn(9, 16, 16, 16) + 30).to(dtype, memory_format=layout) for _ in range(2)]
    x, skip = images[0].requires_grad_(), (images[1] - 30).requires_grad_()
    state = ctorch.zeros(16), ctorch.ones(16)
    tolerance = 3e-2 if dtype is bfloat16 else 1e-3
    compiled_as_on_cpu(block, x, skip, learnt(16), learnt(16), *state, tolerance=tolerance)


@pytest.mark.parametrize("scale", [1, 3000], ids=["saved log-sum-exp", "large scores"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy_reads_half_logits_in_place(reduction, scale):
    def loss(logits, labels):
        return [F.cross_entropy(logits.float().flatten(0, 1), labels, reduction=reduction) / scale]

    logits, labels = (randn(2, 3, 3000) * scale).bfloat16().requires_grad_(), randint(3000, (6,))
    labels[1] = -100
    launches = compiled_as_on_cpu(loss, logits, labels, tolerance=1e-2)
    assert launches["cross_entropy"] == launches["cross_entropy_backward"] == 1
    assert "copy" not in launches


def test_a_layers_casts_bias_and_split_need_few_launches():
    def layer(x, *parameters):
        weight, bias, other_weight, other_bias = (each.bfloat16() for each in parameters)
        first, second = F.linear(x, weight, bias).chunk(2, -1)
        return [F.gelu(F.linear(first * second, other_weight, other_bias))]

    parameters = [learnt(*shape) for shape in [(16, 4), (16,), (3, 8), (3,)]]
    launches = compiled_as_on_cpu(
        layer, learnt(2, 5, 4, dtype=bfloat16), *parameters, tolerance=3e-2
    )
    assert launches["fused_batch"] == 2  # the parameters' casts, and those of the biases' gradients


def test_many_small_updates_share_a_launch():
    def update(*tensors):
        for each in tensors:
            each.mul_(0.5).add_(1)
        return [tensors[0].sum()]

    sizes = [1, 3, 4, 1023, 1024, 1025, 2050]
    launches = compiled_as_on_cpu(update, *[randn(size) for size in sizes])
    assert launches["move"] == 1 and launches["fused_batch"] == 1


def test_a_long_chain_whose_every_value_is_saved_fits_its_launches():
    def chain(x, y):
        for turn in range(30):
            x = (x * y + turn / 100).sin()
        return [x.mean(0), (x > 0).sum()]

    compiled_as_on_cpu(chain, learnt(3, 5), learnt(3, 5), tolerance=1e-3)


def test_a_product_is_rounded_before_it_is_subtracted():
    weights = ctorch.compile(lambda x: (x * 0.3 - x.amax(-1, True) * 0.3).exp(), static=True)
    assert weights(randn(64, 64, device="cuda") * 1e10).amax().item() == 1


def test_a_step_with_gradients_in_another_layout():
    def trained(device, wrap):
        ctorch.manual_seed(1)
        layer, x = nn.Conv2d(2, 4, 3).to(device), randn(2, 2, 5, 5).to(device)
        optimizer = ctorch.optim.SGD(layer.parameters(), 0.1, momentum=0.9)

        @wrap
        def step():
            optimizer.zero_grad()
            layer(x.contiguous(memory_format=ctorch.channels_last)).square().mean().backward()
            optimizer.step()

        with exact():
            step(), step(), step()
        return layer.weight

    assert_agrees(trained("cuda", ctorch.compile(static=True)), trained("cpu", lambda step: step))


def launches_of(function, *inputs):
    """The launches of a compiled call, whose one result is compared with the CPU's."""
    compiled, moved = ctorch.compile(function, static=True), [each.cuda() for each in inputs]
    found, expected = compiled(*moved), function(*inputs)
    assert_agrees(found, expected)
    assert found.stride() == function(*moved).stride()
    count = int(re.search(r"(\d+) launches that", ctorch.describe(compiled))[1])
    assert_agrees(compiled(*moved), expected)  # as a graph
    return count


def rotated(projected, cos, sin):
    x = projected.unflatten(-1, (4, -1)).transpose(1, 2)
    first, second = x.chunk(2, -1)
    return (x * cos + ctorch.cat([-second, first], -1) * sin).to(x.dtype)


@pytest.mark.parametrize(("length", "dtype"), [(3, float32), (130, bfloat16)])
def test_a_rotary_embedding_is_one_loop_each_way(length, dtype):
    def gradient(projected, cos, sin, seed):
        with ctorch.enable_grad():
            leaf = projected.detach().requires_grad_()
            return ctorch.grad(rotated(leaf, cos, sin), [leaf], seed)[0]

    inputs = randn(2, length, 128).to(dtype), randn(length, 32), randn(length, 32)
    assert launches_of(rotated, *inputs) == 1
    assert launches_of(gradient, *inputs, randn(2, 4, length, 32).to(dtype)) == 1


@pytest.mark.parametrize(
    ("function", "launches"),
    [
        (lambda x, row: (x * row).tanh().t() + 1, 1),
        (lambda x, row: (x + row)[3:, 1::2].t()[5].exp(), 1),
        (lambda x, row: (x - row).t()[2:].sum(0, True), 1),
        (lambda x, row: F.glu(x + row), 1),
        (lambda x, row: ctorch.cat([x.sin(), x, x * row, x]), 1),
        (lambda x, row: ctorch.cat([x[:, :5], x[:, :0], -x[:, 5:]], 1) * row + x, 2),
        (lambda x, row: ctorch.cat([x, -x]) * ctorch.cat([x.cos(), x]), 1),
        (lambda x, row: ctorch.cat([x, x]) * ctorch.cat([x[:1], x, x[1:]]), 4),
        (lambda x, row: ctorch.cat([x > 0, x < row], 1), 1),
        (lambda x, row: ctorch.cat([x.long() << 60, x.long()]) + 1, 1),
        (lambda x, row: ctorch.cat([x[:0], x[:0]]).sum() + row, 2),
        (lambda x, row: ctorch.cat([x.mean(0, True) * 2, x.amax(0, True)]), 2),
        (lambda x, row: ctorch.cat([x[at : at + 1] * at for at in range(20)]), 3),
        (lambda x, row: ctorch.cat([x, x + 1]).t().contiguous(), 1),
    ],
)
def test_views_and_cat_join_the_loops_beside_them(function, launches):
    assert launches_of(function, randn(20, 14), randn(14)) == launches


def exactly_as_on_cpu(function, *inputs, seed):
    """Compare a result and its gradients, and give the compiled call's description."""

    def whole(seed, *tensors):
        with ctorch.enable_grad():
            leaves = [each.detach().requires_grad_() for each in tensors]
            result = function(*leaves)
            return result.detach(), *ctorch.grad(result, leaves, seed)

    compiled = ctorch.compile(whole, static=True)
    found = compiled(*(each.cuda() for each in (seed, *inputs)))
    for each, expected in zip(found, whole(seed, *inputs), strict=True):
        ctorch.testing.assert_close(each.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    return ctorch.describe(compiled)


def small_integers(*shape, dtype=float32, layout=ctorch.contiguous_format):
    """Their sums are exact, and many are equal."""
    return randint(-3, 4, shape).to(dtype, memory_format=layout)


@pytest.mark.parametrize(
    ("shape", "window", "dtype", "layout"),
    [
        ((2, 16, 23, 24), (3, 2, 1), bfloat16, ctorch.channels_last),
        ((2, 16, 23, 24), (2, 2, 0), float32, ctorch.contiguous_format),
        ((2, 3, 8, 9), ((3, 2), (2, 3), (1, 0), 1, True), float32, ctorch.channels_last),
        ((2, 3, 5, 4), (2, 1, 1), float64, ctorch.contiguous_format),
    ],
)
def test_max_pooling_joins_the_loops_on_both_sides(shape, window, dtype, layout):
    def pooled(x, shift):
        return F.max_pool2d((x + shift).relu(), *window)

    x, shift = small_integers(*shape, dtype=dtype, layout=layout), small_integers(shape[1], 1, 1)
    x[0, 1, 2, 1:3] = float("nan")
    seed = small_integers(*pooled(x, shift).shape, dtype=dtype, layout=layout).sign()
    text = exactly_as_on_cpu(pooled, x, shift.to(dtype), seed=seed)
    assert "fused_pool: 1 launches" in text and "max_pool" not in text


@pytest.mark.parametrize(
    ("pooled", "is_fused"),
    [
        (lambda x: F.max_pool2d(F.max_pool2d(x.log(), 2, 1, 1), 3, 2), True),  # -inf and NaN
        (lambda x: F.max_pool2d(x, 2, 1, 1)[..., 1:, 1:] + x, True),
        (lambda x: F.max_pool2d(x, 2, dilation=2), False),
        (lambda x: F.max_pool2d(x, 3, 1, 1), False),
        (lambda x: sum(F.max_pool2d(x, 2, return_indices=True)), False),
    ],
)
def test_max_pooling_with_no_loop_to_join(pooled, is_fused):
    x = ctorch.tensor([0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, -1.0])[randint(8, (2, 3, 6, 5))]
    text = exactly_as_on_cpu(pooled, x, seed=small_integers(*pooled(x).shape))
    assert ("fused_pool:" in text, "max_pool:" in text) == (is_fused, not is_fused)


@pytest.mark.parametrize(
    ("dtype", "start", "columns", "is_packed"),
    [
        (bfloat16, 0, 128, True),
        (float32, 0, 128, True),
        (float32, 1, 128, True),  # a second launch packs them
        (float32, 0, 129, False),
        (float64, 0, 128, False),
    ],
)
def test_the_gradient_of_relu_reads_bits(dtype, start, columns, is_packed):
    def layer(x, skip, bias, weight):
        rows = x[start : start + skip.numel()].view(skip.shape)  # perhaps at an odd address
        return (rows + skip + bias).relu() @ weight

    shapes = [(131 * columns,), (130, columns), (columns,), (columns, 2)]
    inputs = [small_integers(*shape, dtype=dtype).sign() for shape in shapes]
    inputs[1][5, 6] = float("nan")
    text = exactly_as_on_cpu(layer, *inputs, seed=small_integers(130, 2, dtype=dtype).sign())
    assert ("unpack" in text) == is_packed


def test_a_joined_slice_is_read_before_its_base_is_written():
    def function(x, y):
        early = (x * y)[1:]
        pair = ctorch.cat([x, y])
        x.add_(1), y.t()[:2].zero_()
        return [early + x[:-1], pair * 2]

    compiled_as_on_cpu(function, randn(4, 5), randn(4, 5))


def halves_swapped(x, dim):
    first, second = x.tensor_split(2, dim)
    return ctorch.cat([second * 0.5, first], dim)


# Each takes two earlier values, which broadcast to [2, rows, columns]. None grows fast.
STEPS = [
    lambda a, b: a * b.tanh(),
    lambda a, b: a - b * 0.5,
    lambda a, b: ctorch.tanh(a) + 1,
    lambda a, b: a.mean(-1, True),
    lambda a, b: a.mean((0, 1), True) + b,
    lambda a, b: a.sum((0, 1))[None, None] * 0.01,
    lambda a, b: a.amax(-1, True) - b,
    lambda a, b: (a + b).var(1, keepdim=True, correction=0).tanh(),
    lambda a, b: a.mT.contiguous().mT,
    lambda a, b: a.flip(0).expand_as(a + b),
    lambda a, b: a.double().mean(-1, True).float(),
    lambda a, b: F.layer_norm(a, a.shape[-1:], eps=0.1),
    lambda a, b: a.clone().add_(b.mean()),
    lambda a, b: halves_swapped(a, -1) * b.tanh(),
    lambda a, b: halves_swapped((a + b).mT, 2).mT - a,
    lambda a, b: (a - b)[:, :1].sin(),
    lambda a, b: ctorch.stack([a.cos(), -a])[1] + b,
    lambda a, b: ((a + b).permute(2, 0, 1) * 0.5).permute(1, 2, 0),
    lambda a, b: halves_swapped(a.flatten(1), 1).view(a.shape) + a,
]
PLACES = st.integers(1, 4)


@settings(derandomize=True, database=None, deadline=None, max_examples=60 if EVERYTHING else 8)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), PLACES, PLACES), min_size=4, max_size=10),
    st.sampled_from([(3, 5), (3, 40), (130, 64)]),
)
def test_any_graph_of_pointwise_ops_and_reductions(steps, shape):
    def graph(*inputs):
        values = list(inputs)
        for step, first, second in steps:
            values.append(step(values[-first], values[-second]))
        return values[-1], values[-2], values[-4]

    ctorch.manual_seed(0)
    inputs = learnt(1, 1, shape[1]), learnt(2, shape[0], 1), learnt(2, *shape), learnt(2, *shape)
    compiled_as_on_cpu(graph, *inputs, tolerance=2e-3)
