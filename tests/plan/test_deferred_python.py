"""A compiled function's Python runs on every call, so nothing that it reads or does is frozen."""

import asyncio
import collections
import contextvars
import copy
import dataclasses
import functools
import inspect
import os
import pickle
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from compiling import assert_like_eager, breaks, deferred, is_planned, static

import ctorch
from ctorch import nn
from ctorch.plan import CaptureError
from ctorch.testing import assert_close


@dataclasses.dataclass
class Options:
    mode: str = "add"


class Adding(nn.Module):
    def forward(self, x):
        return x + 1


class Subtracting(Adding):
    def forward(self, x):
        return x - 1


def test_whatever_it_reads_may_change(monkeypatch):
    table, stages = np.ones(20_000, np.float32), collections.OrderedDict(a=abs, b=ctorch.neg)
    options, layer, dropout, scale = Options(), Adding(), nn.Dropout(1.0), 2.0
    monkeypatch.setenv("SCALE", "1")

    def function(x):
        x = x * ctorch.tensor(table[:2]) * float(os.environ["SCALE"]) * x.factor * scale
        for stage in stages.values():
            x = stage(x)
        return layer(x + 3 if options == Options() else x - 3) + dropout(x)

    def rescale():
        nonlocal scale
        scale = 5.0

    compiled, x = deferred(function, dynamic=True), ctorch.ones(2)
    x.factor = 1
    for change in (
        lambda: table.fill(3),
        lambda: monkeypatch.setenv("SCALE", "7"),
        lambda: setattr(x, "factor", 4),
        lambda: stages.move_to_end("a"),
        lambda: setattr(options, "mode", "subtract"),
        lambda: setattr(layer, "__class__", Subtracting),
        dropout.eval,
        rescale,
    ):
        before = [compiled(x) for _ in range(6)][-1]
        assert is_planned(compiled)
        change()
        assert compiled(x).tolist() == function(x).tolist() != before.tolist()


def test_whatever_it_does_is_done_in_every_call(capsys):
    batches, numbers, log = queue.Queue(), iter(range(9)), []
    for value in range(4):
        batches.put(ctorch.full((1,), float(value)))

    @deferred
    def step():
        print("step")
        log.append(SimpleNamespace(y=batches.get() * 2 + 1 + next(numbers), draw=random.random()))

    for _ in range(4):
        step()
    assert [each.y.item() for each in log] == [1, 4, 7, 10]
    assert len({each.draw for each in log}) == 4 and capsys.readouterr().out == "step\n" * 4


def test_numpy_arrays_are_arguments_like_any():
    mean = deferred(lambda frame: ctorch.as_tensor(frame * 2).mean())
    assert [mean(np.full(3, value, np.float32)).item() for value in range(4)] == [0, 2, 4, 6]
    assert is_planned(mean)


def test_memory_that_numpy_shares_is_read_and_written_in_order():
    def script(wrap):
        array, own = np.ones(4, np.float32), ctorch.ones(4)
        borrowed, lent = ctorch.from_numpy(array), own.numpy()

        @wrap
        def function(x):
            before = borrowed[1:] * x[1:] + own[1:]
            array[:], lent[:] = array + 1, lent * 2
            after = borrowed * x + own
            borrowed[:2].add_(after[:2])
            y = x * 3
            y.numpy()[0] = array[0]
            return before, after, y + 1

        return [function(ctorch.full((4,), 2.0)) for _ in range(3)], array, lent

    assert_like_eager(script)


def test_memory_is_no_longer_copied_once_numpy_has_let_go():
    weight = ctorch.ones(3)
    decay = deferred(lambda x: weight.mul_(x + 1))
    weight.numpy()[1:].sum()
    for _ in range(3):
        decay(ctorch.ones(3))
    assert is_planned(decay) and not breaks(decay) and weight.tolist() == [8] * 3


def test_large_shared_weights_are_not_copied():
    layer = nn.Linear(600, 600, bias=False)
    layer.weight = nn.Parameter(ctorch.from_numpy(np.eye(600, dtype=np.float32)))
    compiled, x = deferred(layer), ctorch.randn(600)
    assert_close(compiled(x), x)
    assert "too much" in breaks(compiled)[0]


