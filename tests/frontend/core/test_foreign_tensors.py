"""Other libraries' tensors and layers are converted where that is asked for, and else named."""

import numpy as np
import pytest
import torch

import ctorch
from ctorch import nn
from ctorch.utils.data import DataLoader, TensorDataset

MISUSES = [
    "ours + theirs",
    "theirs * ours",
    "ours == theirs",
    "ours @ theirs",
    "ours.add_(theirs)",
    "ours.copy_(theirs)",
    "ours[theirs.long()]",
    "ours.masked_fill(theirs.bool(), 0)",
    "ours.gather(0, theirs.long())",
    "ours.to(theirs)",
    "ours.view_as(theirs)",
    "ours.reshape_as(theirs)",
    "ours.expand_as(theirs)",
    "ours.index_put_((ours[0].long(),), theirs)",
    "ours.index_add_(0, ours[0].long(), theirs)",
    "ours.scatter_reduce_(0, ours.long(), theirs, 'sum')",
    "ours.masked_select(theirs.bool())",
    "setattr(ours, 'data', theirs)",
    "ours.requires_grad_().exp().backward(theirs)",
    "ctorch.exp(theirs)",
    "ctorch.cat([ours, theirs])",
    "nn.functional.softmax(theirs, 0)",
    "ctorch.from_numpy(theirs)",
    "nn.Parameter(theirs)",
    "nn.Linear(3, 1)(theirs)",
    "nn.Sequential(nn.LayerNorm(3))(theirs)",
    "nn.GRU(3, 2)(theirs)",
    "nn.MultiheadAttention(3, 1)(ours, key=theirs, value=theirs)",
    "nn.MSELoss()(ours, theirs)",
    "nn.Module().register_buffer('mean', theirs)",
    "nn.Linear(3, 1).load_state_dict(torch.nn.Linear(3, 1).state_dict())",
    "ctorch.optim.SGD([theirs])",
    "TensorDataset(theirs)",
]


@pytest.mark.parametrize("source", MISUSES)
def test_a_pytorch_tensor_is_named_with_the_way_out(source):
    names = {"ours": ctorch.ones(3, 3), "theirs": torch.ones(3, 3), "TensorDataset": TensorDataset}
    with pytest.raises(Exception, match=r"a PyTorch tensor.*ctorch\.tensor\(\)"):
        eval(source, globals(), names)


def test_a_module_that_converts_for_itself_keeps_its_own_errors():
    class Converting(nn.Module):
        def forward(self, input):
            return ctorch.as_tensor(input).view(7)

    with pytest.raises(RuntimeError, match="view"):
        nn.Sequential(Converting())(torch.ones(3))


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "bfloat16", "float32", "float64"])
def test_tensor_copies_and_as_tensor_shares(name):
    theirs = torch.ones(2, 3, dtype=getattr(torch, name)).t()
    copied, shared = ctorch.tensor(theirs), ctorch.as_tensor(theirs)
    theirs[0] = 0
    assert copied.dtype is shared.dtype is getattr(ctorch, name)
    assert copied.all() and shared.tolist() == theirs.tolist()
    assert ctorch.tensor(theirs, dtype=ctorch.int8).dtype is ctorch.int8
    assert ctorch.tensor([theirs[0, 0], theirs[1, 0]]).tolist() == [0, 1]


def test_only_a_copy_may_drop_pytorchs_history():
    theirs = torch.ones(2, requires_grad=True) * 2
    assert ctorch.tensor(theirs).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"gradients cannot flow.*detach"):
        ctorch.as_tensor(theirs)


class Column:
    """It offers its values as a pandas Series does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize("convert", [ctorch.tensor, ctorch.as_tensor])
def test_any_array_like_is_copied(convert):
    column = Column(np.array([1.0, 2.0]))
    convert(column).zero_()
    assert convert(column).tolist() == [1, 2] and convert(column).dtype is ctorch.float64
    assert convert([column, column]).shape == (2, 2)
    assert convert(Column(np.array([1, 2], object))).dtype is ctorch.int64
    with pytest.raises(TypeError, match="str"):
        convert(Column(np.array(["1"], object)))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_loader_converts_pytorch_samples(batch_size):
    samples = [{"image": torch.full((2,), 3.0)}] * 2
    image = next(iter(DataLoader(samples, batch_size)))["image"]
    assert isinstance(image, ctorch.Tensor) and image.unique().tolist() == [3]


class Backbone(torch.nn.Linear):
    pass


@pytest.mark.parametrize(
    "member",
    [Backbone(2, 2), torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(2), False)],
    ids=["layer", "parameter", "frozen parameter"],
)
@pytest.mark.parametrize(
    "add",
    [
        lambda member: setattr(nn.Module(), "body", member),
        lambda member: setattr(nn.Linear(2, 2), "bias", member),
        lambda member: nn.Sequential(member),
        lambda member: nn.ModuleDict({"body": member}),
        lambda member: nn.ParameterList([member]),
    ],
)
def test_a_pytorch_member_is_refused_and_not_left_untrained(add, member):
    with pytest.raises(TypeError, match=r"PyTorch's .* not train"):
        add(member)


def test_a_module_may_hold_pytorchs_other_objects():
    owner = nn.Module()
    owner.table, owner.kind, owner.teachers = torch.ones(2), torch.nn.Linear, [Backbone(2, 2)]
    assert not owner.state_dict()
