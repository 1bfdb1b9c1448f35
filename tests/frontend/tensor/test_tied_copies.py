"""`deepcopy` and `pickle` keep overlapping tensors overlapping, and copy little else."""

import copy
import io
import pickle
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctorch

COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
VIEWS = [
    lambda x: x,
    lambda x: x[::2],
    lambda x: x.view(ctorch.int16),
    lambda x: x.unfold(0, 2, 2).t(),
]
PARTS = st.tuples(st.integers(0, 60), st.integers(2, 20), st.sampled_from(VIEWS))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(PARTS, min_size=1, max_size=8), st.sampled_from(COPIES))
def test_a_write_to_a_copy_shows_where_one_to_the_original_does(parts, duplicate):
    base = ctorch.arange(80, dtype=ctorch.int32)
    views = [view(base[start : start + length]) for start, length, view in parts]
    twins = duplicate(views)
    for view, twin in zip(views, twins, strict=True):
        view += 1
        twin += 1
        assert [each.tolist() for each in twins] == [each.tolist() for each in views]


@pytest.mark.parametrize("duplicate", COPIES)
def test_parameters_stay_tied_and_rows_stay_small(duplicate):
    weight, table = ctorch.nn.Parameter(ctorch.zeros(2, 3)), ctorch.zeros(1000, 4)
    first, second = duplicate([weight, ctorch.nn.Parameter(weight.t())])
    first.data += 1
    assert second.sum() == 6 and second.requires_grad and weight.sum() == 0
    rows = duplicate([table[:2], table[1:3], table[999]])
    assert max(each.untyped_storage().nbytes() for each in rows) < 200


def test_a_parametrized_layer_keeps_its_own_deepcopy():
    class Locked(ctorch.nn.Linear):
        def __deepcopy__(self, memo):
            twin = object.__new__(type(self))
            vars(twin).update(copy.deepcopy({**vars(self), "lock": None}, memo))
            return twin

    layer = ctorch.nn.utils.parametrizations.weight_norm(Locked(3, 2))
    layer.lock = threading.Lock()
    assert ctorch.equal(copy.deepcopy(layer).weight, layer.weight)


def test_a_static_plan_refuses_to_untie_copies():
    def doubled(x, count):
        y = x * 2
        twins = copy.deepcopy([y, y[0]][:count])
        twins[0] += 1
        return twins[-1]

    compiled = ctorch.compile(doubled, static=True)
    assert compiled(ctorch.ones(2, 1), 1).tolist() == [[3], [3]]
    with pytest.raises(ctorch.plan.CaptureError):
        compiled(ctorch.ones(2, 1), 2)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda value: ctorch.save(value, io.BytesIO()),
        lambda value: ctorch.save(value, io.BytesIO(), format="pytorch"),
    ],
)
def test_a_tie_that_a_device_cannot_keep_is_refused(toy, duplicate):
    base = ctorch.arange(4.0).to(toy)
    duplicate([base.unfold(0, 2, 1), base.clone()])
    with pytest.raises(NotImplementedError, match="cannot keep a view tied"):
        duplicate([base.unfold(0, 2, 1), base])


class Slotted(ctorch.nn.Parameter):
    __slots__ = ("limit", "unset")


def saved_and_loaded(value):
    ctorch.save(value, file := io.BytesIO())
    return ctorch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved_and_loaded]
)
def test_a_copy_keeps_the_slots_of_a_subclass(copied):
    original = Slotted(ctorch.ones(2))
    original.limit, original.note = 3, "kept"
    twin = copied(original)
    assert (twin.limit, twin.note, hasattr(twin, "unset")) == (3, "kept", False)