READS = {
    "item": lambda x: x * x.sum().item(),
    "branch": lambda x: x + 1 if x.sum() > 0 else x - 1,
    "print": lambda x: x * len(str(x)),
    "mask": lambda x: x[x > 0].mean(),
    "slice": lambda x: x[: (x > 0).sum()].sum(),
    "unique": lambda x: x.round().unique().sum(),
    "numpy": lambda x: x * float(np.asarray(x).sum()),
    "dlpack": lambda x: x * float(np.from_dlpack(x).sum()),
}


@pytest.mark.parametrize("name", READS)
def test_reading_values_is_a_graph_break(name):
    read = READS[name]
    place = f"{__file__}, line {read.__code__.co_firstlineno}"
    compiled = deferred(lambda x: read(x.sin() * 3) * 2)
    for x in ctorch.randn(4, 9):
        assert_close(compiled(x), read(x.sin() * 3) * 2)
    assert place in breaks(compiled)[0] and "reads a tensor's values" in breaks(compiled)[0]
    for refusing in (
        deferred(lambda x: read(x * 3), fullgraph=True),
        static(lambda x: read(x * 3)),
    ):
        for size in (2, 3, 3):
            with pytest.raises(CaptureError, match=place):
                refusing(ctorch.ones(size))


@pytest.mark.parametrize("wrap", [functools.partial(deferred, fullgraph=True), static])
def test_a_refusal_cannot_be_swallowed_and_leaves_no_blank_in_a_cache(wrap):
    positions = functools.cache(lambda count: ctorch.arange(count) * 2.0 + 12345)

    def function(x):
        try:
            return (x * positions(len(x))).sum().item()
        except RuntimeError:
            return 0

    with pytest.raises(CaptureError):
        wrap(function)(ctorch.ones(3))
    assert positions(3).tolist() == [12345, 12347, 12349]
    assert wrap(lambda x: x * ctorch.tensor([2]).item())(ctorch.ones(1)) == 2


def test_packed_sequences():
    def script(wrap):
        gru = nn.GRU(2, 3)

        @wrap
        def encode(x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x * 2, lengths, enforce_sorted=False)
            return nn.utils.rnn.pad_packed_sequence(gru(packed)[0])[0].sum(0)

        results = [encode(ctorch.randn(4, 2, 2), ctorch.tensor([n, 4])) for n in (1, 3, 3, 3)]
        sum(results).sum().backward()
        return results, gru.weight_hh_l0.grad

    assert_like_eager(script)


TABLE = ctorch.arange(8.0).view(4, 2)
FAILURES = {
    "label": (IndexError, lambda n: nn.functional.cross_entropy(TABLE * 2, n.expand(4) - 2)),
    "token": (IndexError, lambda n: nn.functional.embedding(n + ctorch.arange(2), TABLE)),
    "computed index": (IndexError, lambda n: TABLE[(n.float() * 1.5).long()]),
    "written index": (IndexError, lambda n: TABLE[ctorch.zeros(1, dtype=n.dtype).add_(n)]),
    "division": (RuntimeError, lambda n: 7 // (n - 9)),
    "check": (RuntimeError, lambda n: ctorch.bernoulli(n / 2)),
    "cholesky": (RuntimeError, lambda n: ctorch.linalg.cholesky(ctorch.eye(2) * (3 - n))),
}


@pytest.mark.parametrize("name", FAILURES)
def test_an_error_in_the_values_comes_from_its_own_line(name):
    kind, fallible = FAILURES[name]

    def script(wrap):
        state = ctorch.zeros(())

        @wrap
        def function(n):
            state.add_(1)
            try:
                result = fallible(n).sum().float()
                state.mul_(2)
            except kind:
                result = -state
            return result

        results = [function(ctorch.tensor([n])) for n in (2, 2, 2, 9, 2)]
        assert results[3] == -15
        return results, state

    assert_like_eager(script)


def test_indices_that_are_known_to_fit_break_no_graph():
    @deferred
    def function(x, tokens, labels):
        hidden = nn.functional.embedding(tokens[:, 0] + 1, TABLE) + TABLE[ctorch.arange(3)]
        best = x.gather(1, (hidden * x).argmax(1, keepdim=True))
        return nn.functional.cross_entropy(hidden * best, labels.contiguous())

    for _ in range(2):
        function(ctorch.randn(3, 2), ctorch.tensor([[2, 99]] * 3), ctorch.tensor([0, -100, 1]))
    assert is_planned(function) and not breaks(function)


def test_an_exception_leaves_all_that_came_before_it():
    state, kept = ctorch.zeros(2), []

    @deferred
    def function(x, fails):
        state.add_(x)
        kept.append(state * 10)
        return x @ ctorch.ones(3 if fails else 2)

    for _ in range(3):
        function(ctorch.ones(2), False)
    with pytest.raises(RuntimeError, match="matmul"):
        function(ctorch.ones(2), True)
    assert state.tolist() == [4, 4] and kept[-1].tolist() == [40, 40]


def test_tensors_that_a_failed_plan_owes_say_so(monkeypatch):
    layer, kept = nn.Linear(2, 2), []

    @deferred
    def step(x):
        kept.append(layer(x).sum())
        kept[-1].backward()

    def interrupted(*arguments):
        raise KeyboardInterrupt

    step(ctorch.ones(2))
    layer.zero_grad()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ctorch.plan.PortableProgram, "run", interrupted)
        step(ctorch.ones(2))
    for use in (lambda x: x + 1, ctorch.Tensor.item):
        with pytest.raises(RuntimeError, match=r"no values.*KeyboardInterrupt"):
            use(kept[-1])
    step(ctorch.ones(2))
    assert layer.bias.grad.tolist() == [1, 1]


