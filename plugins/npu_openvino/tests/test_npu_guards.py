"""A served model gives eager's answer or an error, where OpenVINO alone would give neither."""

import math

import npu_support as models
import numpy as np
import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ctorch
from ctorch import nn
from ctorch.nn import functional as F

NAN, INF = math.nan, math.inf
REFUSALS = (OverflowError, ValueError, IndexError, ZeroDivisionError)


def serve(function, *inputs, **options):
    return ctorch.npu.compile(function, inputs, "CPU", **options)


INTEGER_FUNCTIONS = {
    "add": lambda a, b: a + b - 1,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a // b,
    "remainder": lambda a, b: (a * 31) % b,
    "power": lambda a, b: a**2,
    "sum": lambda a, b: (a + b).sum(),
    "max": lambda a, b: a.amax() + b,
    "cumsum": lambda a, b: a.cumsum(0),
    "compare": lambda a, b: ctorch.where(a > b, a, b),
    "cast": lambda a, b: (a.float() * 4).long(),
}
NEAR_A_LIMIT = st.builds(
    lambda sign, power, offset: sign * 2**power + offset,
    st.sampled_from([-1, 1]),
    st.sampled_from([0, 4, 12, 16, 23, 24, 25, 30, 31, 32, 40]),
    st.integers(-2, 2),
)


@pytest.mark.parametrize("name", INTEGER_FUNCTIONS)
def test_integers_are_right_or_refused(name):
    function, small = INTEGER_FUNCTIONS[name], (ctorch.tensor([900, -7]), ctorch.tensor([3, 11]))
    served = serve(function, *small)

    @settings(max_examples=60, deadline=None)
    @given(st.lists(NEAR_A_LIMIT, min_size=4, max_size=4))
    @example([-(2**23) - 1, -(2**23), 0, 0])
    def check(numbers):
        a, b = ctorch.tensor(numbers).chunk(2)
        try:
            result = served(a, b)
        except REFUSALS:
            return
        assert result.equal(function(a, b))

    check()
    assert served(*small).equal(function(*small))


def test_wide_integers_are_named_unless_they_are_safe():
    late = ctorch.tensor([1_700_000_000_123])
    with pytest.raises(OverflowError, match=r"input 'x' has a value beyond 2\*\*31"):
        serve(lambda x: x + 1, late)(late)
    with pytest.raises(OverflowError, match=r"weight .* beyond 2\*\*31"):
        serve(lambda x: x + 2**40, late)
    assert serve(lambda x: x.float() * 2, late)(late).equal(late.float() * 2)


def test_float64_is_refused_unless_it_loses_nothing_or_the_caller_agrees():
    x = ctorch.tensor([1e9 + 1], dtype=ctorch.float64)
    with pytest.raises(TypeError, match=r"takes float64.*\.float\(\)"):
        serve(lambda x: x - 1e9, x)
    with pytest.raises(ValueError, match="needs the digits of float64"):
        serve(lambda x: x[None], x)(x)
    assert serve(lambda x: (x.float() * 2).double(), x)(x).equal((x.float() * 2).double())
    ones = ctorch.ones(2)
    with pytest.raises(ValueError, match="needs the digits of float64"):
        serve(lambda y: y * (x - 1e9).float(), ones)
    assert serve(lambda y: y + ctorch.linspace(0, 1, 2), ones)(ones).tolist() == [1, 2]
    agreed = serve(lambda x: x * 2, x, properties={"INFERENCE_PRECISION_HINT": "f32"})
    assert agreed(x).item() == 2e9


def mlp():
    ctorch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))


FLOAT_FUNCTIONS = {
    "layers": mlp(),
    "clamp": lambda x: x.clamp(0, 1),
    "max": lambda x: x.amax(-1),
    "pool": lambda x: F.max_pool1d(x[None], 2),
    "exp": lambda x: x.exp(),
    "compare": lambda x: (x > 0).float(),
    "log": lambda x: x.log().relu(),
    "root": lambda x: x.sqrt().clamp(max=5),
    "quotient": lambda x: (x / x.sum()).relu(),
    "cancelling": lambda x: (x - x.mean()).relu(),
    "elu": F.elu,
    "selu": F.selu,
    "log_softmax": lambda x: x.log_softmax(-1),
    "selected": lambda x: ctorch.where(x[:, :1] < 0, 1, x).relu(),
}


