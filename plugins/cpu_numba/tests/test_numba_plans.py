"""Native plans: generated loops against the reference, and what is left to Python."""

import tracemalloc

import numpy as np
import pytest

import ctorch
from ctorch import nn
from ctorch.dispatch import Kernel, Plugin, registry
from ctorch.nn import functional as F
from ctorch.testing import assert_close

# The default would run a first call op by op.
compile_at_once = ctorch.compile(static=True)

EDGES = [0.0, -0.0, 1.0, -1.5, 2.5, 1e-3, 7.0, np.inf, -np.inf, np.nan]


def reals(x, y):
    """Every rule for reals, with a few to each fused group."""
    return [
        ((x + y) * 0.5 - y / 3).neg().abs(),
        x.maximum(y) + x.minimum(y).clamp(-1, 2) + y.clamp(max=0.5),
        x.floor() + y.ceil() * (x * 2).trunc() + x**2 - y**3,
        (x.abs().sqrt() + y.abs().rsqrt()).log() * x.clamp(max=3).exp(),
        x.tanh() * y.sigmoid() + x.erf() + F.silu(y),
        x.relu() + F.leaky_relu(y, 0.1) + F.hardtanh(x) + F.gelu(x) + F.gelu(y, approximate="tanh"),
        ctorch.where(((x < y) ^ (x == 1)) | (~(x <= 0.001) & (y != 7)), x, 0.25),
        x.sin() + y.cos() * x.expm1().log1p() + (y * 3).round() + F.elu(x, 0.5) * F.mish(y),
        ((x > 0).to(x.dtype) + 1).float() * y.bool(),
    ]


@pytest.mark.parametrize("name", ["float32", "float64", "float16", "bfloat16"])
def test_fused_reals_match_the_reference(name):
    values = ctorch.tensor(EDGES + ctorch.randn(27).tolist()).to(getattr(ctorch, name))
    x, y = values[:, None].expand(37, 37), values.expand(37, 37).T.contiguous().T
    with registry.without("cpu_numba"):
        expected = reals(x, y)
    compiled = compile_at_once(reals)
    assert_close(compiled(x, y), expected, equal_nan=True)
    assert "[eager]" not in ctorch.describe(compiled)


def test_integers_stay_exact_beside_reals():
    def function(n, x):
        whole = ((n * 3 - 1).maximum(-n) ^ 5) + (n > 0)
        return whole, ctorch.where(n < 2, x, n.float()) * x, (n == 2**62 + 1) & (x > 0)

    n, x = ctorch.tensor([2**62 + 1, -(2**61), 0, 1, -7] * 3), ctorch.linspace(1, 2, 15)
    assert_close(compile_at_once(function)(n, x), function(n, x), rtol=0, atol=0)


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_reductions_take_their_terms_from_a_formula(reduce):
    def function(mask, x, row):
        return [
            getattr(ctorch, reduce)(ctorch.where(mask, x * row, 1.0), dim) for dim in (0, (1, 2))
        ]

    arguments = (
        ctorch.rand(5, 30, 9) > 0.5,
        ctorch.randn(9, 30, 5).permute(2, 1, 0),
        ctorch.randn(9),
    )
    compiled = compile_at_once(function)
    assert_close(compiled(*arguments), function(*arguments))


def test_python_runs_only_the_ops_without_a_kernel():
    def function(x):
        return (x @ x + 1).atan().cumsum(0).T[1:] * 2, x.cos().asin().T

    compiled = compile_at_once(function)
    for x in (ctorch.randn(6, 6), ctorch.randn(6, 6)):
        assert_close(compiled(x), function(x))
    lines = [line for line in ctorch.describe(compiled).splitlines() if "[eager]" in line]
    assert [line.split(" = ")[1].split("(")[0] for line in lines] == ["atan", "asin"]


def test_a_bad_index_stops_the_replay_before_any_read():
    table = nn.Embedding(5, 3)
    lookup = compile_at_once(table)
    for wrong in (5, -1, 2**40):
        with pytest.raises(IndexError, match=f"index {wrong} is out of range"):
            lookup(ctorch.tensor([0, wrong]))
    assert_close(lookup(ctorch.tensor([4, 1])), table(ctorch.tensor([4, 1])))


