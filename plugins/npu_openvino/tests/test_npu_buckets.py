"""Inputs of varying sizes: open sizes, buckets and padding."""

from concurrent.futures import ThreadPoolExecutor

import npu_support as models
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import nn
from ctorch.nn import functional as F
from ctorch.npu import CompiledModel
from ctorch_npu_openvino.compiler import OpenVinoCompiler


@pytest.fixture(params=["shared", "one for each"])
def compiles(request, monkeypatch):
    """How many executables three buckets come to: on the CPU, and on a device like the NPU."""
    if request.param == "shared":
        return 1
    monkeypatch.setattr(OpenVinoCompiler, "runs_open_sizes", lambda self, target: False)
    return 3


def test_open_sizes_run_where_the_device_can(tmp_path, compiles):
    path = models.sum_and_product(tmp_path / "m.onnx", ("batch", 3))
    if compiles > 1:
        with pytest.raises(ValueError, match=r"'a' is \[\?, 3\].*input_shapes.*buckets"):
            CompiledModel(path, "CPU")
        return
    model = CompiledModel(path, "CPU")
    assert model.inputs[0].shape == model.outputs[0].shape == (None, 3)
    request = model.create_request()
    for batch in (5, 1, 0, 9):
        x = ctorch.randn(batch, 3)
        assert model(x, x)[0].equal(2 * x) and request(x, x)[1].equal(x * x)
    with pytest.raises(ValueError, match=r"shape \[\?, 3\], got \[2, 4\]"):
        model(ctorch.ones(2, 4), ctorch.ones(2, 4))


def test_open_sizes_keep_to_what_the_module_takes():
    table, ones = ctorch.arange(8.0), ctorch.ones
    axes = {"a": {0: "n"}, "b": {0: "n"}}
    served = ctorch.npu.compile(
        lambda a, b: a * b + table[: len(a)], (ones(3), ones(3)), "CPU", dynamic_axes=axes
    )
    assert served(ones(8), ones(8)).equal(table + 1)
    with pytest.raises(ValueError, match="n = 9, but the model takes at most 8"):
        served(ones(9), ones(9))
    with pytest.raises(ValueError, match="n = 1, but an earlier dimension has n = 4"):
        served(ones(4), ones(1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.attend = nn.Embedding(9, 4), nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, tokens, hidden):
        x = self.embed(tokens)
        x, weights = self.attend(x, x, x, key_padding_mask=hidden)
        return {"states": x, "weights": weights, "first": x[:, 0]}


def test_padded_results_equal_eager_and_buckets_compile_on_first_use(compiles):
    model = Encoder().eval()
    served = ctorch.npu.compile(
        model,
        (ctorch.ones(1, 4, dtype=ctorch.int64), ctorch.zeros(1, 4, dtype=ctorch.bool)),
        "CPU",
        buckets=[[[1, length]] * 2 for length in (16, 4, 8)],
        padding={"tokens": 0, "hidden": True},
    )
    assert len(served._executable._compiled) == 1
    assert [port.shape for port in served.outputs] == [(1, None, 4), (1, None, None), (1, 4)]

    def check(length):
        tokens = ctorch.arange(length)[None] * 5 % 9
        result, expected = (each(tokens, tokens == 5) for each in (served, model))
        for name, value in expected.items():
            assert result[name].shape == value.shape
            assert ctorch.allclose(result[name], value, atol=1e-5)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(1, 17)))
    assert len(served._executable._compiled) == compiles
    with pytest.raises(ValueError, match=r"no bucket holds .*\[1, 17\].*are \[1, 4\]"):
        check(17)


def test_nothing_is_padded_unasked(tmp_path):
    served = ctorch.npu.compile(lambda x: x.mean(), ctorch.ones(4), "CPU", buckets=[[[2]], [[4]]])
    assert served(ctorch.ones(2)).item() == served(ctorch.ones(4)).item() == 1
    with pytest.raises(ValueError, match=r"no bucket holds .*padding="):
        served(ctorch.ones(3))
    with pytest.raises(ValueError, match=r"int64, and cannot hold 0\.5"):
        ctorch.npu.compile(abs, ctorch.arange(2), "CPU", buckets=[[[2]]], padding={0: 0.5})


@pytest.fixture(scope="module")
def images():
    """A strided convolution, whose output is cut to a size that no input has."""
    model = nn.Conv2d(1, 2, 3, stride=2, padding=1)
    buckets = [[[1, 1, 6, 6]], [[2, 1, 12, 9]]]
    example = ctorch.ones(2, 1, 8, 7)
    return model, ctorch.npu.compile(model, example, "CPU", buckets=buckets, padding={0: 0})


@settings(max_examples=15, deadline=None)
@given(st.integers(1, 2), st.integers(1, 12), st.integers(1, 9))
def test_several_sizes_are_padded_at_once(images, batch, height, width):
    x = ctorch.randn(batch, 1, height, width)
    expected, result = (each(x) for each in images)
    assert result.shape == expected.shape and ctorch.allclose(result, expected, atol=1e-5)


def test_one_bucket_takes_smaller_inputs_and_a_fixed_file_is_reshaped(tmp_path):
    path = models.doubling(tmp_path / "m.onnx", (4,))
    model = CompiledModel(path, "CPU", buckets=[{"x": [6]}], padding={"x": 0})
    assert model(ctorch.ones(3)).tolist() == [2] * 3 and model(ctorch.ones(6)).tolist() == [2] * 6


