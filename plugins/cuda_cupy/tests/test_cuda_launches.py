"""Eager calls: how many launches they take, and the routes that are written out for speed."""

from functools import partial

import pytest
from cuda_support import assert_agrees, emulated_only, emulator, needs_device

import ctorch
from ctorch.nn import functional as F
from ctorch.utils.checkpoint import checkpoint

pytestmark = needs_device


def launches_of(function):
    """What `function` returns, and how many generated kernels it launched."""
    from ctorch_cuda_cupy.runtime.counting import counting

    with counting() as counts:
        return function(), counts.launches.total()


@pytest.mark.parametrize(
    ("dtype", "shape", "dim", "sizes", "launches"),
    [
        (ctorch.float32, (3, 5), 1, [2] * 10, 2),
        (ctorch.float32, (5, 3), 0, [1, 1, 0, 0, 4, 1], 3),
        (ctorch.complex64, (3, 5), 1, [2, 2], 1),
        (ctorch.bfloat16, (512, 5), 1, [32, 32], 1),
        (ctorch.bfloat16, (512, 5), 1, [3, 32, 32], 2),  # The long pieces are not aligned.
    ],
)
def test_cat_copies_neighbours_that_are_alike_in_one_launch(dtype, shape, dim, sizes, launches):
    ctorch.manual_seed(0)
    shapes = [(*shape[:dim], size, *shape[dim + 1 :]) for size in sizes]
    pieces = [ctorch.randn(each, dtype=dtype) for each in shapes]
    moved = [each.cuda() for each in pieces]
    joined, count = launches_of(lambda: ctorch.cat(moved, dim))
    assert ctorch.equal(joined.cpu(), ctorch.cat(pieces, dim))
    assert count == launches


def test_cat_reads_views_of_one_tensor_that_start_anywhere():
    def joined(x):
        return ctorch.cat([x[:, 33:65], x[:, :32], x[:1, :32].expand(512, 32)], 1)

    x = ctorch.arange(512 * 72.0).view(512, 72)
    assert ctorch.equal(joined(x.cuda()).cpu(), joined(x))


def test_pointwise_ops_take_numbers_on_either_side_and_write_in_place():
    def results(x):
        shifted = x.clone()
        for _ in range(2):  # A first call goes by another route.
            shifted[1:].sub_(shifted[:-1])
            shifted.mul_(3).neg_()
        return ctorch.stack([2 - x, x - 2, x - 0.5, x - x.flip(0), -x, shifted])

    x = ctorch.arange(7.0) ** 2
    assert ctorch.equal(results(x.cuda()).cpu(), results(x))


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.bfloat16])
def test_batch_norm_moves_its_running_statistics_in_one_launch(dtype):
    ctorch.manual_seed(0)
    x, expected = ctorch.randn(6, 3, 4).to(dtype), (ctorch.rand(3, 2) + 1).to(dtype)
    moved, found = x.cuda(), expected.cuda()
    _, without = launches_of(lambda: F.batch_norm(moved, None, None, training=True))
    _, count = launches_of(lambda: F.batch_norm(moved, *found.t(), training=True, momentum=0.3))
    F.batch_norm(x, *expected.t(), training=True, momentum=0.3)
    assert_agrees(found, expected)
    assert count == without + 1


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_a_half_type_meets_float32_in_one_launch_with_the_results_of_a_cast(name):
    ctorch.manual_seed(0)
    image = ctorch.randn(2, 3, 4, 5).contiguous(memory_format=ctorch.channels_last)
    full, half = (x.cuda().requires_grad_() for x in (image, ctorch.randn(3, 1, 5).bfloat16()))
    function = getattr(ctorch, name)
    for order in (1, -1):
        found, count = launches_of(partial(function, *[full, half][::order]))
        expected = function(*[full, half.float()][::order])
        assert count == 1 and found.stride() == expected.stride()
        outcomes = [(x, *ctorch.grad(x, [full, half], full.detach())) for x in (found, expected)]
        assert all(map(ctorch.equal, *outcomes))


