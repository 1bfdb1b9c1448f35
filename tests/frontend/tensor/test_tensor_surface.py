"""The public names: their documentation, their bindings, `out`, named results, `assert_close`."""

import inspect
from collections import OrderedDict

import numpy as np
import pytest
import torch

import ctorch
from ctorch.dispatch import OPS, registry
from ctorch.dispatch.contract import MissingDtypeError
from ctorch.frontend.core.modes import changed_mode
from ctorch.testing import assert_close
from ctorch.testing._sample import gradients
from ctorch.testing._samples import all_samples


def public(namespace):
    return {name: getattr(namespace, name) for name in dir(namespace) if not name.startswith("_")}


def op_functions():
    """The top-level functions that come from the op families, without their `out`."""
    return {
        name: value.__wrapped__.__wrapped__
        for name, value in public(ctorch).items()
        if inspect.isfunction(value) and "out" in inspect.signature(value).parameters
    }


def test_names_are_pytorchs_or_our_documented_few():
    assert set(op_functions()) - set(dir(torch)) == set()
    assert set(public(ctorch.Tensor)) - set(dir(torch.Tensor)) == {"astype"}
    assert set(public(ctorch.linalg)) - set(dir(torch.linalg)) == set()
    for module in (ctorch.linalg, ctorch.random):
        assert set(public(module)) == set(module.__all__)


def test_every_function_has_a_docstring():
    for namespace in (ctorch, ctorch.Tensor, ctorch.linalg, ctorch.random):
        members = public(namespace).items()
        assert [name for name, value in members if callable(value) and not value.__doc__] == []


def test_functions_are_methods_wherever_pytorchs_are():
    names = {name + suffix for name in op_functions() for suffix in ("", "_")}
    assert names & set(dir(torch.Tensor)) - set(dir(ctorch.Tensor)) == set()


def test_methods_are_bound_to_the_functions_of_their_name():
    with_other_arguments = ("polygamma", "split", "unsafe_split", "where")
    for name, function in op_functions().items():
        method = inspect.unwrap(getattr(ctorch.Tensor, name, function))
        assert method is inspect.unwrap(function) or name in with_other_arguments, name
        in_place = inspect.unwrap(getattr(ctorch.Tensor, f"{name}_", method))
        assert in_place is method or in_place.__name__ == f"{name}_", name


def test_the_samples_reach_every_op(toy, monkeypatch):
    monkeypatch.setattr(registry.backend_for(ctorch.device(toy).type), "defers_errors", True)
    reached = set()

    def note(op, arguments, proceed):
        reached.add(op.name)
        return proceed()

    def run(sample, device):
        element = ctorch.float32 if ctorch.float32 in sample.dtypes else sample.dtypes[-1]
        tracked = sample.tensors(ctorch, element, device, requires_grad=True)
        with changed_mode(interceptor=note):
            sample.run(ctorch, [each.detach() for each in tracked])
            gradients(ctorch, sample.run(ctorch, tracked), tracked, create_graph=False)

    # The example device has only primitives, so the ops inside decompositions run too.
    for sample in all_samples():
        if not sample.raises:
            try:
                run(sample, toy)
            except (MissingDtypeError, NotImplementedError):  # a dtype or an op that is optional
                run(sample, "cpu")
    ours = {name for name, op in OPS.items() if op.rule.__module__.startswith("ctorch.frontend")}
    assert ours - reached == set()


def test_a_device_needs_at_most_forty_primitives():
    assert sum(op.decomposition is None and not op.is_optional for op in OPS.values()) <= 40


def test_results_have_pytorchs_field_names():
    matrix = ctorch.tensor([[1.0, 4.0], [3.0, 2.0]])
    for result in (matrix.max(1), matrix.kthvalue(2), matrix.topk(1), matrix.median(1)):
        assert (result.values, result.indices) == tuple(result)
    assert matrix.aminmax()._fields == ("min", "max")
    assert (matrix.svd()._fields, ctorch.linalg.svd(matrix)._fields) == (
        ("U", "S", "V"),
        ("U", "S", "Vh"),
    )
    with pytest.raises(ctorch.linalg.LinAlgError, match="singular"):
        ctorch.zeros(2, 2).inverse()


def test_empty_takes_a_memory_format():
    assert ctorch.empty(1, 2, 3, 4, memory_format=ctorch.channels_last).stride() == (24, 1, 8, 2)


