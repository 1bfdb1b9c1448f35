"""The kernels against the CPU. Most conformance samples are small, so the rest are not."""

import pytest
from cuda_support import (
    CPU_ONLY,
    EVERYTHING,
    Images,
    Run,
    Text,
    assert_agrees,
    assert_as_on_cpu,
    emulated_only,
    emulator,
    exact,
    needs_device,
    no_waits,
    seeded_and_on_the_reference,  # noqa: F401
)
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import bfloat16, channels_last, float16, float32, float64, nn, randint, randn
from ctorch.dispatch import ALL_DTYPES, COMPLEX_DTYPES, OPS, registry
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.ops.pointwise.declaring import activation
from ctorch.nn import functional as F
from ctorch.testing import check_device
from ctorch.testing._samples import all_samples

pytestmark = needs_device
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)


@pytest.mark.parametrize("dtype", ALL_DTYPES + COMPLEX_DTYPES, ids=lambda each: each.name)
def test_conformance(dtype):
    """Most kernels for bfloat16 and int64 differ from float32's only in their types."""
    is_sampled = emulator and not EVERYTHING and dtype in (bfloat16, ctorch.int64)
    samples = all_samples()[::6] if is_sampled else None
    skips = {} if dtype is ctorch.float32 else {"plans": "the plan tests cover other dtypes"}
    report = check_device("cuda", dtypes=[dtype], samples=samples, skips=skips)
    assert report.passed, str(report)


def test_an_activation_declared_late_is_one_kernel_each_way():
    ctorch.ones(1, device="cuda")
    op = activation(
        "bump(input; width)",
        lambda input, width: (-((input / width) ** 2)).exp().clamp(max=float("inf")),
        lambda grad, input, width: grad * -2 * input / width**2 * unary(op, input, width),
    )
    try:
        x = ctorch.randn(5, 9, device="cuda", requires_grad=True)
        with ctorch.profile(quiet=True) as profile:
            ctorch.grad(unary(op, x, 0.5), x, x.detach())
        served = {(row.op, row.kernel) for row in profile.rows}
        assert served == {("bump", "cuda_cupy"), ("bump_backward", "cuda_cupy")}
        assert_as_on_cpu(lambda x: unary(op, x, 1.5), ctorch.randn(5, 9))
    finally:
        del OPS["bump"], OPS["bump_backward"]


def test_every_primitive_has_a_kernel_for_every_dtype():
    for op in OPS.values():
        if op.decomposition is None and op.name not in CPU_ONLY:
            held = [each for each in op.dtypes if each in registry.backend_for("cuda").dtypes]
            assert all(registry.kernels_for(op, "cuda", each) for each in held), op.name


@pytest.mark.parametrize("dtype", [float32, float16], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, row: x * row,
        lambda x, row: x[:, 1:129] * x[:, :128],  # misaligned
        lambda x, row: x[:, :131] * x[:, :1],  # no whole number of lanes
        lambda x, row: x.t() * x.t().contiguous(),
        lambda x, row: x.flip(0) * row.flip(0),
    ],
)
def test_large_pointwise_ops(function, dtype):
    assert_as_on_cpu(
        lambda x, row: function(x, row) + row[0], randn(140, 132).to(dtype), randn(132).to(dtype)
    )


@seeded
@given(
    st.sampled_from([(70_000,), (3, 24_000), (9_000, 5), (6, 10, 400), (40, 3, 9, 17)]),
    st.randoms(),
)
def test_large_reductions_in_any_layout(shape, random):
    order = random.sample(range(len(shape)), len(shape))
    dims = tuple(random.sample(order, random.randint(1, len(shape))))
    host = (randn(shape) + 3).permute(order)
    x = host.cuda()
    assert_agrees(x.sum(dims), host.sum(dims))
    assert_agrees(x.var(dims), host.var(dims))
    assert_agrees(x.round().argmax(dims[0]), host.round().argmax(dims[0]))


@seeded
@given(st.lists(st.integers(0, 4), min_size=5, max_size=5), st.randoms())
def test_products_of_any_strides(sizes, random):
    *batch, rows, inner, columns = sizes

    def operand(shape):
        stored = [random.choice([1, size, size, 2 * size]) if size else 0 for size in shape]
        order = random.sample(range(4), 4)
        host = randn([stored[dim] for dim in order]).permute([order.index(d) for d in range(4)])
        part = tuple(slice(size) for size in shape)
        return [each[part].expand(shape) for each in (host.cuda(), host)]

    left, right = operand((*batch, rows, inner)), operand((*batch, inner, columns))
    assert_agrees(left[0] @ right[0], left[1] @ right[1])


@emulated_only
def test_transposed_and_expanded_operands_are_not_copied():
    x = randn(3, 8, 16).to("cuda", bfloat16)
    before = emulator.count("launches")
    x.mT @ x, x @ x[:1].expand(3, 8, 16).mT, F.linear(x[..., :4], x[0, :, :4])
    assert emulator.count("launches") == before


