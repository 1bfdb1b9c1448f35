"""The kernel generator, through gcc, in a dialect with no 64-bit types and no atomics."""

import operator
import threading
from dataclasses import replace

import numpy as np
import pytest
from c_device import KERNEL, NARROW, CBackend
from hypothesis import given, settings
from hypothesis import strategies as st
from support import needs_system, registered, run_script

import ctorch
from ctorch import nn
from ctorch.dispatch import Dialect, Kernel, PluginError
from ctorch.nn import functional as F
from ctorch.testing import assert_close, check_device
from ctorch.testing._samples import all_samples

pytestmark = needs_system("gcc", "gcc")

LONGS = st.integers(-(2**63), 2**63 - 1) | st.integers(-5, 5) | st.integers(2**31 - 2, 2**32 + 2)


@pytest.fixture(scope="module")
def narrow():
    with registered(CBackend("narrow").plugin(api_version=1)) as plugin:
        yield plugin.backend


@pytest.fixture
def cold(monkeypatch, tmp_path):
    """A backend with an empty cache, which is not yet registered."""
    monkeypatch.setenv("CTORCH_CACHE_DIR", str(tmp_path))
    return CBackend("cold")


def assert_as_on_cpu(function, *tensors, **tolerances):
    found = function(*[each.to("narrow") for each in tensors])
    assert_close(found, function(*tensors), check_device=False, equal_nan=True, **tolerances)


@pytest.mark.parametrize(("dtype", "step"), [(ctorch.float32, 23), (ctorch.int64, 11)])
def test_part_of_the_conformance_suite(narrow, dtype, step):
    report = check_device("narrow", dtypes=[dtype], samples=all_samples()[::step])
    assert report.passed, report


@given(st.lists(st.tuples(LONGS, LONGS.filter(bool)), min_size=1))
def test_pairs_of_words_compute_as_int64(narrow, pairs):
    def results(a, b):
        names = ("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "eq")
        rest = [a.float(), a.int(), a.sum(), a.amax(), a.argsort(stable=True), a ** (b & 63)]
        return [*[getattr(operator, name)(a, b) for name in names], *rest, (a // 2).float().long()]

    assert_as_on_cpu(results, *ctorch.tensor(pairs).unbind(1), rtol=0, atol=0)


@pytest.mark.parametrize("half", [ctorch.float16, ctorch.bfloat16])
def test_every_half_and_every_tie_converts_exactly(narrow, half):
    every = ctorch.arange(-(2**15), 2**15).short().view(half)
    ties = every[:-1].float() / 2 + every[1:].float() / 2
    near = ctorch.cat([ties, ties * (1 + 2e-7), ties * (1 - 2e-7), ctorch.tensor([65520, 1e38])])
    assert_as_on_cpu(lambda a, b: [a.float(), b.to(half)], every, near, rtol=0, atol=0)


def test_random_numbers_are_those_of_the_cpu(narrow):
    def drawn(device):
        ctorch.manual_seed(2**63 + 5)
        floats = [
            ctorch.rand(13, dtype=each, device=device) for each in (ctorch.half, ctorch.float)
        ]
        return [*floats, ctorch.randint(2**50, (7,), device=device)]

    assert_close(drawn("narrow"), drawn("cpu"), rtol=0, atol=0, check_device=False)


@settings(max_examples=40)
@given(st.data())
def test_any_layout_reduces_and_sorts(narrow, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3]), max_size=4))
    shape.append(data.draw(st.sampled_from([1, 5, 257, 700])))
    order = data.draw(st.permutations(range(len(shape))))
    dims = data.draw(st.lists(st.sampled_from(order), min_size=1, unique=True))

    def results(x):
        x = x[..., 1::2].permute(order)
        return [x.sum(dims), x.amin(dims), x.argsort(dim=dims[0], stable=True)]

    assert_as_on_cpu(results, ctorch.randint(-9, 9, (*shape[:-1], 2 * shape[-1])).float())


