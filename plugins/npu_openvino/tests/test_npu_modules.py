"""Compiled modules: their arguments, their state, and their writes to arguments."""

import asyncio
from dataclasses import dataclass

import numpy as np
import pytest

import ctorch
from ctorch import nn
from ctorch.dispatch import ALL_DTYPES

ONE = ctorch.ones(2)


@dataclass
class Pair:
    left: ctorch.Tensor
    right: ctorch.Tensor


def nested(x, extras, scale=2, *, pair, mask=None):
    return {"y": x * scale + extras["a"] - extras["rest"][0], "z": [pair.left - pair.right]}


@pytest.fixture(scope="module")
def served():
    example = ONE, {"a": ONE, "rest": [ONE]}
    return ctorch.npu.compile(nested, example, "CPU", kwargs={"pair": Pair(ONE, ONE)})


def test_a_module_takes_its_own_arguments_or_flat_ones(served):
    x, a, b, left, right = (ONE * 10**power for power in range(5))
    pair, extras = Pair(left, right), {"rest": (b,), "a": a}
    names = [port.name for port in served.inputs]
    for result in (
        served(x, extras, pair=pair),
        served(pair=pair, extras=extras, x=x.numpy(), scale=2, mask=None),
        served.submit(x, extras, 2, pair=pair).result(),
        asyncio.run(served.infer_async(x, extras, pair=pair)),
        served.create_request()(x, extras, pair=pair),
        served(x, a, b, left, right),
        served(dict(zip(names, (x, a, b, left, right), strict=True))),
    ):
        assert (result["y"][0].item(), result["z"][0][0].item()) == (-88, -9000)


def test_other_arguments_than_the_example_had_are_refused(served):
    pair, extras = Pair(ONE, ONE), {"a": ONE, "rest": [ONE]}
    with pytest.raises(ValueError, match="scale was frozen as 2 on compiling, got 3"):
        served(ONE, extras, 3, pair=pair)
    with pytest.raises(ValueError, match="mask was frozen as None"):
        served(ONE, extras, pair=pair, mask=ONE)
    with pytest.raises(TypeError, match=r"not nested like the example's, at extras\['rest'\]\[1\]"):
        served(ONE, {"a": ONE, "rest": [ONE, ONE]}, pair=pair)


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", ctorch.full((4, 2), 0.5))
        self.register_buffer("count", ctorch.zeros(1, dtype=ctorch.int64))

    def forward(self, x):
        self.rows.index_copy_(0, self.count, x[None])
        self.count += 1
        return self.rows.sum()


def test_written_buffers_are_the_state_of_each_request():
    model = Memory()
    served = ctorch.npu.compile(model, ONE, "CPU")
    assert (len(served.inputs), len(served.outputs), model.count.item()) == (1, 1, 0)
    first, second = served.create_request(), served.create_request()
    assert [each(ONE).item() for each in (first, first, second, first)] == [5, 6, 5, 7]
    first.reset_state()
    assert asyncio.run(first.infer_async(ONE)).item() == served(ONE).item() == 5
    with pytest.warns(UserWarning, match="initial values again; call one create_request"):
        assert served(ONE).item() == 5


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("dtype", [x for x in ALL_DTYPES if x is not ctorch.float64], ids=str)
def test_state_of_any_dtype_is_kept_and_reset(dtype, shape):
    last, zero, one = (ctorch.full(shape, value).to(dtype) for value in (1, 0, 1))

    def delayed(x):
        result = last.clone()
        last.copy_(x)
        return result

    request = ctorch.npu.compile(delayed, zero, "CPU").create_request()
    for _ in range(2):
        assert request(zero).equal(one) and request(zero).equal(zero)
        request.reset_state()