@pytest.mark.parametrize("name", FLOAT_FUNCTIONS)
def test_nan_is_passed_on_or_refused(name):
    function, fine = FLOAT_FUNCTIONS[name], ctorch.tensor([[1.0, 2, 3, 4]])
    served = serve(function, fine)
    for row in ([1, NAN, 2, 3], [INF, 1, -INF, 3], [INF, 1, 2, 3], [-1, 1, 2, 3], [0, 0, 0, 0]):
        x = ctorch.tensor([row], dtype=ctorch.float32)
        try:
            result = served(x)
        except ValueError as error:
            assert "NaN" in str(error)
        else:
            assert ctorch.allclose(result, function(x), atol=1e-5, equal_nan=True), row
    assert ctorch.allclose(served(fine), function(fine), atol=1e-5)


AT_INFINITY = {
    "amax": lambda x: x.amax(-1),
    "amin": lambda x: x.amin(-1),
    "masked": lambda x: x.new_zeros(()).masked_fill(x < 9, -INF).amax(-1),
    "pool": lambda x: F.max_pool1d(x[None], 2),
    "gelu": F.gelu,
    "gelu by tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "softmax of columns": lambda x: (x * 2).softmax(0),
    "log_softmax": lambda x: x.log_softmax(-1),
    "attention": lambda x: x.softmax(-1) @ ctorch.ones(4, 2),
}


@pytest.mark.parametrize("name", AT_INFINITY)
def test_infinities_give_eagers_results(name):
    lowest = ctorch.finfo().min
    rows = [[INF, 1, 2, 3], [-INF, 1, 2, 3], [-INF] * 4, [INF] * 4, [lowest] * 4, [3e38, 0, 9, 20]]
    x, function = ctorch.tensor(rows), AT_INFINITY[name]
    assert ctorch.allclose(serve(function, x)(x), function(x), atol=1e-5, equal_nan=True)


def amplifier(gain, depth):
    model = nn.Sequential(*(x for _ in range(depth) for x in (nn.Linear(4, 4), nn.ReLU())))
    for layer in model[::2]:
        layer.weight.detach().copy_(gain * ctorch.tensor([[1.0, -1, 1, 1], [1, 1, -1, 1]] * 2))
    return model


