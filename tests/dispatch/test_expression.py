"""Scalar expressions, and the kernels that plugins derive from them."""

import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_script

import ctorch
from ctorch.dispatch import FLOAT_DTYPES, OPS, Kernel, Plugin, float16, float64, registry
from ctorch.dispatch.expression import Target
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.ops.pointwise.declaring import activation
from ctorch.nn import functional as F
from ctorch.testing import assert_close

PYTHON = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le")},
    **{name: getattr(math, name) for name in ("exp", "log1p", "tanh", "erfc")},
    "div": operator.truediv,
    "minimum": min,
    "where": lambda x, other, condition: x if condition else other,
}
TARGET = Target(dict.fromkeys(PYTHON, FLOAT_DTYPES))


def interpret(derivation, *operands):
    def compute(term, *values):
        return term.value if term.operation == "constant" else PYTHON[term.operation](*values)

    return derivation.expression.render([*operands, *derivation.numbers], compute)[0]


@pytest.fixture
def declare():
    before = set(OPS)
    yield activation
    for name in set(OPS) - before:
        del OPS[name]


@pytest.mark.parametrize(
    "call_of",
    [("silu",), ("mish",), ("hardswish",), ("gelu", "tanh"), ("softplus", 2.0, 20.0)],
    ids=lambda each: each[0],
)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(x=st.floats(-9, 9))
def test_a_few_operations_give_an_activation_and_its_gradient(call_of, x):
    name, *attributes = call_of
    for op, operands in (OPS[name], [x]), (OPS[f"{name}_backward"], [0.5, x]):
        derivation = TARGET.derive(op, *[float64] * len(operands), *attributes)
        with registry.without("cpu_numba"):
            wanted = call(op, *(ctorch.tensor(n, dtype=float64) for n in operands), *attributes)
        assert interpret(derivation, *operands) == pytest.approx(wanted.item(), 1e-12, 1e-15)


def test_a_new_number_needs_no_new_expression():
    first, second = (TARGET.derive(OPS["elu"], float64, alpha, 1.0, 1.0) for alpha in (0.5, 2.0))
    assert first.expression == second.expression and first.numbers != second.numbers
    assert TARGET.derive(OPS["hardswish"], float64).numbers == ()


def test_half_types_are_rounded_once():
    terms = TARGET.derive(OPS["mish"], float16).expression.terms
    assert [term for term in terms if term.dtype is float16] == [terms[-1]]


def test_a_missing_primitive_gives_no_expression():
    assert TARGET.derive(OPS["tan"], float64) is None


def test_an_activation_declared_late_is_one_kernel_each_way(declare):
    ctorch.ones(1)
    op = declare(
        "snake(input; rate)",
        lambda input, rate: input + (input * rate).sin() ** 2 / rate,
        lambda grad, input, rate: grad * (1 + (input * (2 * rate)).sin()),
    )

    def both(x, rate):
        y = unary(op, x, rate)
        return y, ctorch.grad(y, x, x.detach())[0]

    x = ctorch.randn(7, 5).T.requires_grad_()
    for rate in 0.5, 3.0:
        with ctorch.profile(quiet=True) as profile:
            found = both(x, rate)
        served = {(row.op, row.kernel) for row in profile.rows}
        assert served == {("snake", "cpu_numba"), ("snake_backward", "cpu_numba")}
        y = x + (x * rate).sin() ** 2 / rate
        assert_close(found, (y, ctorch.grad(y, x, x.detach())[0]))
    compiled = ctorch.compile(lambda x: unary(op, x + 1, 3.0) * 2)
    with ctorch.no_grad():
        assert_close(compiled(x - 1), y * 2)
    assert "fused[add, snake, mul]" in ctorch.describe(compiled)


def test_a_gradient_takes_only_what_it_names(declare):
    op = declare(
        "growth(input; rate, unused)",
        lambda input, rate, unused: (input * input * rate).exp(),
        lambda grad, input, result, rate: grad * result * input * (2 * rate),
    )
    x = ctorch.randn(5, dtype=float64, requires_grad=True)
    assert ctorch.autograd.gradgradcheck(lambda x: unary(op, x, 0.25, None), x)
    assert ctorch.autograd.gradcheck(lambda x: unary(op, x, 0.25, None), x)
    with pytest.raises(ValueError, match="tensors before"):
        declare("wrong(input; rate)", lambda input, rate: input, lambda grad, rate, input: grad)


def test_a_decomposition_that_reads_values_still_runs(declare):
    op = declare(
        "peek(input)",
        lambda input: input.exp() if input.isfinite().all() else input,
        lambda grad, input: grad * input.exp(),
    )
    x = ctorch.randn(5000)
    assert_close(unary(op, x), x.exp())


def test_a_listed_kernel_of_any_priority_comes_before_a_derived_one():
    kernels = [Kernel("mish", lambda input: input * 0 + 7)]
    registry.register(Plugin(name="mine", api_version=1, device_type="cpu", kernels=kernels))
    try:
        assert F.mish(ctorch.ones(2)).tolist() == [7, 7]
    finally:
        registry.unregister("mine")


def test_an_eager_op_needs_no_plan():
    script = """
        import sys, ctorch
        ctorch.nn.functional.mish(ctorch.ones(3))
        print("ctorch.plan" in sys.modules)
    """
    assert run_script(script).strip() == "False"