class Delay(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update, self.last = update, ctorch.tensor([10.0, 20.0])

    def forward(self, x):
        change, self.last = x - self.last, self.update(self.last, x)
        return change


@pytest.mark.parametrize(
    "update",
    [
        lambda last, x: x,
        lambda last, x: ctorch.ones(2),
        lambda last, x: last.fill_(3),
        lambda last, x: ctorch.where(ctorch.tensor(True), x, last),
        lambda last, x: ctorch.cat([last, x])[1:3],
        lambda last, x: last.index_copy(0, ctorch.tensor([1]), x[:1]),
    ],
)
def test_state_may_become_an_input_or_a_constant(update):
    request = ctorch.npu.compile(Delay(update), ONE, "CPU").create_request()
    for _ in range(2):
        model = Delay(update)
        for x in ctorch.randn(4, 2):
            assert request(x).equal(model(x))
        request.reset_state()


def test_state_may_be_held_in_containers():
    class Streaming(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.totals = nn.LSTM(2, 2), {"all": [ctorch.zeros(2)]}
            self.hidden = ctorch.zeros(1, 2), ctorch.zeros(1, 2)

        def forward(self, x):
            y, self.hidden = self.lstm(x, self.hidden)
            self.totals["all"][0] = self.totals["all"][0] + y[-1]
            return self.totals["all"][0]

    model, chunks = Streaming(), ctorch.randn(3, 4, 2)
    request = ctorch.npu.compile(model, chunks[0], "CPU").create_request()
    for chunk in chunks:
        assert ctorch.allclose(request(chunk), model(chunk), atol=1e-5)


def test_a_failed_run_voids_the_state_until_it_is_reset():
    request = ctorch.npu.compile(Memory(), ONE, "CPU").create_request()
    for _ in range(4):
        request(ONE)
    with pytest.raises((IndexError, RuntimeError)):
        request(ONE)
    with pytest.raises(RuntimeError, match="reset_state"):
        request(ONE)
    request.reset_state()
    assert request(ONE).item() == 5


def step(cache, value):
    cache[1] += value[0]
    return cache.sum()


@pytest.fixture(scope="module")
def stepping():
    return ctorch.npu.compile(step, (ctorch.zeros(3), ctorch.ones(1)), "CPU")


@pytest.mark.parametrize("cache", [ctorch.zeros(3), ctorch.zeros(6)[::2], np.zeros(3, "f")])
def test_a_write_to_an_argument_reaches_the_caller(stepping, cache):
    assert [stepping(cache, ctorch.ones(1)).item() for _ in range(2)] == [1, 2]
    assert cache.tolist() == [0, 2, 0] and len(stepping.outputs) == 1


def test_a_request_writes_to_a_lent_argument(stepping):
    request, cache = stepping.create_request(), ctorch.zeros(3)
    with pytest.raises(ValueError, match=r"writes to 'cache'.*copy=False"):
        request.set_input("cache", cache)
    request.set_input("cache", cache, copy=False)
    request.set_input("value", ctorch.ones(1))
    request.infer()
    request.infer()
    assert cache.tolist() == [0, 2, 0] and cache._version == 2


def test_a_write_that_would_be_lost_is_refused(stepping):
    cache, one = ctorch.zeros(3), ctorch.ones(1)
    for later in (stepping.submit, lambda *inputs: asyncio.run(stepping.infer_async(*inputs))):
        with pytest.raises(RuntimeError, match="writes to its argument 'cache'"):
            later(cache, one)
    with pytest.raises(BufferError, match="overlaps another input"):
        stepping(cache, cache[1:2])
    with pytest.raises(BufferError, match="read-only"):
        stepping(np.broadcast_to(np.float32(0), 3), one)


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_layers_stay_compressed_and_round_nothing_else(bits):
    model, x = ctorch.quantize(nn.Linear(256, 64), bits), ctorch.randn(8, 256)
    served = ctorch.npu.compile(model, x, "CPU")
    assert ctorch.allclose(served(x), model(x), atol=1e-5)
    running = served._executable._compiled.get_runtime_model().get_ops()
    assert f"i{bits}" in {x.element_type.get_type_name() for op in running for x in op.outputs()}
