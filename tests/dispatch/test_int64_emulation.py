"""A hand-written device with no 64-bit types, on which ctorch computes int64 in pairs of words."""

import operator
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TOY, registered, toy_plugin

import ctorch
from ctorch import nn
from ctorch.dispatch import ALL_DTYPES, Kernel
from ctorch.nn import functional as F
from ctorch.plan import PortableProgram
from ctorch.testing import assert_close, check_device
from ctorch.testing._samples import all_samples

LONGS = st.integers(-(2**63), 2**63 - 1) | st.integers(-5, 5) | st.integers(2**31 - 2, 2**32 + 2)


class Narrow(TOY["ToyBackend"]):
    dtypes = tuple(each for each in ALL_DTYPES if each.itemsize < 8)


def strict(kernel):
    def function(*arguments):
        listed = [each for one in arguments for each in (one if type(one) is list else [one])]
        assert all(each.memory.itemsize < 8 for each in listed if hasattr(each, "shape"))
        result = kernel.function(*arguments)
        is_order = kernel.op == "argsort"
        return TOY["ToyArray"](result.memory.astype(np.int32)) if is_order else result

    return replace(kernel, function=function)


def compile_plan(plan):
    assert all(each.spec.dtype is not ctorch.int64 for node in plan.nodes for each in node.operands)
    return PortableProgram(plan)


@pytest.fixture(scope="module", autouse=True)
def _device():
    never = Kernel("embedding", lambda *arguments: pytest.fail("it was given int64 indices"))
    kernels = [*map(strict, toy_plugin().kernels), never]
    with registered(
        toy_plugin("slim", backend=Narrow(), kernels=kernels, compile_plan=compile_plan)
    ):
        yield


def assert_as_on_cpu(function, *tensors):
    found = function(*[each.to("slim") for each in tensors])
    assert_close(found, function(*tensors), check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "step"), [(ctorch.float32, 61), (ctorch.int64, 5)])
def test_part_of_the_conformance_suite(dtype, step):
    report = check_device("slim", dtypes=[dtype], samples=all_samples()[::step])
    assert report.passed, str(report)


@settings(max_examples=8, deadline=None)
@given(st.lists(st.tuples(LONGS, LONGS.filter(bool)), min_size=5), st.integers(0, 62))
def test_all_64_bits_are_right(pairs, shift):
    def results(a, b):
        names = ("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "eq")
        powers = [a ** (b & 63), (a & 3) ** b, a // 2**shift]
        casts = [a.int(), a.bool(), a.int().long(), a.int().long().float()]
        sums = [a.sum(), a[None] @ b[:, None], a[:2].index_add(0, b & 1, a)]
        orders = [a.amax(), a.argsort(stable=True)]
        return [[getattr(operator, name)(a, b) for name in names], powers, casts, sums, orders]

    a, b = ctorch.tensor(pairs).unbind(1)
    assert_as_on_cpu(results, a, b)
    assert_as_on_cpu(lambda x: [x.long(), x.long().float(), x.long().copy_(x / 3)], a / 2.5)


@pytest.mark.parametrize("wrong", [3, -4, 2**32, -(2**63)])
def test_an_index_out_of_range_does_not_wrap_into_it(wrong):
    with pytest.raises(IndexError):
        ctorch.zeros(3, device="slim")[ctorch.tensor([wrong], device="slim")]


def test_it_trains_as_the_cpu_does():
    def outcome(device):
        ctorch.manual_seed(0)
        layers = nn.Embedding(9, 4), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(4, 3)
        model = nn.Sequential(*layers).to(device)
        tokens = ctorch.randint(9, (6, 4), dtype=ctorch.int32).to(device)
        optimizer = ctorch.optim.AdamW(model.parameters(), lr=0.1)

        @ctorch.compile(backend="inductor" if device == "slim" else "eager")
        def step():
            optimizer.zero_grad()
            logits = model(tokens)
            F.cross_entropy(logits, tokens[:, 0].long() % 3).backward()
            optimizer.step()
            return logits.detach(), logits.argmax(1)

        ctorch.manual_seed(1)
        return [step() for _ in range(4)]

    assert_close(outcome("slim"), outcome("cpu"), check_device=False)