@settings(max_examples=40)
@given(*[st.sampled_from([0, 1, 3, 4, 9])] * 2, st.sampled_from([0, 1, 7, 1030]), st.booleans())
def test_any_shape_multiplies(narrow, rows, columns, depth, is_shared):
    left = ctorch.randint(-9, 9, (2, depth, rows)).float()
    right = ctorch.randint(-9, 9, (1 if is_shared else 2, depth, columns)).float()
    assert_as_on_cpu(lambda a, b: [a.mT @ b, b.mT @ a], left, right, rtol=0, atol=0)


def test_it_trains_as_the_cpu_does(narrow):
    def losses(device):
        ctorch.manual_seed(0)
        layers = nn.Embedding(9, 4), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(4, 3)
        model = nn.Sequential(*layers).to(device)
        tokens, labels = ctorch.randint(9, (6, 4)).to(device), ctorch.randint(3, (6,)).to(device)
        optimizer = ctorch.optim.SGD(model.parameters(), lr=0.5)

        @ctorch.compile
        def step():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(tokens), labels)
            loss.backward()
            optimizer.step()
            return loss

        ctorch.manual_seed(1)
        return [step().item() for _ in range(5)]

    assert losses("narrow") == pytest.approx(losses("cpu"), rel=1e-5)


def test_a_plan_fuses_pointwise_ops_with_their_reduction(narrow):
    function = ctorch.compile(lambda x, y: ((x * 2 + y).relu() * x).sum(1))
    x, y = ctorch.randn(4, 5, 6), ctorch.randn(6)
    for row in range(4):  # each starts elsewhere in its buffer
        on_device, before = (x.to("narrow")[row], y.to("narrow")), narrow.launches
        assert_close(function(*on_device).cpu(), ((x[row] * 2 + y).relu() * x[row]).sum(1))
    assert narrow.launches == before + 1


@pytest.mark.parametrize("wrong", [3, -4, 2**32, -(2**63)])
def test_a_bad_index_raises_before_anything_is_written(narrow, wrong):
    x, index = ctorch.zeros(3, device="narrow"), ctorch.tensor([0, wrong], device="narrow")
    with pytest.raises(IndexError, match=f"index {wrong} is out of bounds .* size 3"):
        x[index] = 1
    assert x[index[:1]].tolist() == [0]


