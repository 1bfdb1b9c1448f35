"""An export with open sizes is right at every size, or is refused."""

import json
import math
from bisect import bisect
from collections import defaultdict

import onnx
import pytest
from export_support import assert_matches, in_onnx_runtime
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import python

import ctorch
from ctorch import nn
from ctorch.export import Dim
from ctorch.nn import functional as F
from ctorch.onnx import ExportError, export

IMAGE = ({0: "batch", 2: "height", 3: "width"},)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def bounds(path):
    metadata = {each.key: each.value for each in onnx.load(path).metadata_props}
    return json.loads(metadata["ctorch.bounds"])


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.cut, self.token = nn.Conv2d(2, 8, 4, 4), nn.Parameter(ctorch.randn(1, 1, 8))
        self.places = nn.Parameter(ctorch.randn(1, 8, 3, 3))
        self.block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        grid = self.cut(x)
        grid = grid + F.interpolate(self.places, grid.shape[2:], mode="bicubic")
        tokens = ctorch.cat([self.token.expand(len(x), -1, -1), grid.flatten(2).mT], 1)
        tokens = self.block(tokens)
        return tokens[:, 0], tokens[:, 1:].mT.reshape(grid.shape)


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(2, 2, 3, 2, 1) for _ in range(2))
        self.norm = nn.GroupNorm(1, 2)

    def forward(self, x):
        half = self.down[0](x)
        quarter = self.norm(self.down[1](half))
        half = half + F.interpolate(quarter, half.shape[2:])
        return x + F.interpolate(half, x.shape[2:], mode="bilinear", align_corners=True)


def centre(x):
    top, left = (x.shape[2] - 4) // 2, (x.shape[3] - 3) // 2
    return x[..., top : top + 4, left : left + 3]


def bordered(x):
    x = x.clone()
    x[..., -2:], x[:, :, 0] = 0, 1
    return x