def test_state_follows_a_request_from_bucket_to_bucket(compiles):
    total = ctorch.ones(1)
    served = ctorch.npu.compile(
        lambda x: total.add_(x.sum()) * x,
        ctorch.ones(2),
        "CPU",
        buckets=[[[2]], [[4]], [[8]]],
        padding={"x": 0},
    )
    request = served.create_request()
    for _ in range(2):
        assert [request(ctorch.ones(n))[-1].item() for n in (1, 7, 3, 2)] == [2, 9, 12, 14]
        request.reset_state()


def layers():
    ctorch.manual_seed(0)
    return nn.Linear(4, 3), nn.GRU(4, 2, batch_first=True), nn.GRU(4, 2, 1, True, True, 0, True)


LINEAR, FORWARD, BOTH_WAYS = layers()
MOVED = {
    "flatten": lambda x: (x + 1).flatten(),
    "merge": lambda x: LINEAR(x.flatten(0, 1)).tanh(),
    "merge the last": lambda x: x.mT.flatten(1),
    "merge and split": lambda x: LINEAR(x.reshape(-1, 4)).view(len(x), -1, 3).cumsum(1),
    "flip": lambda x: x.flip(0, 1) + 1,
    "join": lambda x: ctorch.cat([x, x.new_ones(len(x), 1, 4), -x], 1),
    "repeat": lambda x: x.repeat(2, 2, 1),
    "interleave": lambda x: x.repeat_interleave(2, 1),
    "pad": lambda x: F.pad(x, (1, 0, 1, 2), value=7),
    "crop": lambda x: (x[:, ::2], x[:, 0], x[..., -1], x.mean(-1), x.sum(1)),
    "positions": lambda x: x + ctorch.arange(x.shape[1])[:, None],
    "picked": lambda x: x.gather(1, x[:, :1].abs().clamp(max=0).long()),
    "masked window": lambda x: F.avg_pool1d(x.cos().masked_fill(x == 0, 0).mT, 3, 1, 1),
    "causal window": lambda x: F.avg_pool1d(F.pad(x.cos().mT, (2, 0)), 3, 1),
    "recurrence": lambda x: FORWARD(x)[0],
}
CHANGED = {
    "last": lambda x: x[:, -1],
    "tail": lambda x: x[:, -2:].sum(1),
    "mean": lambda x: x.mean(1),
    "variance": lambda x: x.var(1, correction=0),
    "by the length": lambda x: x.sum(1) / x.shape[1],
    "the length": lambda x: ctorch.full((1,), x.shape[1]),
    "norm": lambda x: F.group_norm(x.mT, 1),
    "flip and add": lambda x: x.flip(1) + x,
    "flip and scan": lambda x: x.flip(1).cumsum(1),
    "flat position": lambda x: x.flatten().argmax(),
    "regroup": lambda x: x.reshape(len(x), 4, -1).amax(2),
    "resize": lambda x: F.interpolate(x.mT, 5, mode="linear"),
    "reflect": lambda x: F.pad(x.mT, (0, 1), "replicate"),
    "window": lambda x: F.avg_pool1d(x.cos().mT, 3, 1, 1),
    "negative index": lambda x: x[:, -1 - x[0, 0].abs().clamp(max=1).long()],
    "final state": lambda x: FORWARD(x)[1],
    "both ways": lambda x: BOTH_WAYS(x)[0],
}


def padded(function):
    buckets = [[[2, 4, 4]], [[3, 8, 4]]]
    return ctorch.npu.compile(
        function, ctorch.ones(2, 4, 4), "CPU", buckets=buckets, padding={0: 0}
    )


@pytest.mark.parametrize("name", MOVED)
def test_real_entries_are_found_wherever_the_padding_has_moved(name):
    served = padded(function := MOVED[name])
    for batch, length in (1, 1), (2, 3), (1, 4), (3, 5), (2, 8):
        x = ctorch.randn(batch, length, 4)
        ctorch.testing.assert_close(served(x), function(x), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", CHANGED)
def test_padding_that_no_value_makes_harmless_is_refused(name):
    served = padded(function := CHANGED[name])
    with pytest.raises(ValueError, match=r"padding would change the result.*Add a bucket"):
        served(ctorch.randn(2, 3, 4))
    x = ctorch.randn(3, 8, 4)
    ctorch.testing.assert_close(served(x), function(x), atol=1e-5, rtol=1e-5)


def test_a_foreign_files_split_and_pad_are_followed(tmp_path):
    nodes = [
        models.node("Pad", ["x", "pads"], ["wide"]),
        models.node("Split", ["wide"], ["left", "right"], axis=1, num_outputs=2),
        models.node("Flatten", ["right"], ["y"], axis=0),
    ]
    ports = [models.port("x", ("n", 2))], [models.port("y", (1, "m"))]
    path = models.write(tmp_path / "m.onnx", nodes, *ports, pads=np.array([1, 0, 1, 0]))
    served = CompiledModel(path, "CPU", buckets=[{"x": [4, 2]}], padding={"x": 9})
    assert served(ctorch.tensor([[1.0, 2], [3, 4]])).tolist() == [[0, 2, 4, 0]]