def test_tf32_only_on_request():
    x, identity = 1 + ctorch.rand(64, 64, device="cuda"), ctorch.eye(64, device="cuda")
    assert ctorch.equal(x @ identity, x)
    ctorch.backends.cuda.matmul.allow_tf32 = True
    try:
        rounded = x @ identity
    finally:
        ctorch.backends.cuda.matmul.allow_tf32 = False
    assert_agrees(rounded, x, 2e-3)
    assert ctorch.equal(rounded, x) == (ctorch.cuda.get_device_capability() < (8, 0))


@pytest.mark.parametrize("shape", [(5, 3_000), (170, 100), (2, 9_000)])
def test_long_and_many_rows(shape):
    x, labels, weight = randn(shape) * 4, randint(shape[1], shape[:1]), randn(shape[1])
    assert_as_on_cpu(lambda x: x.softmax(-1), x)
    assert_as_on_cpu(F.cross_entropy, x, labels)
    assert_as_on_cpu(lambda x, w: F.layer_norm(x, shape[1:], w, w), x, weight)


@pytest.mark.parametrize("layout", [ctorch.contiguous_format, channels_last], ids=str)
def test_large_images_keep_their_layout(layout):
    def block(x, weight):
        normal = F.batch_norm(x, None, None, weight, weight, training=True)
        result = F.avg_pool2d(F.max_pool2d(normal, 3, 2, 1), 2)
        assert result.is_contiguous(memory_format=layout)
        return result

    assert_as_on_cpu(block, (randn(40, 4, 24, 24) + 5).contiguous(memory_format=layout), randn(4))


@pytest.mark.parametrize("switches", [{}, {"enabled": False}, {"benchmark": True}], ids=str)
@pytest.mark.parametrize("layout", [ctorch.contiguous_format, channels_last], ids=str)
@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
def test_convolution_with_and_without_cudnn(dtype, layout, switches):
    def convolve(x, weight, bias):
        with exact(**switches):
            return F.conv2d(x, weight, bias, (2, 1), (1, 2), (1, 2), groups=2)

    x = randn(2, 16, 9, 7).to(dtype, memory_format=layout)
    assert_as_on_cpu(convolve, x, randn(16, 8, 3, 2).to(dtype), randn(16).to(dtype))


def test_cudnn_takes_the_usual_calls():
    """If it declined, the results would be right and only the speed would show it."""
    from ctorch_cuda_cupy.cudnn import attention, convolution, graphs
    from ctorch_cuda_cupy.runtime.arrays import dense
    from ctorch_cuda_cupy.runtime.planning import declined

    if not graphs.is_usable() or ctorch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs cuDNN, and a GPU of sm_80 or later")
    x, weight = dense((2, 8, 64, 64), bfloat16), dense((8, 8, 3, 3), bfloat16)
    settings, rows = ((1, 1), (1, 1), (1, 1), 1), dense((2, 8, 64), float32)
    mask, even = dense((2, 1, 1, 128), bfloat16), dense((2, 8, 128, 64), bfloat16)
    assert declined not in [
        attention.plan_forward(x, even, even, mask, None, 0.0, False, 0.125),
        attention.plan_backward(x, x, even, even, mask, x, rows, None, 0.0, False, 0.125, False),
        convolution.plan_forward(x, weight, None, *settings),
        convolution.plan_backward_input(x, weight, x.shape, *settings),
        convolution.plan_backward_weight(x, x, weight.shape, *settings),
        attention.plan_forward(x, x, x, None, None, 0.0, True, 0.125),
        attention.plan_backward(x, x, x, x, None, x, rows, None, 0.0, True, 0.125, False),
    ]


@emulated_only
def test_the_switches_reach_cudnn():
    x, executed = randn(1, 2, 5, 5, device="cuda"), emulator.cudnn.executed
    for switches, forbidden, plan in [
        ({"allow_tf32": True}, set(), None),
        ({"deterministic": True, "benchmark": True}, {"TENSOR_CORE", "NONDETERMINISTIC"}, None),
        ({"benchmark": True}, {"TENSOR_CORE"}, 1),
    ]:
        with exact(**switches):
            F.conv2d(x, x)
        assert executed[-1][0].forbidden == forbidden | {"DOWN_CONVERT_INPUTS"}
        assert executed[-1][1] == plan
    executed.clear()
    with exact(enabled=False):
        F.conv2d(x, x)
    assert not executed