IMAGE_MODELS = {
    "class token": Patches,
    "pyramid": Pyramid,
    "centre crop": lambda: centre,
    "crops": lambda: lambda x: (x[..., 1:-1, -2:], x[:, :, :9, 3::2], x[..., : x.shape[3] // 2]),
    "border": lambda: bordered,
    "nearest": lambda: nn.Upsample(scale_factor=3),
    "bilinear": lambda: nn.Upsample(scale_factor=(2, 0.5), mode="bilinear"),
    "to one size": lambda: nn.Upsample((7, 9), mode="nearest-exact"),
    "strides": lambda: nn.Sequential(
        nn.Conv2d(2, 2, 3, 2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Flatten(2)
    ),
    "transposed": lambda: nn.Sequential(nn.ConvTranspose2d(2, 4, 4, 2, 1), nn.PixelShuffle(2)),
    "whole image": lambda: lambda x: F.adaptive_max_pool2d(x, 1) + F.avg_pool2d(x, x.shape[2:]),
    "padding": lambda: lambda x: (F.pad(x, (2, 1, 1, 2), "reflect"), x.flip(0, 3)),
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_images_of_any_size(name, path):
    model = IMAGE_MODELS[name]()
    export(model, ctorch.ones(1, 2, 16, 16), path, dynamic_shapes=IMAGE)
    model = model.eval() if isinstance(model, nn.Module) else model
    assert_matches(path, model, [ctorch.randn(3, 2, 13, 22)])
    for batch, height, width in (1, 5, 41), (5, 27, 4):
        assert_matches(path, model, [ctorch.randn(batch, 2, height, width)], [in_onnx_runtime])


def test_a_model_that_needs_multiples(path):
    def model(x):
        patches = x.unflatten(1, (x.shape[1] // 16, 16)).unflatten(0, (len(x) // 4, 4))
        return patches.sum((1, 3)).flatten() / patches.shape[2]

    export(model, ctorch.ones(8, 32), path, dynamic_axes={"x": [0, 1]})
    assert_matches(path, model, [ctorch.randn(20, 112)])


BOUND = st.none() | st.integers(-40, 40) | st.sampled_from([-2048, 5000])


@settings(max_examples=25)
@given(BOUND, BOUND, st.integers(1, 3), st.integers(1, 6000))
def test_any_crop_at_any_length(path, start, stop, step, length):
    def model(x):
        return x[start:stop:step] * 2

    assume(not (start or 0) < 0 < (stop or 0))  # which is empty at all but a few lengths
    export(model, ctorch.ones(50), path, dynamic_batch=True)
    for size in length, 9000:
        assert_matches(path, model, [ctorch.arange(float(size))], [in_onnx_runtime])


def test_a_bound_far_beyond_the_example(path):
    def model(x):
        return x[-3_000_000:].sum()

    export(model, ctorch.ones(8), path, dynamic_batch=True)
    assert in_onnx_runtime(path, [ctorch.ones(3_000_100)]) == [3_000_000]


@settings(max_examples=10)
@given(st.integers(0, 40), st.integers(2, 33), st.integers(1, 3000))
def test_any_rounded_quotient(path, offset, divisor, length):
    def model(x):
        return x[:1] * ((len(x) + offset) // divisor) + min(len(x), divisor)

    export(model, ctorch.ones(50), path, dynamic_batch=True)
    assert_matches(path, model, [ctorch.ones(length)], [in_onnx_runtime])


class Windowed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = 70, 90

    def forward(self, x):
        return -x if self.first < len(x) < self.last else x


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if len(x) > 2048 else x + 2,
        lambda x: x * (2 if len(x) > 50_000_000 else 3),
        lambda x: -x if len(x) == 77 else x,
        lambda x: -x if len(x) % 512 == 0 else x,
        lambda x: x * (5 if len(x) < 3000 else 6),
        Windowed(),
    ],
)
def test_a_branch_is_found_wherever_it_lies(model, path):
    with pytest.raises(ExportError, match="cannot be left open"):
        export(model, ctorch.ones(8), path, dynamic_batch=True)


def test_a_branch_on_two_sizes_is_found(path):
    def model(x):
        return x.T if x.shape[0] == x.shape[1] else x

    with pytest.raises(ExportError, match="the graph changes"):
        export(model, ctorch.ones(20, 300), path, dynamic_axes={"x": [0, 1]})


def test_declared_bounds_exclude_a_branch_and_are_enforced(path):
    def model(x):
        return x * 2 if 3 <= len(x) <= 100 else x + 2

    export(model, ctorch.ones(8), path, dynamic_shapes={"x": {0: Dim("n", min=3, max=100)}})
    assert bounds(path) == {"x": {"0": [3, 100, "n"]}}
    for size in 3, 100:
        assert_matches(path, model, [ctorch.ones(size)])
    for size in 2, 101:
        with pytest.raises(Exception, match="n must be from 3 to 100"):
            in_onnx_runtime(path, [ctorch.ones(size)])


def test_the_models_own_limit_is_found_and_kept(path):
    def model(x):
        assert x.shape[1] * 3 < 7000
        return x + 1

    export(model, ctorch.ones(2, 8), path, dynamic_axes={"x": {0: "batch", 1: "length"}})
    assert bounds(path) == {"x": {"0": [1, None, "batch"], "1": [1, 2333, "length"]}}
    with pytest.raises(Exception, match="length must be from 1 to 2333"):
        in_onnx_runtime(path, [ctorch.ones(1, 2334)])


def test_a_limit_on_a_sum_is_not_taken_for_one_on_its_terms(path):
    def model(past, new):
        return ctorch.cat([past, new]) + ctorch.arange(64)[: len(past) + len(new)]

    export(model, (ctorch.ones(9), ctorch.ones(9)), path, dynamic_axes={"past": [0], "new": [0]})
    assert_matches(path, model, [ctorch.randn(63), ctorch.randn(1)])


def test_the_number_of_calls_is_linear_in_that_of_the_sizes(path):
    def calls_for(count):
        calls = iter(range(10_000))

        def model(*parts):
            next(calls)
            return ctorch.cat(parts) / sum(map(len, parts))

        shapes = [{0: f"n{at}"} for at in range(count)]
        export(model, (ctorch.ones(3),) * count, path, dynamic_shapes=shapes)
        assert_matches(path, model, [ctorch.randn(at + 1) for at in range(count)])
        return next(calls)

    assert calls_for(12) <= 4 * calls_for(3)


def test_dynamic_shapes_are_nested_like_the_arguments(path, capsys):
    def model(x, extra, scale):
        return x @ ctorch.ones(3, 2) * scale + extra["pair"][1]

    arguments = ctorch.ones(4, 3), {"pair": [ctorch.ones(1), ctorch.ones(4, 2)]}, 2
    shapes = [Dim.AUTO, Dim.AUTO], {"pair": [None, (Dim.DYNAMIC, Dim.STATIC)]}, None
    program = export(model, arguments, dynamic_shapes=shapes, dynamo=True, verbose=True)
    assert "float[x_dim_0,3] x" in capsys.readouterr().out
    program.save(path)
    assert onnx.load(path) == program.model_proto
    inputs = ctorch.randn(7, 3), {"pair": [ctorch.ones(1), ctorch.randn(7, 2)]}, 2
    assert_matches(path, model, inputs, [in_onnx_runtime])


@pytest.mark.parametrize("special", [[224, 384], {224}, {224: "base"}])
def test_a_branch_on_a_table_of_sizes_is_refused(special):
    with pytest.raises(ExportError, match="batch = 224"):
        export(lambda x: x * 2 if len(x) in special else x, ctorch.ones(4), dynamic_batch=True)


SCALES = {224: 2.0}
SPARSE = [1.0] * 200 + [2.0] + [1.0] * 99
BY_SHAPE = {("image", 61, 47): 2.0}


def area(x):
    return math.prod(x.shape)


def in_steps(x):
    count, width = x.shape
    total = count * width
    total += 11
    match total:
        case 2011:
            return -x
    return x


@pytest.mark.parametrize(
    "model",
    [
        lambda x: -x if x.numel() == 600 else x,
        lambda x: -x if x.numel() == 1009 else x,
        lambda x: -x if area(x) == 600 else x,
        lambda x: -x if 3 * len(x) + 1 == 232 else x,
        lambda x: -x if len(x) ** 2 == 151_321 else x,
        lambda x: -x if x.size(1) // 16 == 41 else x,
        lambda x: -x if 3000 < x.nbytes < 3100 else x,
        lambda x: -x if x.numel() % 1009 == 0 else x,
        lambda x: x if len(x) - 77 else -x,
        lambda x: -x if x.shape == (61, 47) else x,
        lambda x: -x if x.shape[0] == 61 and x.shape[1] == 47 else x,
        lambda x: -x if x.shape[0] == 2 * x.shape[1] + 301 else x,
        lambda x: -x if x.flatten()[5:].shape[-1] == 595 else x,
        lambda x: -x if (x + 1).numel() == 600 else x,
        lambda x: -x if 3 * len(x) == len(x) + 154 else x,
        lambda x: -x if 2 * len(x) in range(700, 704) else x,
        lambda x: x * SCALES.get(len(x), 1.0),
        lambda x: x * SCALES.get(x.numel() - 376, 1.0),
        lambda x: x * SPARSE[len(x)],
        lambda x: x * BY_SHAPE.get(("image", len(x), x.shape[1]), 1.0),
        lambda x: x * (1.0, 2.0, 1.0)[bisect([600, 610], x.numel())],
        in_steps,
    ],
)
def test_a_branch_or_lookup_on_a_function_of_the_sizes_is_found(model):
    with pytest.raises(ExportError, match="cannot be left open"):
        export(model, ctorch.ones(8, 6), dynamic_axes={"x": [0, 1]})


def test_watching_the_code_repeats_no_effect_and_refuses_no_harmless_test(path):
    def model(x):
        parts, made = iter([1, 2]), defaultdict(list)
        assert sum(parts) == 3 and len(x) * 2 != 1 and "k" not in made and made["k"] == []
        return x * SCALES.get(x.shape[1] * 56, 1.0) if x.numel() > 0 else -x

    export(model, ctorch.ones(8, 4), path, dynamic_batch=True)
    assert_matches(path, model, [ctorch.randn(56, 4)], [in_onnx_runtime])


def test_the_exporter_loads_after_a_subclass_has_been_made():
    python("-c", "import ctorch\nclass Tagged(ctorch.Tensor): pass\nimport ctorch.onnx")