def test_other_threads_see_each_op_in_its_turn():
    def script(wrap):
        state = ctorch.zeros(2)

        @wrap
        def function(x):
            doubled, view = x * 2, state[:1]
            with ThreadPoolExecutor(1) as pool:
                first = pool.submit(ctorch.add, doubled, 1).result()
                state.add_(first)
                second = pool.submit(state.tolist).result()
                third = x * state
                pool.submit(x.add_, 100).result()
                fourth = pool.submit(wrap(ctorch.exp), view * 0.1).result()
            return first, second, third, fourth, x + 1

        return [function(ctorch.full((2,), float(n))) for n in range(4)]

    assert_like_eager(script)


@pytest.mark.filterwarnings("ignore::ctorch.plan.RecompileWarning")
@pytest.mark.parametrize("wrap", [deferred, static])
def test_many_threads_lose_no_draw_and_no_gradient(wrap):
    weight = ctorch.zeros(3, requires_grad=True)

    @wrap
    def step(x):
        (weight * x).sum().backward()
        return x + ctorch.rand_like(x, dtype=ctorch.float64)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: step(ctorch.full((3,), float(n))), range(300)))
    assert [int(each[0]) for each in results] == list(range(300))
    assert len({each[0].item() % 1 for each in results}) == 300
    assert weight.grad.tolist() == [sum(range(300))] * 3


def test_threads_with_a_copy_of_the_context_run_eagerly():
    @deferred
    def function(x):
        doubled = x * 2
        return asyncio.run(asyncio.to_thread(lambda: doubled + (doubled + 1).item())) * 3

    assert [function(ctorch.tensor(float(n))).item() for n in range(3)] == [3, 15, 27]


def test_a_thread_that_outlives_the_call():
    handed, seen = queue.Queue(), []
    reader = threading.Thread(
        target=lambda: seen.extend((x + 1).item() for x in iter(handed.get, 0.5))
    )
    function = deferred(lambda x: handed.put(x * 2) or x.exp(), dynamic=True)
    reader.start()
    for n in range(200):
        function(ctorch.tensor(float(n)))
    handed.put(0.5)
    reader.join()
    assert seen == [2 * n + 1 for n in range(200)]


def test_generators_coroutines_and_copied_contexts():
    @deferred
    def counting(x):
        while True:
            yield (x := x + 1)

    @deferred
    async def awaiting(x):
        return await asyncio.to_thread(ctorch.neg, x + 1)

    numbers = counting(ctorch.zeros(()))
    advance = deferred(lambda: (next(numbers) * 2, contextvars.copy_context()))
    results = [advance() for _ in range(3)]
    assert [each.item() for each, _ in results] == [2, 4, 6] and next(numbers) == 4
    assert results[-1][1].run(lambda: (ctorch.ones(()) + 1).item()) == 2
    assert asyncio.run(awaiting(ctorch.ones(()))) == -2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_a_child_process_gets_computed_tensors():
    @deferred
    def function(x):
        doubled = x * 2
        if not (child := os.fork()):
            os._exit(int((doubled + 1).item()))
        return doubled + os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert function(ctorch.tensor(3.0)) == 13


