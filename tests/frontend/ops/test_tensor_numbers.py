"""Small results that can be checked by hand, and accuracy where formulas are delicate."""

import math

import pytest
import torch

import ctorch
from ctorch.testing._comparison import assert_close

pytestmark = pytest.mark.usefixtures("each_cpu_plugin")


def leaf(values):
    return ctorch.tensor(values, requires_grad=True)


def fit_line(rate, steps):
    """The losses and gradients while fitting y = 2x + 1, and the final weight and bias."""
    x = ctorch.arange(-2.0, 3.0)
    weight, bias, history = leaf(0.0), leaf(0.0), []
    for _ in range(steps):
        loss = ((weight * x + bias - (2 * x + 1)) ** 2).mean()
        slopes = ctorch.grad(loss, (weight, bias))
        history.append([each.item() for each in (loss, *slopes)])
        with ctorch.no_grad():
            weight -= rate * slopes[0]
            bias -= rate * slopes[1]
    return history, [weight.item(), bias.item()]


def test_fitting_a_line():
    history, final = fit_line(0.1, 100)
    assert history[0] == pytest.approx([9, -8, -2])
    assert history[1][0] == pytest.approx(3.52)
    assert fit_line(0.1, 1)[1] == pytest.approx([0.8, 0.2])
    assert final == pytest.approx([2, 1], abs=1e-5)
    assert fit_line(0.6, 20)[0][-1][0] > 1000


def test_products_and_shapes():
    a = ctorch.tensor([[1, 2], [3, 4]])
    assert ((a * a).tolist(), (a @ a).tolist()) == ([[1, 4], [9, 16]], [[7, 10], [15, 22]])
    assert ctorch.ones(2, 3).numel() == 6
    result = ctorch.ones(4, 3) @ ctorch.ones(3, 2) + ctorch.ones(2)
    assert (result.shape, result.narrow(0, 0, 2).shape, result.reshape(-1).shape) == (
        (4, 2),
        (2, 2),
        (8,),
    )


def test_scores():
    scores = ctorch.tensor([0.0, 2.0])
    assert scores.softmax(0).tolist() == pytest.approx([0.1192, 0.8808], abs=5e-5)
    assert scores.argmax() == 1
    assert -scores.log_softmax(0)[1].item() == pytest.approx(0.1269, abs=5e-5)


def test_slopes():
    x = leaf(2.0)
    assert ctorch.grad((3 * x) ** 2, x)[0] == 36
    for expected in (5, 10):
        (x * x + x).backward()
        assert x.grad == expected
    three = leaf([2.0, 2.0, 2.0])
    (three * three).backward(ctorch.ones(3))
    assert three.grad.tolist() == [4, 4, 4]
    matrix = leaf([[1.0, 0.0], [-1.0, 1.0]])
    matrix.pow(2).sum().backward()
    assert matrix.grad.tolist() == [[2, 0], [-2, 2]]


def test_pixels():
    pixels = ctorch.tensor([0, 64, 128, 255], dtype=ctorch.uint8).view(1, 2, 2, 1)
    image = (pixels / 255).permute(0, 3, 1, 2)
    assert (image.shape, image.min(), image.max()) == ((1, 1, 2, 2), 0, 1)


def test_layout_and_casts():
    counts = ctorch.arange(12)
    assert (counts.dtype, counts.device.type, counts.requires_grad) == (ctorch.int64, "cpu", False)
    assert ctorch.arange(6).view(2, 3).t().flatten().tolist() == [0, 3, 1, 4, 2, 5]
    wide = ctorch.tensor([100, 200, 300])
    assert (wide.char().tolist(), wide.short().tolist()) == ([100, -56, 44], [100, 200, 300])
    assert f"{ctorch.tensor(0.1).item():.11f}" == "0.10000000149"
    with pytest.raises(RuntimeError, match="reshape"):
        ctorch.arange(24).view(2, 3, 4).permute(1, 0, 2).view(2, 12)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_error_functions_are_accurate_relative_to_their_size(name):
    element = getattr(ctorch, name)
    limits = ctorch.finfo(element)
    sizes = ctorch.cat(
        [ctorch.logspace(-30, 0, 500, dtype=element), ctorch.linspace(0, 27, 3000, dtype=element)]
    )
    points = ctorch.cat([sizes, -sizes])
    for ours, exact in ((ctorch.erf, math.erf), (ctorch.erfc, math.erfc)):
        expected = ctorch.tensor([exact(x) for x in points.tolist()], dtype=ctorch.float64)
        assert_close(ours(points).double(), expected, rtol=8 * limits.eps, atol=limits.tiny)
    inside = ctorch.cat([sizes[sizes < 1], 1 - sizes[(sizes > limits.eps) & (sizes < 1)]])
    expected = ctorch.from_numpy(torch.erfinv(torch.from_numpy(inside.double().numpy())).numpy())
    assert_close(inside.erfinv().double(), expected, rtol=8 * limits.eps, atol=0)


def test_a_half_precision_spread_does_not_overflow_on_the_way():
    values = ctorch.tensor([-1000.0, 1000.0], dtype=ctorch.float16)
    assert values.std(correction=0) == 1000
    assert values.norm().item() == pytest.approx(1414, abs=1)


def test_second_derivative_of_a_product_with_zeros():
    x = leaf([0.0, 2.0, 0.0])
    (slopes,) = ctorch.autograd.grad(x.prod(), x, create_graph=True)
    assert ctorch.grad(slopes[0], x)[0].tolist() == [0, 0, 2]


@pytest.mark.parametrize("pair", [(1, 2), (3, 2.0), (1.5, 2), (-1.0, -2.0)])
def test_sym_min_and_sym_max(pair):
    assert repr((ctorch.sym_min(*pair), ctorch.sym_max(*pair))) == repr(
        (torch.sym_min(*pair), torch.sym_max(*pair))
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_half_power_of_minus_zero_and_minus_infinity(dtype, exponent):
    def powers(T, power):
        return str(power(T.tensor([-0.0, -T.inf, 4], dtype=getattr(T, dtype)), exponent).tolist())

    expected, compiled = powers(torch, pow), ctorch.compile(lambda x, exponent: x**exponent)
    assert [powers(ctorch, each) for each in (pow, *[compiled] * 3)] == [expected] * 4