def test_dividing_by_zero_raises_and_keeps_the_operand(narrow):
    x = ctorch.tensor([4, 0], device="narrow")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        x //= x
    compiled = ctorch.compile(lambda x: (8 // (x + 1) + 1).sum())
    assert [compiled(x).item() for _ in range(3)] == [11] * 3
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(x - 1)


def test_an_overlapping_copy_reads_the_old_values(narrow):
    x = ctorch.arange(5.0, device="narrow")
    x[1:].copy_(x[:-1])
    assert x.tolist() == [0, 0, 1, 2, 3]


def work(*shape, factor=2.0):
    x = ctorch.ones(shape, device="cold")
    return ((x * factor + x[..., :1]).transpose(0, -1).exp().log().sum() / x.numel()).item()


def test_kernels_compile_together_once_for_all_shapes(cold):
    with registered(cold.plugin(api_version=1)):
        assert work(2, 3) == pytest.approx(3)
        assert work(1000, factor=4.0) == work(2, 2, 2, 2, 2, 2, 2, factor=4.0) == pytest.approx(5)
    assert len(cold.compiled) == 1


def test_a_later_process_finds_each_kernel_unless_its_program_is_lost(cold, tmp_path):
    def programs_compiled(backend, run):
        with registered(backend.plugin(api_version=1)):
            assert run() == pytest.approx(3)
        return len(backend.compiled)

    def some():
        return ctorch.ones(3, device="cold").sum().item()

    assert programs_compiled(cold, lambda: work(3)) == 1
    assert programs_compiled(CBackend("cold"), some) == 0
    max((tmp_path / "cold").iterdir(), key=lambda path: path.stat().st_size).write_bytes(b"torn")
    assert [programs_compiled(CBackend("cold"), some) for _ in range(2)] == [1, 0]


def test_an_interrupted_compile_loses_no_work(cold, monkeypatch):
    def interrupted(source):
        raise KeyboardInterrupt

    with registered(cold.plugin(api_version=1)):
        x = ctorch.ones(2, device="cold") + 1
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(cold, "compile", interrupted)
            x.tolist()
        assert x.tolist() == [2, 2]


def test_a_compilers_error_is_reported_and_the_device_goes_on(cold):
    backend = CBackend(
        "cold", replace(NARROW, prelude=f"{NARROW.prelude}\n#undef sin\n#define sin @")
    )
    with registered(backend.plugin(api_version=1)):
        with pytest.raises(PluginError, match=r"(?s)could not build .*pointwise_.*stray"):
            ctorch.ones(1, device="cold").sin().item()
        assert ctorch.zeros(1, device="cold").cos().item() == 1


def test_a_vendors_kernel_comes_first_and_is_never_fused(cold):
    seen = []

    def exp(input):
        if input.shape != (2,):
            return NotImplemented
        result = cold.empty(input.shape, input.dtype)
        seen.append(input.buffer.view(np.float32)[input.offset :][:2].tolist())
        result.buffer.view(np.float32)[:2] = np.exp(seen[-1])
        return result

    with registered(cold.plugin(api_version=1, kernels=[Kernel("exp", exp, [ctorch.float32])])):
        function = ctorch.compile(lambda x: (x - 1).exp() * 2)
        assert [function(ctorch.ones(2, device="cold")).tolist() for _ in range(3)] == [[2, 2]] * 3
        assert function(ctorch.ones(1, device="cold")).tolist() == [2]
    assert seen == [[0, 0]] * 3


def test_the_pool_reuses_buffers_and_gives_them_up_when_memory_is_short(cold, monkeypatch):
    where, allocate = ctorch.device("cold"), cold.allocate

    def limited(nbytes):
        if cold.memory_use(where).reserved + nbytes > 10_000:
            raise MemoryError("full")
        return allocate(nbytes)

    monkeypatch.setattr(cold, "allocate", limited)
    first = cold.empty((8000,), ctorch.uint8).buffer
    kept = cold.empty((1990,), ctorch.float32)
    assert kept.buffer is first
    with pytest.raises(ctorch.OutOfMemoryError, match="no room for 4096 more bytes"):
        cold.empty((4096,), ctorch.uint8)
    del kept
    cold.empty((4096,), ctorch.uint8)
    assert cold.memory_use(where)[:3] == (0, 8192, 4096)
    with pytest.raises(ctorch.OutOfMemoryError, match="can index"):
        cold.empty((2**29,), ctorch.float32)


def test_threads_keep_their_own_results_and_errors(narrow):
    outcomes = {}

    def look_up(place):
        table, outcomes[place] = ctorch.arange(3.0, device="narrow"), set()
        for _ in range(100):
            try:
                outcomes[place].add((table[ctorch.tensor([place], device="narrow")] * 2).item())
            except IndexError:
                outcomes[place].add(None)

    threads = [threading.Thread(target=look_up, args=[place]) for place in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes == {1: {2}, 2: {4}, 3: {None}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kernel": "void $name() $body"}, r"must have \$name, \$parameters"),
        ({"int64": None}, "has_float64=False"),
        ({"missing_functions": ["exp"]}, "define exp in the prelude"),
        ({"vector_length": 3}, "multiple of vector_length"),
        ({"tile": (0, 4)}, "at least 1"),
    ],
)
def test_a_dialect_that_cannot_work_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Dialect(**{"kernel": KERNEL, **fields})


def test_importing_ctorch_leaves_the_generator_alone():
    assert (
        run_script("import sys, ctorch; print('ctorch.dispatch.source' in sys.modules)") == "False"
    )
