"""Values between tensors and Python, NumPy, pickle and copy."""

import copy
import pickle

import numpy as np
import pytest
import torch

import ctorch
from ctorch.dispatch import ALL_DTYPES
from ctorch.testing._comparison import assert_close


@pytest.mark.parametrize(
    "data",
    [
        True,
        3,
        2.5,
        [],
        [[], []],
        [1, True],
        [1, 2.5],
        ((1, 2), (3, 4)),
        range(3),
        np.float64(2),
        [np.float32(1), 2],
        np.arange(3, dtype=np.int16),
        np.ones((2, 3)).T,
    ],
    ids=repr,
)
def test_tensor_infers_what_pytorch_does(data):
    ours, theirs = ctorch.tensor(data), torch.tensor(data)
    assert (f"{ours.dtype}"[1:], ours.shape, ours.tolist()) == (
        f"{theirs.dtype}",
        theirs.shape,
        theirs.tolist(),
    )


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        ([[1, 2], [3]], ValueError),
        ("12", TypeError),
        (None, RuntimeError),
        (np.array(["a"]), TypeError),
    ],
)
def test_tensor_refuses_what_pytorch_does(data, kind):
    for framework in (ctorch, torch):
        with pytest.raises(kind):
            framework.tensor(data)


def test_what_shares_memory_with_an_array():
    array = np.zeros((2, 3), np.float32)
    sharing = [ctorch.from_numpy(array), ctorch.as_tensor(array), ctorch.from_numpy(array.T).t()]
    separate = [ctorch.tensor(array), ctorch.as_tensor(array, ctorch.float64), sharing[0].clone()]
    sharing[0][0].add_(1).numpy()[0] = 5
    assert array.tolist() == [[5, 1, 1], [0, 0, 0]]
    assert all(each.tolist() == array.tolist() for each in sharing)
    assert not any(each.any() for each in separate)


def test_arrays_that_cannot_be_shared():
    backwards = np.arange(3)[::-1]
    with pytest.raises(ValueError, match="makes a copy"):
        ctorch.from_numpy(backwards)
    assert ctorch.as_tensor(backwards).tolist() == [2, 1, 0]


def test_tensor_drops_history_and_as_tensor_keeps_it():
    result = ctorch.ones(2, requires_grad=True) * 2
    assert not ctorch.tensor(result).requires_grad
    assert ctorch.as_tensor(result) is result
    with pytest.raises(RuntimeError, match="detach"):
        result.numpy()
    assert result.numpy(force=True).tolist() == [2, 2]


def test_python_numbers():
    one = ctorch.tensor([[3]])
    assert (one.item(), int(one), float(one), bool(one), "abcd"[one]) == (3, 3, 3.0, True, "d")
    assert [type(ctorch.ones((), dtype=each).item()) for each in ALL_DTYPES] == [
        bool,
        *[int] * 5,
        *[float] * 4,
    ]
    for convert, kind in (
        (bool, RuntimeError),
        (float, ValueError),
        (ctorch.Tensor.item, RuntimeError),
    ):
        with pytest.raises(kind):
            convert(ctorch.ones(2))


def test_a_tensor_is_a_sequence():
    rows = ctorch.arange(4).view(2, 2)
    assert (len(rows), 3 in rows, 4 in rows) == (2, True, False)
    assert [row.tolist() for row in reversed(rows)] == [[2, 3], [0, 1]]
    assert sum(rows).tolist() == [2, 4]
    assert np.asarray(rows.t()).tolist() == [[0, 2], [1, 3]]
    assert rows.shape[:1] + (5,) == ctorch.Size([2, 5])


def test_equal_and_allclose():
    values = ctorch.tensor([1.0, 2.0])
    assert ctorch.equal(values, values.long()) is True
    assert not values.equal(values[None]) and not values.equal(values + 1e-6)
    assert ctorch.allclose(values, values + 1e-6) is True
    assert not values.allclose(values + 1e-3) and values.allclose(values + 1e-3, atol=1e-2)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
class TestDuplicates:
    @pytest.mark.parametrize("element", ALL_DTYPES, ids=str)
    def test_keep_values_dtype_and_layout(self, duplicate, element):
        block = ctorch.arange(24).view(2, 3, 4).to(element)
        for original in (block.permute(2, 0, 1), block[0, 0, 1], block[:0]):
            twin = duplicate(original)
            assert_close(twin, original, check_stride=original.numel() > 0)
            twin.zero_()
        assert block.any()

    def test_keep_identity_attributes_and_requires_grad(self, duplicate):
        original = ctorch.ones(2, requires_grad=True)
        original.note = ["kept"]
        first, second = duplicate([original, original])
        assert first is second and first.requires_grad and first.is_leaf
        assert first.note == ["kept"] and first.note is not original.note

    def test_of_metadata(self, duplicate):
        values = (
            ctorch.bfloat16,
            ctorch.device("cuda:1"),
            ctorch.Size([2]),
            ctorch.channels_last,
            ctorch.add,
            ctorch.FloatTensor,
        )
        assert duplicate(values) == values


def test_deepcopy_on_meta():
    twin = copy.deepcopy(ctorch.ones(2, 3, device="meta").t())
    assert (twin.is_meta, twin.shape, twin.stride()) == (True, (3, 2), (1, 3))


def test_deepcopy_keeps_the_gradient_and_refuses_results():
    leaf = ctorch.ones(2, requires_grad=True)
    (leaf * 3).sum().backward()
    twin = copy.deepcopy(leaf)
    assert twin.grad.tolist() == [3, 3] and twin.grad.data_ptr() != leaf.grad.data_ptr()
    with pytest.raises(RuntimeError, match="detach"):
        copy.deepcopy(leaf * 2)


@pytest.mark.parametrize(
    "kind", ["Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double"]
)
def test_typed_tensors(kind):
    ours, theirs = getattr(ctorch, f"{kind}Tensor"), getattr(torch, f"{kind}Tensor")
    made = ours([[1, 0]])
    assert type(made) is ctorch.Tensor and made.tolist() == [[1, 0]]
    assert made.type() == "c" + theirs([1]).type()
    assert (ours().shape, ours(2, 3).shape, ours(made.shape).shape) == ((0,), (2, 3), (1, 2))
    assert isinstance(made, ours) and not isinstance(made.to("meta"), ours)
    for spelling in (ours, ours.dtype, made.type(), theirs([1]).type()):
        assert ctorch.ones(1).type(spelling).dtype is made.dtype is made.new(3).dtype


def test_typed_tensors_refuse_nonsense():
    assert not isinstance(ctorch.ones(1), ctorch.LongTensor) and not isinstance(
        1, ctorch.LongTensor
    )
    with pytest.raises(ValueError, match="FloatTensor"):
        ctorch.ones(1).type("float")
    with pytest.raises(RuntimeError, match="meta"):
        ctorch.FloatTensor([1], device="meta")
