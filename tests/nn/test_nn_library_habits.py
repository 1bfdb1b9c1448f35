"""What libraries expect of modules. Each scenario runs under both frameworks."""

import copy
import threading

import pytest
import torch

import ctorch

pytestmark = pytest.mark.parametrize("T", [ctorch, torch], ids=lambda T: T.__name__)


def test_an_empty_container_calls_no_overridden_method(T):
    def refuse(*arguments):
        raise AssertionError

    for name in "ModuleDict", "ParameterDict", "ModuleList", "ParameterList":
        assert not len(type(name, (getattr(T.nn, name),), {"update": refuse, "extend": refuse})())
    assert len(type("Own", (T.nn.Sequential,), {"append": refuse})(T.nn.ReLU())) == 1


def test_a_wrapper_forwards_attributes(T):
    class Wrapper(T.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = T.nn.Linear(3, 1)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

    assert Wrapper().in_features == 3


def test_members_are_only_in_their_tables(T):
    layer = T.nn.BatchNorm1d(2)
    layer.child = T.nn.ReLU()
    names = {"weight", "running_mean", "child"}
    assert not names & vars(layer).keys()
    assert names <= set(dir(layer))
    replica = copy.copy(layer)
    replica._parameters = {"weight": T.ones(2)}
    assert replica.weight is not layer.weight
    assert not hasattr(replica, "bias")


def test_hooks_are_in_tables_that_may_be_edited(T):
    def double(module, args, kwargs, output):
        return output * 2

    layer = T.nn.Identity()
    handle = layer.register_forward_hook(double, with_kwargs=True)
    assert layer._forward_hooks == {handle.id: double}
    other = T.nn.Identity()
    other._forward_hooks = layer._forward_hooks.copy()
    other._forward_hooks_with_kwargs = layer._forward_hooks_with_kwargs.copy()
    layer._forward_hooks.clear()
    layer._forward_pre_hooks["mine"] = lambda module, args: args[0] + 10
    assert (layer(1), other(1)) == (11, 2)


def test_a_state_records_versions(T):
    class Scaled(T.nn.Linear):
        _version = 3

        def _load_from_state_dict(self, state, prefix, metadata, *others):
            seen.append(metadata.get("version"))
            super()._load_from_state_dict(state, prefix, metadata, *others)

    model, seen = T.nn.Sequential(Scaled(1, 1), T.nn.BatchNorm1d(1)), []
    state = model.state_dict()
    assert state._metadata == {"": {"version": 1}, "0": {"version": 3}, "1": {"version": 2}}
    del state["1.num_batches_tracked"]
    assert model.load_state_dict(state, False).missing_keys == ["1.num_batches_tracked"]
    assert model.load_state_dict(dict(state)).missing_keys == []
    assert seen == [3, None]


@pytest.mark.filterwarnings("ignore:Positional args")
def test_state_dict_takes_positions_and_private_hooks(T):
    layer = T.nn.Linear(1, 1, bias=False)
    assert layer.state_dict(None, "a.", True)["a.weight"] is layer.weight
    layer._register_state_dict_hook(lambda module, state, *_: {"renamed": state["weight"]})
    assert list(layer.state_dict()) == ["renamed"]


def test_a_parametrized_layer_keeps_its_own_deepcopy(T):
    class Locked(T.nn.Linear):
        def __deepcopy__(self, memo):
            twin = object.__new__(type(self))
            vars(twin).update(copy.deepcopy({**vars(self), "lock": None}, memo))
            return twin

    layer = T.nn.utils.parametrizations.weight_norm(Locked(3, 2))
    layer.lock = threading.Lock()
    assert copy.deepcopy(layer).weight.tolist() == layer.weight.tolist()


def test_a_packed_sequence_works_out_its_order(T):
    rnn, steps = T.nn.utils.rnn, T.arange(12.0).view(4, 3, 1)
    packed = rnn.pack_padded_sequence(steps, [1, 4, 2], enforce_sorted=False)
    for rebuilt in rnn.PackedSequence(*packed[:3]), copy.deepcopy(packed):
        assert rebuilt.unsorted_indices.tolist() == [2, 0, 1]
        assert rnn.pad_packed_sequence(rebuilt)[1].tolist() == [1, 4, 2]
    assert rnn.PackedSequence(packed[:2]).batch_sizes is packed.batch_sizes


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize(("last", "zeros"), [(True, 2), (False, 0)])
def test_an_encoder_in_inference_zeroes_trailing_padding(T, last, zeros):
    encoder = T.nn.TransformerEncoder(T.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    x, padding = T.randn(2, 3, 4), T.tensor([[False, True, last], [False] * 3])

    def count():
        return (encoder(x, src_key_padding_mask=padding) == 0).all(2).sum().item()

    encoder.eval()
    assert count() == 0
    with T.no_grad():
        assert count() == zeros


def test_the_clipped_norm_has_the_gradients_dtype(T):
    weight = T.ones(2, dtype=T.bfloat16, requires_grad=True)
    weight.grad = T.ones_like(weight)
    assert T.nn.utils.clip_grad_norm_(weight, 1).dtype == T.bfloat16


def test_an_averaging_function_never_sees_the_first_model(T):
    model, counts = T.nn.Linear(1, 1, bias=False), []
    averaged = T.optim.swa_utils.AveragedModel(
        model, avg_fn=lambda average, value, count: counts.append(int(count)) or value
    )
    for _ in range(3):
        averaged.update_parameters(model)
    assert counts == [1, 2]


def test_a_parameter_has_no_attributes_of_its_own(T):
    weight = T.nn.Parameter(T.ones(1))
    weight.sum().backward()
    assert vars(weight) == vars(copy.deepcopy(weight)) == {}
