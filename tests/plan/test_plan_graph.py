"""Plans that are built by hand."""

import re

import pytest

import ctorch
from ctorch.plan import Graph, ops, tensor_spec


@pytest.fixture
def plan():
    graph = Graph()
    a, b = (graph.input(tensor_spec((2, 3)), name) for name in "ab")
    graph.call(ops.exp, a)
    result = graph.call(ops.relu, [graph.call(ops.add, [a, b])])
    return graph.compile([result, graph.call("cat", [a, b], dim=1)])


def test_add_and_relu_fuse_and_unused_calls_go(plan):
    text = ctorch.describe(plan)
    assert "fused[add, relu]" in text and "cpu_numba" in text and "exp" not in text
    assert re.search(r"workspace \d+ bytes", text)


def test_inputs_are_bound_anew_and_outputs_stay(plan, each_cpu_plugin):
    run, ones = plan.prepare(), ctorch.ones(2, 3)
    runs = [run(ones, ones), run([ones, -2 * ones]), run(b=ones, a=4 * ones)]
    assert [first.sum().item() for first, _ in runs] == [12, 0, 30]
    assert runs[1][1][0].tolist() == [1, 1, 1, -2, -2, -2]


def test_gradients_flow(plan):
    a = ctorch.tensor([[1.0, -3.0, 2.0]] * 2, requires_grad=True)
    first, second = plan.prepare()(a, ctorch.ones(2, 3))
    (first.sum() + 10 * second.sum()).backward()
    assert a.grad.tolist() == [[11, 10, 11]] * 2


@pytest.mark.parametrize(
    "other",
    [
        ctorch.ones(3, 3),
        ctorch.ones(2, 3).double(),
        ctorch.ones(3, 2).T,
        ctorch.ones(2, 3, device="meta"),
    ],
)
def test_another_spec_needs_another_plan(plan, other):
    with pytest.raises(RuntimeError, match=r"input 'b' is .* another plan"):
        plan.prepare()(ctorch.ones(2, 3), other)


def test_a_spec_with_gaps():
    graph, x = Graph(), ctorch.arange(12.0).view(3, 4)[:, ::2]
    run = graph.compile(graph.call(ops.neg, graph.input(tensor_spec(x)))).prepare()
    assert ctorch.equal(run(x), -x)


def test_autocast_is_fixed_when_compiling():
    graph, x = Graph(), ctorch.ones(2, 2)
    value = graph.input(tensor_spec(x))
    product = graph.call(ops.matmul, value, value)
    plain = graph.compile(product).prepare()
    with ctorch.autocast("cpu"):
        lowered = graph.compile(product).prepare()
        assert plain(x).dtype is ctorch.float32
    assert lowered(x).dtype is ctorch.bfloat16


def test_mistakes_are_named(plan):
    graph = Graph()
    a, b = graph.input(tensor_spec((2, 3)), "a"), graph.input(tensor_spec((4,)), "b")
    with pytest.raises(RuntimeError, match="do not broadcast"):
        graph.call(ops.add, a, b)
    with pytest.raises(ValueError, match="another graph"):
        Graph().call(ops.relu, a)
    with pytest.raises(ValueError, match="already"):
        graph.input(tensor_spec(()), "a")
    with pytest.raises(AttributeError, match="did you mean relu"):
        graph.call("rellu", a)
    with pytest.raises(TypeError, match="one or more values"):
        graph.compile([])
    with pytest.raises(TypeError, match="takes the inputs a, b"):
        plan.prepare()(ctorch.ones(2, 3))