@pytest.mark.parametrize("width", [16, 12, 264], ids=["fused", "uneven", "declined"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_half_attention_on_split_heads(width, is_causal):
    def attend(projected):
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal)

    assert_as_on_cpu(attend, randn(2, 20, 3, 2, width).bfloat16())
    if emulator and width == 16:
        assert [graph.name for graph, _ in emulator.cudnn.executed[-2:]] == [
            "sdpa",
            "sdpa_backward",
        ]


@pytest.mark.parametrize("size", [40, 300], ids=["one launch", "cuBLAS"])
@pytest.mark.parametrize(("kind", "dtype"), [(nn.GRU, float32), (nn.LSTM, float16)])
def test_recurrences(kind, dtype, size):
    layer = kind(4, size, bidirectional=True).to(dtype)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def run(x, *values):
        return ctorch.func.functional_call(layer, dict(zip(names, values, strict=True)), (x,))[0]

    assert_as_on_cpu(run, randn(3, 2, 4).to(dtype), *[each.detach() for each in parameters])


@pytest.mark.parametrize(("count", "columns"), [(300, 200), (40_000, 2)])
def test_embedding_gradients(count, columns):
    assert_as_on_cpu(lambda w, i: F.embedding(i, w, 2), randn(50, columns), randint(40, (count,)))


@pytest.mark.parametrize("dtype", [float32, bfloat16, float64], ids=str)
def test_philox_gives_the_bits_of_the_cpu(dtype):
    def draws(device):
        ctorch.manual_seed(2**63 + 5)
        ones = ctorch.ones(4099, dtype=dtype, device=device)
        exactly = [randint(2**62, (4099,), device=device), ctorch.rand_like(ones), F.dropout(ones)]
        return [each.tolist() for each in exactly], ctorch.randn_like(ones)

    (found, normal), (expected, wanted) = draws("cuda"), draws("cpu")
    assert found == expected
    assert_agrees(normal, wanted)


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad", "Adadelta"])
def test_a_step_over_more_tensors_than_one_launch_takes(name):
    starts = [randn(size, 3) for size in [0, 700, *range(1, 120)]]

    def stepped(device):
        params = [nn.Parameter(each.to(device, copy=True)) for each in starts]
        optimizer = getattr(ctorch.optim, name)(params, 0.1, weight_decay=0.1)
        for turn in range(2):
            for param, start in zip(params, starts, strict=True):
                param.grad = (start + turn).t().contiguous().to(device).t()
            optimizer.step()
        return ctorch.cat(params)

    assert_agrees(stepped("cuda"), stepped("cpu"))


def test_the_kernels_for_huge_tensors_on_small_ones(monkeypatch):
    from ctorch_cuda_cupy.generate import source

    monkeypatch.setattr(source, "_LONGEST_SHORT_INDEX", 0)
    assert_as_on_cpu(lambda x: F.max_pool2d(x * x, 2).softmax(3).sum(1), randn(1, 13, 6, 22))


def test_writes_that_overlap_their_source():
    def shifted(x):
        x = x.detach().clone()
        x[1:] = x[:-1]
        return x.add_(x.t())

    assert_as_on_cpu(shifted, randn(40, 40))


@pytest.mark.parametrize(
    ("kind", "message", "function"),
    [
        (IndexError, "index 4 .* size 4", lambda x, i: x[i + 4]),
        (IndexError, "index -5 .* size 4", lambda x, i: x.index_put_((i - 5,), x[0].clone())),
        (IndexError, "embedding: index -1", lambda x, i: F.embedding(i - 1, x)),
        (IndexError, "target 3 .* 3 classes", lambda x, i: F.cross_entropy(x[:1], i + 3)),
        (RuntimeError, "gather: index 9", lambda x, i: x[0].gather(0, i + 9)),
        (RuntimeError, "division by zero", lambda x, i: i // i),
    ],
)
def test_a_bad_value_is_raised_once_at_the_next_wait(kind, message, function):
    x, zero = ctorch.ones(4, 3, device="cuda"), ctorch.tensor([0], device="cuda")
    with no_waits():
        function(x, zero)
    with pytest.raises(kind, match=message):
        ctorch.cuda.synchronize()
    assert x.sum().item() == 12


@pytest.mark.parametrize("kind", [Images, Text])
@pytest.mark.parametrize("dtype", [None, bfloat16, float16], ids=str)
def test_training_follows_the_cpu_and_never_waits(kind, dtype):
    expected = Run(kind, "cpu", dtype).losses(6)
    run = Run(kind, "cuda", dtype)
    with no_waits():
        losses = run.losses(6)
    assert_agrees(losses, expected, 1e-3 if dtype is None else 5e-2)
    assert losses[4] < losses[0]


def test_an_overflow_skips_the_update():
    run = Run(Images, "cuda", float16)
    run.scaler = ctorch.amp.GradScaler("cuda", 2.0**40)
    before = [each.clone() for each in run.model.parameters()]
    run.losses(1)
    assert run.scaler.skipped and run.scaler.get_scale() == 2.0**39
    assert all(map(ctorch.equal, run.model.parameters(), before))