def test_the_compiler_namespace():
    seen = []

    @ctorch.compiler.disable
    def outside(x):
        seen.append(ctorch.compiler.is_compiling())
        return inner(x + 1)

    inner = deferred(ctorch.neg)
    function = deferred(lambda x: seen.append(ctorch.compiler.is_compiling()) or outside(x * 2) * 3)
    assert [function(ctorch.ones(())).item() for _ in range(2)] == [-9, -9]
    assert seen == [True, False] * 2 and not ctorch.compiler.is_compiling()
    assert "compiler.disable" in breaks(function)[0] and is_planned(inner)
    for refusing in (deferred(outside, fullgraph=True), static(outside)):
        with pytest.raises(CaptureError, match=r"compiler\.disable"):
            refusing(ctorch.ones(()))
    ctorch.compiler.reset()
    assert "not been called" in ctorch.describe(function) and function(ctorch.ones(())) == -9


def test_an_inner_function_joins_the_outer_plan():
    inner, strict = static(nn.Dropout(1.0)), deferred(ctorch.Tensor.tolist, fullgraph=True)
    outer = deferred(lambda x: inner(x) + 1)
    assert [outer(ctorch.ones(1)) for _ in range(2)] == [1, 1]
    assert ctorch.describe(outer).count("plan of") == 1
    inner.eval()
    assert outer(ctorch.ones(1)) == 2
    with pytest.raises(CaptureError, match="fullgraph"):
        deferred(lambda x: strict(x))(ctorch.ones(1))


@pytest.mark.parametrize("wrap", [deferred, static])
def test_a_compiled_module_is_the_module_in_all_else(wrap):
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    compiled, x = wrap(model), ctorch.ones(4, 2)
    assert list(compiled.state_dict()) == list(model.state_dict())
    assert list(nn.Sequential(compiled).state_dict()) == ["0.0.weight", "0.0.bias"]
    assert compiled.eval() is compiled and not (model.training or compiled.training)
    assert compiled.double() is compiled and next(compiled.parameters()) is model[0].weight
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert twin[0] is not model[0] and type(twin._compiled) is type(compiled._compiled)
        assert_close(twin(x.double()), model(x.double()))


@pytest.mark.parametrize("strict", [True, False])
def test_a_state_that_pytorch_saved_from_a_compiled_model(strict):
    saved = nn.Linear(3, 2).state_dict()
    for prefix, model in [
        ("_orig_mod.", deferred(nn.Linear(3, 2))),
        ("_orig_mod.", nn.Linear(3, 2)),
        ("0._orig_mod.", nn.Sequential(deferred(nn.Linear(3, 2)))),
    ]:
        keys = model.load_state_dict({prefix + name: x for name, x in saved.items()}, strict)
        assert not any(keys)
        assert_close(list(model.parameters()), list(saved.values()))


def test_a_module_compiled_in_place_can_be_copied_and_saved():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0)), ctorch.ones(4, 2)
    expected, names = model[0](x), list(model.state_dict())
    for _ in range(2):
        model.compile(backend="eager")
    assert not model(x).any() and list(model.state_dict()) == names
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(twin.eval()(x), expected)
        assert "plan of" in ctorch.describe(twin.forward) and not model(x).any()
    assert pickle.loads(pickle.dumps(doubled)) is doubled


@ctorch.compile
def doubled(x):
    return x * 2


def test_settings_and_mistakes():
    def documented(x, y=1):
        """Its text."""

    assert ctorch.compile(documented, disable=True) is documented
    compiled = ctorch.compile(mode="reduce-overhead")(documented)
    assert compiled.__doc__ == "Its text."
    assert list(inspect.signature(compiled).parameters) == ["x", "y"]
    with pytest.raises(ValueError, match="backend must be"):
        ctorch.compile(documented, backend="tvm")
    with pytest.raises(TypeError, match="function or a module"):
        ctorch.compile(3)