@pytest.mark.parametrize("layout", [ctorch.contiguous_format, ctorch.channels_last], ids=str)
def test_a_training_step_is_native_and_allocates_only_its_results(layout):
    layers = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout())
    optimizer = ctorch.optim.Adam(model.parameters())
    x, y = ctorch.randn(32, 8, 24, 24).contiguous(memory_format=layout), ctorch.randint(8, (32,))

    @compile_at_once
    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()

    step(), step()
    text = ctorch.describe(step)
    assert "[eager]" not in text and "fused[conv2d_backward_input, relu_backward]" in text
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_inference_folds_batch_norm_and_ends_the_convolution_with_the_rest():
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    compiled, x = compile_at_once(model), ctorch.randn(2, 4, 12, 12)
    with ctorch.no_grad():
        for _ in range(2):
            model[1].running_mean.normal_()
            assert_close(compiled(x), model(x))
    assert "fused[conv2d, relu]" in ctorch.describe(compiled)


def test_inference_with_many_1x1_filters_turns_channels_last_and_follows_its_weights():
    layers = [nn.Conv2d(64, 64, 1, stride) for stride in (1, 2, 1) * 3]
    model, x = nn.Sequential(*layers), ctorch.randn(2, 64, 19, 20)
    compiled, lent = compile_at_once(model), layers[1].weight.detach().numpy()
    changes = (
        lambda: layers[0].weight.data.neg_(),
        lambda: np.negative(lent, out=lent),
        lambda: layers[-1].load_state_dict(layers[0].state_dict()),
    )
    with ctorch.no_grad():
        for change in changes:
            compiled(x)
            change()
            assert_close(result := compiled(x), model(x))
            assert result.is_contiguous()
    assert ctorch.describe(compiled).count("contiguous(") == 2  # into that layout, and back


def test_a_kernel_laid_over_this_plugin_is_not_bypassed():
    kernels = [Kernel("relu", lambda input: np.full_like(input, 7))]
    registry.register(
        Plugin(name="mine", api_version=1, device_type="cpu", kernels=kernels, priority=20)
    )
    compiled = compile_at_once(lambda x: (x + 1).relu())
    try:
        assert compiled(ctorch.ones(2)).tolist() == [7, 7]
    finally:
        registry.unregister("mine")
    assert compiled(ctorch.ones(2)).tolist() == [2, 2]


def test_a_deep_network_repeats_its_activations_and_gets_the_same_gradients():
    blocks = [(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.SiLU()) for _ in range(6)]
    model, x = nn.Sequential(*sum(blocks, ())).double(), ctorch.randn(4, 8, 64, 64).double()

    def gradients():
        return ctorch.grad(model(x).sin().mean(), model.parameters())

    compiled = compile_at_once(gradients)
    assert_close(compiled(), gradients())
    assert ctorch.describe(compiled).count("multiply_add, silu]") > len(blocks)


def test_a_compiled_run_that_is_resumed_equals_the_unbroken_one():
    def trained(restart):
        ctorch.manual_seed(0)
        frozen = nn.Sequential(nn.Conv2d(2, 8, 1), nn.BatchNorm2d(8)).eval().requires_grad_(False)
        frozen[1].running_var.uniform_(0.5, 2)
        layers = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Dropout()
        model = nn.Sequential(frozen, *layers, nn.Linear(288, 24), nn.RMSNorm(24))
        optimizer = ctorch.optim.Adam(model[1:].parameters(), lr=0.01)

        @ctorch.compile
        def step(x, y):
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        for count in range(7):
            if count == restart:
                ctorch.compiler.reset()
            step(ctorch.randn(8, 2, 6, 6), ctorch.randn(8, 24))
        assert "one by one" not in ctorch.describe(step)
        return model.state_dict()

    assert_close(trained(restart=4), trained(restart=None), rtol=0, atol=0)
