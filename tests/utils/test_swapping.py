"""`utils.swap_tensors`."""

import gc

import pytest
import torch

import ctorch
from ctorch.utils import swap_tensors


def test_everything_changes_places():
    def swapped(T):
        first, second = T.nn.Parameter(T.ones(2)), T.arange(3)
        first.grad, first.note = T.full((2,), 5.0), "first"
        T.utils.swap_tensors(first, second)
        (second * 2).sum().backward()
        return [
            (type(x).__name__, x.tolist(), x.requires_grad, str(x.grad), getattr(x, "note", None))
            for x in (first, second)
        ]

    assert swapped(ctorch) == swapped(torch)


def test_views_graphs_and_hooks_follow_the_values():
    first, second = (ctorch.full((2,), value, requires_grad=True) for value in (1.0, 3.0))
    first.register_hook(lambda grad: 10 * grad)
    view, square, other = first[:1], second * second, ctorch.zeros(1)
    square.retain_grad()
    swap_tensors(first, second)
    swap_tensors(square, other)
    (view.sum() + other.sum()).backward()
    assert [x.grad.tolist() for x in (first, second, other)] == [[6, 6], [10, 0], [1, 1]]


def test_views_from_before_the_heap_was_frozen_are_found():
    first, second = ctorch.ones(2, requires_grad=True), ctorch.ones(2, requires_grad=True)
    base = ctorch.zeros(2)
    view, part = first[:1], base[:1]
    for change in (lambda: swap_tensors(first, second), base.share_memory_):
        gc.freeze()
        change()
        assert not any(each is view for each in gc.get_objects())  # it is frozen still
    view.sum().backward()
    base += 1
    assert first.grad is None and second.grad.tolist() == [1, 0] and part.item() == 1


@pytest.mark.parametrize("static", [False, True])
def test_a_compiled_module_sees_a_swapped_weight(static):
    layer = ctorch.nn.Linear(2, 1, bias=False)
    compiled = ctorch.compile(layer, static=static)
    for value in (1.0, 2.0, 3.0, 4.0):
        swap_tensors(layer.weight, ctorch.nn.Parameter(ctorch.full((1, 2), value)))
        output = compiled(ctorch.ones(2))
        output.backward()
        assert (output.item(), layer.weight.grad.tolist()) == (2 * value, [[1, 1]])


def test_a_compiled_function_may_swap():
    @ctorch.compile
    def difference(x):
        first, second = x + 1, x * 5
        swap_tensors(first, second)
        return first - second

    assert [difference(ctorch.ones(1)).item() for _ in range(3)] == [3, 3, 3]
