"""Indexing, scans, sorting, resampling and group norm, against the reference."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    check,
    examples,
    generators,
    operand,
    pick,
    reference,
    scattered,
    sizes,
    threads,
    tuned,
)

import ctorch
from ctorch.dispatch import registry
from ctorch.dispatch.filters import Filter
from ctorch.nn import functional as F
from ctorch.testing import assert_close
from ctorch_cpu_numba.codegen import simd, tasks
from ctorch_cpu_numba.kernels.axes import indexing, padding, resampling, scans, sorting
from ctorch_cpu_numba.kernels.elementwise import pointwise
from ctorch_cpu_numba.kernels.loops import indexed
from ctorch_cpu_numba.runtime import launcher
from ctorch_cpu_numba.runtime.layout import Job

SMALL_BLOCKS = [
    (tasks, "TASK_CYCLES", 1),
    (pointwise, "SMALLEST_PLAIN", 1),
    (indexing, "FEWEST_INDICES", 0),
    (indexing, "FEWEST_SUMS", 0),
    (indexing, "FEWEST_GATHERED", 0),
    (indexed, "BLOCK_ELEMENTS", 64),
    (indexed, "BLOCK_COLUMNS", 20),
    (indexed, "WRITTEN_BYTES", 16),
    (padding, "SMALLEST", 1),
    (scans, "SMALLEST", 1),
    (scans, "WIDE_VECTORS", 2),
    (sorting, "SMALLEST", 1),
    (sorting, "SMALLEST_SEARCHED", 1),
    (sorting, "CHUNK", 40),
    (sorting, "LONGEST_ALONE", 400),
    (resampling, "BLOCK_ELEMENTS", 64),
    (resampling, "BLOCK_COLUMNS", 32),
    (resampling, "WIDEST_WINDOW", 200),
]
ODD_VALUES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


@pytest.fixture(params=[("AVX512", "f4"), ("AVX2", "f4"), ("AVX2", "f8")], ids="-".join)
def dtype(request):
    unit, code = request.param
    with pytest.MonkeyPatch.context() as patch, threads(3):
        patch.setattr(simd, "vector_unit", lambda: getattr(simd, unit))
        for module, name, value in SMALL_BLOCKS:
            patch.setattr(module, name, value)
        yield np.dtype(code)


def check_exactly(op, *arguments):
    (expected,) = reference(op, *arguments)
    got = tuned(op, *arguments)
    assert got.flags.c_contiguous
    np.testing.assert_array_equal(got, expected, strict=True)


def shape_with_dim(rng, longest=40):
    shape = list(
        sizes(rng, *pick(rng, (1,), (20, 1), (1, 40), (3, 1, 20), (20, 3, 1), (2, 1, 2, 5)))
    )
    dim = int(rng.integers(len(shape)))
    shape[dim] = int(rng.integers(1, longest + 1))
    return tuple(shape), dim


def positions(rng, shape, size, lowest=0):
    distinct = [1 if rng.random() < 0.3 else n for n in shape]
    return np.broadcast_to(scattered(rng, rng.integers(lowest, size, distinct)), shape)


@examples(40)
@given(generators)
def test_gathers_and_scatters(dtype, rng):
    shape, dim = shape_with_dim(rng)
    input, smaller = operand(rng, dtype, *shape), list(sizes(rng, *shape))
    smaller[dim] = int(rng.integers(1, 50))
    index, src = positions(rng, smaller, shape[dim]), operand(rng, dtype, *smaller)
    check_exactly("gather", input, index, dim)
    check_exactly("index_select", input, positions(rng, sizes(rng, 30), shape[dim]), dim)
    check_exactly("scatter_add", input, index, src, dim)
    check_exactly("scatter", input, index, np.broadcast_to(dtype.type(7), smaller), dim)
    check_exactly("scatter_extreme", input, index, src, dim, True, pick(rng, True, False))


@examples(30)
@given(generators)
def test_reads_and_writes_at_repeated_and_negative_indices(dtype, rng):
    count, grid = pick(rng, 1, 1, 2), sizes(rng, *pick(rng, (), (50,), (6, 9)))
    shape = sizes(rng, *[7] * count, *pick(rng, (), (40,), (3, 20)))
    indices = [positions(rng, grid, size, -size) for size in shape[:count]]
    start = rng.standard_normal(shape).astype(dtype)
    check_exactly("index", scattered(rng, start), indices)
    written = grid + shape[count:]
    values = operand(rng, dtype, *pick(rng, written, written, written[1:], ()))
    target, accumulate = scattered(rng, start), pick(rng, True, False)
    tuned("index_put_", target, values, indices, accumulate)
    # NumPy's own order follows the layout, so the writes are spelled out.
    for at in np.ndindex(grid):
        place = tuple(each[at] for each in indices)
        start[place] = np.broadcast_to(values, written)[at] + (start[place] if accumulate else 0)
    np.testing.assert_array_equal(target, start)


@pytest.mark.parametrize("name", ["bool", "bfloat16", "int32", "int64"])
def test_other_dtypes_move_and_sort_exactly(name, monkeypatch):
    for module, setting, value in SMALL_BLOCKS:
        monkeypatch.setattr(module, setting, value)
    rng, element = np.random.default_rng(0), getattr(ctorch, name).numpy
    input = rng.integers(0, 2 if name == "bool" else 256, (9, 120 * element.itemsize), np.uint8)
    input = input.view(element)
    with np.errstate(invalid="ignore"):
        wide = input.astype(np.float32) if name == "bfloat16" else input
    index = rng.integers(0, 9, 30)
    assert tuned("index", input, [index]).tobytes() == input[index].tobytes()
    np.testing.assert_array_equal(tuned("argsort", input, 1), wide.argsort(1, "stable"))
    np.testing.assert_array_equal(tuned("argmax", input, 1, False), wide.argmax(1))
    if name != "bool":
        assert tuned("flip", input, (1,)).tobytes() == input[:, ::-1].tobytes()
    if name.startswith("int"):
        check_exactly("scatter_add", input, rng.integers(0, 9, input.shape), input, 0)
    if name == "int64":
        check_exactly("cumsum", input, 1)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("bad", [100, -101, 2**62])
def test_an_index_out_of_range_raises_as_on_the_reference_and_writes_nothing(bad, compiled):
    x, rows = ctorch.zeros(100, 4), ctorch.ones(40000, 4)
    good = ctorch.randint(100, (40000,))
    wrong = good.clone()
    wrong[-7] = bad
    for function in (
        lambda i: x[i],
        lambda i: x.gather(0, i[:, None].expand(-1, 4)),
        lambda i: x.scatter_add(0, i[:, None].expand(-1, 4), rows),
        lambda i: x.index_put_((i,), rows, accumulate=True),
    ):
        with registry.without("cpu_numba"), pytest.raises((IndexError, RuntimeError)) as expected:
            function(wrong)
        run = ctorch.compile(function, static=True) if compiled else function
        run(good)
        before = x.clone()
        with pytest.raises(expected.type, match="out of bounds"):
            run(wrong)
        assert x.equal(before)


def test_a_write_from_its_own_target_is_left_to_the_reference():
    target = np.arange(20000)[::-1].copy()
    assert indexing.index_put_(target, target.copy(), [target], False) is NotImplemented


def with_ties(rng, dtype, shape):
    values = rng.standard_normal(shape).astype(dtype).round(pick(rng, 0, 1, 9))
    values = pick(rng, values, values, np.sort(values))
    odd = rng.random(shape) < pick(rng, 0, 0.02, 0.5)
    return scattered(rng, np.where(odd, rng.choice(ODD_VALUES, shape), values).astype(dtype))


@examples(40)
@given(generators)
def test_sorting_is_stable_with_nan_last(dtype, rng):
    shape, dim = shape_with_dim(rng, pick(rng, 20, 150, 900))
    input = with_ties(rng, dtype, shape)
    k = int(rng.integers(1, min(shape[dim], pick(rng, 3, 40, 900)) + 1))
    check_exactly("argsort", input, dim)
    check_exactly("top_indices", input, k, dim, pick(rng, True, False))
    check_exactly("argmax", input, dim, pick(rng, True, False))


@examples(25)
@given(generators)
def test_scans_equal_a_plain_loop(dtype, rng):
    shape, dim = pick(rng, shape_with_dim(rng), shape_with_dim(rng), (sizes(rng, 9, 300), 0))
    input = operand(rng, dtype, *shape)
    check_exactly("cumsum", input, dim)
    check_exactly("running_argmax", with_ties(rng, dtype, shape), dim)
    check("prod", input, dim)
    check("decaying_sum", input, rng.random(shape).astype(dtype), dim)


def scattered_taps(length, count, seed, width):
    rng = np.random.default_rng(seed)
    sources = rng.integers(-1, length, (count, width))
    sources[0, 0] = 0
    return sources, rng.standard_normal((count, width))


@examples(30)
@given(generators)
def test_any_filter_and_its_transpose(dtype, rng):
    shape, dim = shape_with_dim(rng, pick(rng, 20, 300))
    settings = int(rng.integers(99)), int(rng.integers(1, 5))
    filter = Filter(scattered_taps, shape[dim], int(rng.integers(1, 300)), settings)
    input = operand(rng, dtype, *shape)
    result = check("resample", input, dim, filter)
    back = check("resample", result, dim, filter.transposed())
    np.testing.assert_allclose(np.vdot(back, input), np.vdot(result, result), rtol=1e-3)


@examples(12)
@given(generators)
def test_padding_with_edges_and_its_gradient(dtype, rng):
    shape, mode = sizes(rng, 3, 4, 5, 40), pick(rng, "reflect", "replicate", "circular")
    most = [size + {"reflect": 0, "replicate": 9, "circular": 1}[mode] for size in shape]
    margins = tuple(
        tuple(rng.integers(each, size=2).tolist()) for each in most[pick(rng, 1, 2, 3) :]
    )
    padded = check("pad_edges", rng.standard_normal(shape).astype(dtype), margins, mode)
    check("pad_edges_backward", rng.standard_normal(padded.shape).astype(dtype), margins, mode)


@examples(10)
@given(generators)
def test_flips_and_rolls(dtype, rng):
    shape, dim = shape_with_dim(rng)
    check_exactly("flip", operand(rng, dtype, *shape), tuple({dim, len(shape) - 1}))
    shifts = tuple(rng.integers(-50, 50, 3).tolist())
    check_exactly("roll", operand(rng, dtype, *shape), shifts, (0, dim, len(shape) - 1))


@examples(10)
@given(generators)
def test_group_norm(dtype, rng):
    (batch, groups, width), rest = sizes(rng, 3, 3, 9), pick(rng, (7,), sizes(rng, 9, 20))
    shape = batch, groups * width, *(n + 1 for n in rest)
    input, grad = (rng.standard_normal(shape).astype(dtype) + shift for shift in (3, 0))
    if len(shape) == 4 and pick(rng, True, False):
        input = input.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    weight, bias = (pick(rng, None, operand(rng, dtype, shape[1])) for _ in range(2))
    _, mean, rstd = check("group_norm", input, weight, bias, groups, 1e-5)
    check("group_norm_backward", grad, input, weight, mean, rstd, groups, 1e-5)


@pytest.mark.parametrize(
    ("rank", "settings"),
    [
        (2, ("bilinear", "zeros")),
        (2, ("bicubic", "reflection")),
        (2, ("nearest", "border")),
        (3, ("bilinear", "reflection")),
    ],
)
@examples(6)
@given(generators)
def test_grid_sample(rank, settings, rng):
    settings = *settings, pick(rng, True, False)
    batch, channels, *image = sizes(rng, 2, 20, *[6] * rank)
    input = operand(rng, "f8", batch, channels, *image)
    grid = operand(rng, "f8", batch, *sizes(rng, 20, 12, 2)[:rank], rank)
    with pytest.MonkeyPatch.context() as patch, threads(3):
        patch.setattr(tasks, "TASK_CYCLES", 1)
        grad = operand(rng, "f8", *check("grid_sample", input, grid, *settings).shape)
        check("grid_sample_backward_input", grad, grid, input.shape, *settings)
        check("grid_sample_backward_grid", grad, input, grid, *settings)


@pytest.mark.parametrize("disabled", [(), ("cpu_numba",)])
def test_an_infinite_edge_does_not_show_outside_the_image(disabled):
    image, grid = ctorch.full((1, 1, 2, 2), ctorch.inf).double(), ctorch.full((1, 1, 1, 2), 5.0)
    with registry.without(*disabled):
        assert F.grid_sample(image, grid, align_corners=False).item() == 0


@pytest.mark.parametrize("disabled", [(), ("cpu_numba",)])
@pytest.mark.parametrize(
    ("mode", "padding", "place", "expected"),
    [("nearest", "zeros", np.inf, 0), ("bicubic", "border", 1e30, 3)],
)
def test_a_place_far_outside_the_image_reads_the_padding(disabled, mode, padding, place, expected):
    image, grid = ctorch.arange(4.0).view(1, 1, 2, 2), ctorch.full((1, 1, 1, 2), place)
    with registry.without(*disabled):
        assert F.grid_sample(image.double(), grid.double(), mode, padding, False).item() == expected


@examples(15)
@given(generators)
def test_adaptive_maxima_are_the_first_or_the_last_nan(dtype, rng):
    input = with_ties(rng, dtype, sizes(rng, 3, 12, 50))
    check_exactly("cell_argmax", input, sizes(rng, 5, 5))


@examples(15)
@given(generators)
def test_pooling_over_windows_that_are_far_apart(dtype, rng):
    kernel, stride = (int(rng.integers(1, 6)), int(rng.integers(4, 25))), (pick(rng, 1, 3), 5)
    padding = tuple(int(rng.integers(size // 2 + 1)) for size in kernel)
    shape, ceil_mode = (
        (2, 3, *(size + int(rng.integers(20)) for size in kernel)),
        pick(rng, True, False),
    )
    odd = np.ascontiguousarray(with_ties(rng, dtype, shape))
    check("max_pool2d", odd, kernel, stride, padding, (1, 1), ceil_mode)
    settings = kernel, stride, padding, ceil_mode, pick(rng, True, False), pick(rng, None, None, 3)
    means = check("avg_pool2d", operand(rng, dtype, *shape), *settings)
    check("avg_pool2d_backward", means, shape, *settings)


def test_remainders_of_float32_are_exact():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2**32, (2, 20000), np.uint32).view(np.float32)
    x[:10000], y[:10000] = rng.standard_normal((2, 10000)) * [[100], [1]]
    x[:36], y[:36] = np.repeat(ODD_VALUES, 6), np.tile(ODD_VALUES, 6)
    x[36:42], y[42:48] = ODD_VALUES, ODD_VALUES
    check_exactly("fmod", x, y)
    check_exactly("remainder", x, y)


@examples(12)
@given(generators)
def test_nll_loss(rng):
    rows, classes = sizes(rng, 1200, 30)
    input, target = operand(rng, "f4", rows, classes), positions(rng, (rows,), classes, -1)
    weight = pick(rng, None, rng.random(classes).astype("f4"))
    options = -1, pick(rng, "mean", "sum", "none")
    loss, total = check("nll_loss", input, target, weight, *options)
    grad = operand(rng, "f4", *loss.shape)
    check("nll_loss_backward", grad, target, weight, total, input.shape, *options)
    with pytest.raises(IndexError, match=f"^nll_loss: target {classes} is out of bounds"):
        F.nll_loss(ctorch.tensor(input), ctorch.full((rows,), classes))


def test_plans_divide_reduce_and_convert_integers_exactly():
    def function(n, x):
        reduced = n.sum(0), n.amax(1), n.amin(), (x > 0).sum(1), (n < -7).any(1)
        return *reduced, n // -3, n % 7, n.fmod(-1), x.long()

    n = ctorch.randint(-(2**62), 2**62, (5, 37)) >> ctorch.randint(62, (5, 37))
    x = ctorch.randn(5, 37) * 1e6
    compiled = ctorch.compile(function, static=True)
    assert_close(compiled(n, x), function(n, x), rtol=0, atol=0)
    assert "[eager]" not in ctorch.describe(compiled)
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        ctorch.compile(ctorch.floor_divide, static=True)(n, n * 0)


def test_powers_in_a_plan():
    values = ctorch.tensor([*ODD_VALUES, 1, -1, 2, -2, 3, -3, 0.5, -2.5, 1e-40, 1e30, 77.3])
    compiled = ctorch.compile(lambda x: x[:, None] ** x, static=True)
    got, expected = compiled(values), (values.double()[:, None] ** values.double()).float()
    assert_close(got, expected, rtol=2e-7, atol=0, equal_nan=True)
    assert got.nan_to_num().signbit().equal(expected.nan_to_num().signbit())
    assert "[eager]" not in ctorch.describe(compiled)


def test_a_plan_checks_probabilities_without_python_and_still_raises():
    compiled, x = ctorch.compile(F.binary_cross_entropy, static=True), ctorch.rand(9)
    assert_close(compiled(x, x), F.binary_cross_entropy(x, x))
    assert "[eager]" not in ctorch.describe(compiled)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        compiled(x + 1, x)


def heavy_ops(image, table, index):
    """Each has a batch of one."""
    return [
        F.interpolate(image, scale_factor=1.5, mode="bilinear"),
        F.group_norm(image, 1),
        image.cumsum(2),
        image.argmax(1),
        image.flatten().topk(5).indices,
        image.flatten().argsort(),
        table.index_select(0, index),
        table.index_add(0, index, image.view(-1, 64)),
    ]


def heavy_operands():
    ctorch.manual_seed(0)
    return ctorch.randn(1, 64, 192, 192), ctorch.randn(5000, 64), ctorch.randint(5000, (192**2,))


def test_a_batch_of_one_has_tasks_for_64_threads_and_the_same_results(monkeypatch):
    operands, bind, jobs = heavy_operands(), launcher.bind, []
    with threads(1):
        expected = heavy_ops(*operands)
    monkeypatch.setattr(launcher, "bind", lambda job: jobs.append(job) or bind(job))
    with threads(64):
        assert_close(heavy_ops(*operands), expected, rtol=0, atol=0)
    # The others are short: checks, and the steps that join partial results.
    assert sum(job[Job.TASKS] >= 64 for job in jobs) >= len(expected) + 8


def test_a_plan_runs_none_of_them_from_python():
    def function(x, index):
        x = x.detach().requires_grad_()
        picked = x.gather(3, index).flip(2)[:, index[0, 0, 0] // 3].roll(1, 3).cumsum(1)
        resized = F.adaptive_avg_pool2d(F.interpolate(picked, (9, 11), mode="bicubic"), 4)
        total = (
            F.group_norm(resized, 2).topk(2).values.sum()
            + x.sort(1).values.amax()
            + x.max(3)[0].sum()
        )
        return total.detach(), *ctorch.autograd.grad(total, x)

    arguments = ctorch.randn(2, 3, 5, 7), ctorch.randint(7, (2, 3, 5, 6))
    compiled = ctorch.compile(function, static=True)
    assert_close(compiled(*arguments), function(*arguments))
    assert "[eager]" not in ctorch.describe(compiled)