def test_out_is_filled_resized_if_empty_and_returned():
    x, grid, empty = (
        ctorch.tensor([1.0, 3.0]),
        ctorch.zeros(2, 2, dtype=ctorch.float64),
        ctorch.empty(0),
    )
    column = grid[:, 1]
    assert ctorch.add(x, 1, out=column) is column and grid.tolist() == [[0, 2], [0, 4]]
    assert ctorch.cat([x, x], out=empty) is empty and empty.tolist() == [1, 3, 1, 3]
    values, indices = ctorch.empty(()), ctorch.empty(0, dtype=ctorch.int64)
    assert ctorch.max(x, 0, out=(values, indices)).indices is indices
    assert (values.item(), indices.item()) == (3, 1)
    assert ctorch.flip(x, (0,), out=x).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("out", "kind"),
    [
        (lambda: ctorch.empty(3), RuntimeError),
        (lambda: ctorch.empty(2, dtype=ctorch.int64), RuntimeError),
        (lambda: ctorch.empty(2, device="meta"), RuntimeError),
        (lambda: ctorch.empty(2, requires_grad=True), RuntimeError),
        (lambda: [0.0, 0.0], TypeError),
    ],
)
def test_out_refuses_a_target_that_does_not_fit(out, kind):
    with pytest.raises(kind, match="exp"):
        ctorch.exp(ctorch.ones(2), out=out())


COMPARISONS = {
    "within tolerance": lambda T: (T.tensor([1.0]), T.tensor([1.00001]), {}),
    "beyond tolerance": lambda T: (T.tensor([1.0]), T.tensor([1.0001]), {}),
    "half": lambda T: (T.tensor([1.0]).bfloat16(), T.tensor([1.01]).bfloat16(), {}),
    "double": lambda T: (T.tensor(1.0).double(), T.tensor(1.00001).double(), {}),
    "integers": lambda T: (T.tensor([2**60]), T.tensor([2**60 + 1]), {}),
    "given tolerances": lambda T: (T.tensor([10]), T.tensor([11]), {"rtol": 0.1, "atol": 0}),
    "one tolerance": lambda T: (T.ones(1), T.ones(1), {"rtol": 0.1}),
    "nan": lambda T: (T.tensor(T.nan), T.tensor(T.nan), {}),
    "equal nan": lambda T: (
        T.tensor([T.nan, T.inf]),
        T.tensor([T.nan, T.inf]),
        {"equal_nan": True},
    ),
    "shape": lambda T: (T.ones(1), T.ones(1, 1), {}),
    "dtype": lambda T: (T.ones(1), T.ones(1).double(), {}),
    "any dtype": lambda T: (T.ones(1), T.ones(1).long(), {"check_dtype": False}),
    "device": lambda T: (T.ones(1), T.ones(1, device="meta"), {}),
    "meta": lambda T: (T.ones(1, device="meta"), T.zeros(1, device="meta"), {}),
    "stride": lambda T: (T.ones(2, 2), T.ones(2, 2).t(), {"check_stride": True}),
    "tracked": lambda T: (T.ones(1, requires_grad=True), T.ones(1), {}),
    "subclass": lambda T: (T.nn.Parameter(T.ones(1)), T.ones(1), {}),
    "no subclass": lambda T: (T.nn.Parameter(T.ones(1)), T.ones(1), {"allow_subclasses": False}),
    "numbers": lambda T: (1.0, 1.0 + 1e-9, {}),
    "far numbers": lambda T: (1.0, 1.001, {}),
    "int and float": lambda T: (1, 1.0, {}),
    "arrays": lambda T: (np.ones(2), np.zeros(2), {}),
    "tensor and array": lambda T: (T.ones(2), np.ones(2, np.float32), {}),
    "nested": lambda T: ({"a": [T.ones(1), None]}, OrderedDict(a=(T.ones(1), None)), {}),
    "lengths": lambda T: ([1], [1, 2], {}),
    "keys": lambda T: ({"a": 1}, {"b": 1}, {}),
    "strings": lambda T: ("a", "a", {}),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_assert_close_judges_as_pytorch_does(name):
    def verdict(framework, check):
        actual, expected, options = COMPARISONS[name](framework)
        try:
            return check(actual, expected, **options)
        except Exception as error:
            return type(error)

    assert verdict(ctorch, assert_close) is verdict(torch, torch.testing.assert_close)


def test_assert_close_names_the_worst_element():
    pair = {"w": ctorch.tensor([1.0, 2, 3])}, {"w": ctorch.tensor([1.0, 2.5, 9])}
    with pytest.raises(AssertionError, match=r"at \['w'\], 2 of 3 .* at \[2\], is 3.0, and 9.0"):
        assert_close(*pair)
    with pytest.raises(AssertionError, match=r"^step 4: assert_close"):
        assert_close(*pair, msg=lambda text: f"step 4: {text}")


def test_changing_the_class_to_parameter_and_back_keeps_the_gradient():
    fresh, used = ctorch.ones(2), ctorch.ones(2, requires_grad=True)
    used.sum().backward()
    fresh.__class__ = used.__class__ = ctorch.nn.Parameter
    assert fresh.grad is None and vars(used) == {}
    (fresh.requires_grad_() * used).sum().backward()
    used.__class__ = ctorch.Tensor
    assert (fresh.grad.tolist(), used.grad.tolist()) == ([1, 1], [2, 2])