OVERFLOWING = {
    "deep": amplifier(1e4, 12),
    "huge weights": amplifier(1e30, 2),
    "layers": mlp(),
    "difference": lambda x: (x * x - x.flip(-1) ** 2).relu(),
    "quotient": lambda x: (x.exp() / (x.exp() + 1)).clamp(0, 1),
    "product": lambda x: (x.exp() * x.sign().relu().flip(-1)).amax(),
    "sum": lambda x: (x**3).sum().relu(),
    "sine": lambda x: (x * x).sin().relu(),
    "norm": lambda x: F.rms_norm(x * 1e30, [4]).relu(),
    "softmax": lambda x: (x * x).softmax(-1).relu(),
    "attention": lambda x: ((x * x).softmax(-1) @ ctorch.ones(4, 2)).relu(),
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_a_nan_that_comes_of_overflow_is_never_hidden(name):
    function = OVERFLOWING[name]
    served = serve(function, ctorch.ones(1, 4))

    @settings(max_examples=40, deadline=None)
    @given(
        st.lists(st.sampled_from([0, 1, -1, 100, 1e12, 1e20, -1e20, 3e38]), min_size=4, max_size=4)
    )
    def check(row):
        x = ctorch.tensor([row], dtype=ctorch.float32)
        try:
            result = served(x)
        except ValueError as error:
            assert "NaN" in str(error)
            assert any(row) or name in ("deep", "huge weights")
        else:
            assert result.isnan().equal(function(x).isnan())

    check()


def test_state_that_grows_is_watched():
    total = ctorch.ones(1, 4)
    model = mlp()
    request = serve(lambda x: model(total.mul_(x)), total.clone()).create_request()
    assert request(ctorch.full((1, 4), 1e9)).isfinite().all()
    with pytest.raises(ValueError, match=r"beyond 2\*\*48"):
        request(ctorch.full((1, 4), 1e9))


def test_masks_of_the_lowest_number_are_not_taken_for_overflow():
    model, x = mlp(), ctorch.randn(4, 4)

    def attend(x, keep):
        scores = x @ x.T + (1 - keep) * ctorch.finfo().min
        weights = (scores / 2 - scores.amax(-1, keepdim=True) / 2).exp()
        return model(scores.softmax(-1) @ x + weights @ x)

    keep = ctorch.ones(4, 4).tril()
    assert ctorch.allclose(serve(attend, x, keep)(x, keep), attend(x, keep), atol=1e-5)


def test_a_nan_that_softmax_would_not_spread_is_refused():
    with pytest.raises(ValueError, match="holds NaN, and OpenVINO's Softmax"):
        serve(lambda x: x.softmax(0), ctorch.ones(3))(ctorch.tensor([NAN, 1, 2]))


def test_a_model_may_remove_nan_itself_and_mask_with_infinity():
    model, x = mlp(), ctorch.tensor([[1, NAN, -2, -INF]])
    for function, given_x in (
        (lambda x: model(x.nan_to_num(0, 0, 0)), x),
        (lambda x: model(ctorch.where(x.isfinite(), x.abs().log(), 0)), x),
        (lambda x: model(x.softmax(-1)), x.nan_to_num(0, neginf=-INF)),
    ):
        assert ctorch.allclose(serve(function, x)(given_x), function(given_x), atol=1e-5)


def test_a_nan_in_a_weight_is_refused_on_compiling():
    model = mlp()
    model[0].weight.detach()[1, 1] = NAN
    with pytest.raises(ValueError, match=r"weight '0\.weight' holds NaN.*Relu"):
        serve(model, ctorch.ones(1, 4))


def test_a_nan_cannot_wait_in_the_state_for_a_later_run():
    last = ctorch.zeros(2)

    def delayed(x):
        result = last.relu()
        last.copy_(x)
        return result

    with pytest.raises(ValueError, match="input 'x' holds NaN"):
        serve(delayed, last.clone()).create_request()(ctorch.tensor([NAN, 1]))


def test_normalisations_need_no_guard():
    model = nn.Sequential(*(x for _ in range(20) for x in (nn.RMSNorm(4), nn.Linear(4, 4))))
    model.extend([nn.LayerNorm(4), mlp()])
    assert len(serve(model, ctorch.ones(1, 4))._executable._compiled.outputs) == 1


TABLE = ctorch.arange(12.0).view(4, 3)
LOOKUPS = {
    "embedding": lambda i: F.embedding(i, TABLE),
    "computed": lambda i: F.embedding(i * 2, TABLE),
    "subscript": lambda i: TABLE[i],
    "pairs": lambda i: TABLE[i, i],
    "gather": lambda i: TABLE.gather(1, i.expand(4, 1)),
    "index_select": lambda i: TABLE.index_select(1, i),
    "index_add": lambda i: TABLE.index_add(0, i, TABLE[:1]),
    "one_hot": lambda i: F.one_hot(i, 4),
    "quantized": ctorch.quantize(nn.Embedding.from_pretrained(TABLE.clone()), 4),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_is_refused_where_eager_refuses_it(name):
    function = LOOKUPS[name]
    served = serve(function, ctorch.tensor([0]))
    for index in ctorch.tensor([*range(-5, 6), 2**32 + 1])[:, None]:
        try:
            expected = function(index)
        except (IndexError, RuntimeError):
            with pytest.raises((IndexError, RuntimeError, OverflowError)):
                served(index)
        else:
            assert ctorch.allclose(served(index), expected)


def test_the_indices_of_a_foreign_file_are_checked_against_an_open_size(tmp_path):
    inputs = [models.port("x", ("n",)), models.port("i", ("m",), onnx.TensorProto.INT64)]
    nodes = [models.node("Gather", ["x", "i"], ["y"])]
    path = models.write(tmp_path / "m.onnx", nodes, inputs, [models.port("y", ("m",))])
    served = ctorch.npu.CompiledModel(path, "CPU")
    assert served(ctorch.arange(5.0), np.array([4, -5])).tolist() == [4, 0]
    with pytest.raises(IndexError, match="index 4 is out of range for size 4"):
        served(ctorch.arange(4.0), np.array([0, 4]))


def test_an_impossible_shape_is_refused_every_time(tmp_path):
    request = ctorch.npu.CompiledModel(
        models.reshaping(tmp_path / "m.onnx"), "CPU"
    ).create_request()
    for good in [2, 3], [-1, 2]:
        assert request(ctorch.ones(6), np.array(good)).shape == ctorch.ones(6).view(good).shape
        for _ in range(3):
            with pytest.raises(RuntimeError, match="inference failed"):
                request(ctorch.ones(6), np.array([4, 4]))


def test_equal_values_are_sorted_in_their_order():
    def sorts(x):
        return x.argsort(stable=True), x.argsort(stable=True, descending=True), x.argmin(1)

    x = (ctorch.arange(600.0) ** 2 % 7).view(3, 200)
    assert all(map(ctorch.equal, serve(sorts, x)(x), sorts(x)))


def test_the_mean_of_nothing_is_refused():
    served = serve(lambda x: x.mean(0), ctorch.ones(3, 2), dynamic_axes={"x": [0]})
    assert served(ctorch.ones(1, 2)).tolist() == [1, 1]
    with pytest.raises(ValueError, match="has no elements"):
        serve(lambda x: x[3:].mean(0), ctorch.ones(6), dynamic_axes={"x": [0]})(ctorch.ones(2))


def branching(path, *nodes, after="Identity"):
    """Gives the "inner" of `nodes` if `flag`, and otherwise `x`; then applies the op `after`."""

    def branch(steps, name):
        return onnx.helper.make_graph(steps, name, [], [models.port(name, (2,))])

    other = branch([models.node("Identity", ["x"], ["same"])], "same")
    choice = models.node(
        "If", ["flag"], ["chosen"], then_branch=branch(nodes, "inner"), else_branch=other
    )
    types = onnx.TensorProto
    inputs = [("flag", (), types.BOOL), ("x", (2,)), ("at", (2,), types.INT64)]
    ports = [models.port(*each) for each in inputs], [models.port("y", (2,))]
    return models.write(path, [choice, models.node(after, ["chosen"], ["y"])], *ports)


@pytest.mark.parametrize(
    "nodes",
    [
        [models.node("Gather", ["x", "at"], ["inner"])],
        [models.node("Log", ["x"], ["log"]), models.node("Relu", ["log"], ["inner"])],
    ],
)
def test_a_body_that_needs_a_check_is_refused_unless_trusted(nodes, tmp_path):
    path = branching(tmp_path / "m.onnx", *nodes)
    with pytest.raises(ValueError, match="inside If node"):
        ctorch.npu.CompiledModel(path, "CPU")
    trusted = ctorch.npu.CompiledModel(path, "CPU", properties={"CTORCH_TRUST_BODIES": True})
    assert trusted(ctorch.tensor(False), ctorch.ones(2), ctorch.arange(2)).tolist() == [1, 1]


def test_a_nan_that_leaves_a_body_is_not_hidden(tmp_path):
    path = branching(tmp_path / "m.onnx", models.node("Log", ["x"], ["inner"]), after="Relu")
    served, flag, at = ctorch.npu.CompiledModel(path, "CPU"), ctorch.tensor(True), ctorch.arange(2)
    assert served(flag, ctorch.ones(2), at).tolist() == [0, 0]
    with pytest.raises(ValueError, match="holds NaN"):
        served(flag, -ctorch.ones(2), at)


@pytest.mark.parametrize("is_data", [False, True])
def test_a_loop_may_count_but_not_add_up_wide_data(is_data, tmp_path):
    types = onnx.TensorProto
    flag, whole = ((), types.BOOL), ((), types.INT64)
    steps = [
        models.node("Identity", ["go"], ["on"]),
        models.node("Add", ["total", "x" if is_data else "step"], ["next"]),
    ]
    inputs = [models.port("step", *whole), models.port("go", *flag), models.port("total", *whole)]
    outputs = [models.port("on", *flag), models.port("next", *whole)]
    body = onnx.helper.make_graph(steps, "body", inputs, outputs)
    loop = models.node("Loop", ["count", "", "start"], ["y"], body=body)
    ports = [models.port("x", *whole)], [models.port("y", *whole)]
    path = models.write(tmp_path / "m.onnx", [loop], *ports, count=np.array(4), start=np.array(0))
    if is_data:
        with pytest.raises(ValueError, match="inside Loop node"):
            ctorch.npu.CompiledModel(path, "CPU")
    else:
        assert ctorch.npu.CompiledModel(path, "CPU")(ctorch.tensor(1)).item() == 6