def test_an_eager_checkpoint_of_mixed_dtypes_may_run_again_in_a_compiled_function():
    full = ctorch.arange(3.0, device="cuda", requires_grad=True)
    product = checkpoint(ctorch.mul, full, full.detach().bfloat16()).sum()
    ctorch.compile(lambda loss: loss.backward())(product)
    assert full.grad.tolist() == [0, 1, 2]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_autocast_makes_no_float32_copy_for_cross_entropy(reduction):
    ctorch.manual_seed(0)
    scores = (ctorch.randn(6, 11) * 3).to("cuda", ctorch.bfloat16).requires_grad_()
    labels = ctorch.tensor([3, -100, 0, 10, 1, 1], device="cuda")

    def outcome(scores, leaf=scores):
        with ctorch.autocast("cuda", ctorch.bfloat16):
            loss = F.cross_entropy(scores, labels, reduction=reduction)
        return loss, *ctorch.grad(loss, leaf, loss.detach())

    with ctorch.profile(quiet=True) as profile:
        found = outcome(scores)
    ops = {row.op for row in profile.rows} - {"view"}
    assert ops == {"mixed_cross_entropy", "mixed_cross_entropy_backward"}
    for pair in zip(found, outcome(scores.float()), strict=True):
        assert_agrees(*pair)


def layer(dtype=ctorch.float32, rows=6):
    """The operands of `linear`, on the CPU."""
    ctorch.manual_seed(0)
    return [ctorch.randn(shape).to(dtype) for shape in [(rows, 16), (24, 16), (24,)]]


def by_columns(x):
    return x.t().contiguous().t()


def further_on(x, count):
    """The same values, `count` elements into their memory."""
    return ctorch.cat([x.new_zeros(count), x.flatten()])[count:].view(x.shape)


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.bfloat16, ctorch.float16])
@pytest.mark.parametrize(
    ("arrange", "launches"),
    [
        (lambda x, w, b: (x.view(2, 4, 16), w, b), 0),
        (lambda x, w, b: (x[0], w, b), 0),
        (lambda x, w, b: (by_columns(x), w, b), 0),
        (lambda x, w, b: (x[:, 8:], by_columns(w)[8:, 8:], b[8:]), 0),
        (lambda x, w, b: (x[:0], w, b), 0),
        (lambda x, w, b: (further_on(x, 1), w, b), 1),
        (lambda x, w, b: (x, further_on(w, 2), b), 1),
        (lambda x, w, b: (x, w, further_on(b, 1)), 1),
        (lambda x, w, b: (x, w, b[:1].expand(24)), 1),
        (lambda x, w, b: (x, w[:5], b[:5]), 1),
        (lambda x, w, b: (x[:, :0], w[:, :0], b), 1),
    ],
)
def test_a_product_adds_its_bias_where_its_operands_are_aligned(arrange, launches, dtype):
    operands = layer(dtype, rows=8)
    moved = arrange(*(each.cuda() for each in operands))
    found, count = launches_of(lambda: F.linear(*moved))
    assert_agrees(found, F.linear(*arrange(*operands)))
    assert count == launches or (emulator is None and count == 1)  # the library may refuse


@emulated_only
@pytest.mark.parametrize("status", [7, 15], ids=["invalid value", "not supported"])
@pytest.mark.parametrize(("stage", "rows"), [("heuristic", 9), ("multiply", 10)])
def test_a_bias_is_copied_if_cublaslt_refuses(stage, rows, status):
    operands = layer(rows=rows)
    moved = [each.cuda() for each in operands]
    with emulator.cublaslt_refusing(stage, status):
        found, count = launches_of(lambda: F.linear(*moved))
    assert_agrees(found, F.linear(*operands))
    assert count == 1


def test_layers_of_one_shape_keep_their_own_biases_on_streams_and_in_graphs():
    def twice(x, weight, first, second):
        return F.linear(x, weight, first), F.linear(x, weight, second)

    operands = [*layer(), ctorch.randn(24)]
    moved, compiled = [each.cuda() for each in operands], ctorch.compile(twice, static=True)
    stream = ctorch.cuda.Stream()
    stream.wait_stream(ctorch.cuda.current_stream())
    results = [compiled(*moved) for _ in range(3)]
    with ctorch.cuda.stream(stream):
        results.append(twice(*moved))
    results.append(twice(*moved))
    ctorch.cuda.synchronize()
    for found in results:
        assert_agrees(ctorch.stack(found), ctorch.stack(twice(*operands)))
