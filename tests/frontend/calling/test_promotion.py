"""Result dtypes and values for every mix of tensors, rank-0 tensors and numbers."""

import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch.dispatch import ALL_DTYPES, FLOAT_DTYPES, INTEGER_DTYPES

NAMES = [element.name for element in ALL_DTYPES]
TENSORS = st.tuples(st.sampled_from(NAMES), st.sampled_from([3, [1, 2, 5]]))
OPERANDS = TENSORS | st.sampled_from([True, 2, 1.5])
FUNCTIONS = {
    **{
        name: lambda T, a, b, name=name: getattr(operator, name)(a, b)
        for name in ("add", "mul", "truediv", "lt", "eq")
    },
    "where": lambda T, a, b: T.where(T.tensor([True, False, True]), a, b),
}


def made(framework, operand):
    if not isinstance(operand, tuple):
        return operand
    return framework.tensor(operand[1]).to(getattr(framework, operand[0]))


def name_of(element):
    return str(element).rpartition(".")[2]


@settings(max_examples=600)
@given(st.sampled_from(list(FUNCTIONS)), TENSORS, OPERANDS, st.booleans())
def test_mixed_operands(name, first, second, swapped):
    operands = (second, first) if swapped else (first, second)
    ours, theirs = (
        FUNCTIONS[name](T, *[made(T, each) for each in operands]) for T in (ctorch, torch)
    )
    assert name_of(ours.dtype) == name_of(theirs.dtype)
    rounding = ctorch.finfo(ours.dtype).eps if ours.is_floating_point() else 0
    assert ours.double().tolist() == pytest.approx(theirs.double().tolist(), rel=rounding)
    assert name_of(ctorch.result_type(*[made(ctorch, each) for each in operands])) == name_of(
        torch.result_type(*[made(torch, each) for each in operands])
    )


def test_promote_types_and_can_cast():
    for first in NAMES:
        for second in NAMES:
            ours, theirs = ((getattr(T, first), getattr(T, second)) for T in (ctorch, torch))
            assert name_of(ctorch.promote_types(*ours)) == name_of(torch.promote_types(*theirs))
            assert ctorch.can_cast(*ours) == torch.can_cast(*theirs)


def test_the_default_dtype_decides_what_integers_and_numbers_become():
    ctorch.set_default_dtype(ctorch.float64)
    try:
        counts = ctorch.arange(3)
        results = [counts / 2, counts.erf(), counts * 0.5, ctorch.eye(2), ctorch.linspace(0, 1, 3)]
        assert {each.dtype for each in results} == {ctorch.float64}
        assert ctorch.finfo().bits == 64
    finally:
        ctorch.set_default_dtype(ctorch.float32)
    assert counts.erf().dtype is ctorch.float32


@pytest.mark.parametrize("element", [*FLOAT_DTYPES, *INTEGER_DTYPES], ids=str)
def test_limits(element):
    kind, other = ("finfo", "iinfo") if element.is_floating_point else ("iinfo", "finfo")
    ours, theirs = (
        getattr(ctorch, kind)(element),
        getattr(torch, kind)(getattr(torch, element.name)),
    )
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}
    with pytest.raises(TypeError, match=kind):
        getattr(ctorch, other)(element)
