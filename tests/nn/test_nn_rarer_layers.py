"""Lazy layers, bags, CTC, antialiasing, pruning and their kin, against PyTorch."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from nn_twins import assert_close, numbers, tokens, twins, with_gradients

import ctorch
from ctorch import nn
from ctorch.nn import functional as F


def assert_agree(run, tolerance=1e-5):
    assert_close(run(ctorch), run(torch), tolerance)


def lazy_model(T):
    return T.nn.Sequential(
        T.nn.LazyConv2d(4, 3, groups=2),
        T.nn.LazyBatchNorm2d(),
        T.nn.LazyConvTranspose2d(2, kernel_size=2, bias=False),
        T.nn.LazyInstanceNorm2d(),
        T.nn.Flatten(),
        T.nn.LazyLinear(3),
    )


def test_lazy_layers_become_pytorchs_from_an_input_or_from_a_state():
    theirs, called, loaded = lazy_model(torch), lazy_model(ctorch), lazy_model(ctorch)
    assert repr(called) == repr(theirs)
    theirs(numbers(torch, 2, 6, 5, 5))
    called(numbers(ctorch, 2, 6, 5, 5))
    loaded.load_state_dict({k: ctorch.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    assert_close(loaded(numbers(ctorch, 2, 6, 5, 5)), theirs(numbers(torch, 2, 6, 5, 5)), 1e-4)
    assert repr(called) == repr(loaded) == repr(theirs)
    assert {type(each) for each in called.parameters()} == {nn.Parameter}


@pytest.mark.parametrize("wrap", [lambda model: model, ctorch.compile], ids=["eager", "compiled"])
def test_a_lazy_model_is_copied_converted_and_optimized_before_its_first_call(wrap):
    model = pickle.loads(pickle.dumps(copy.deepcopy(lazy_model(ctorch)))).double()
    model.load_state_dict(lazy_model(ctorch).state_dict())
    optimizer, run, losses = ctorch.optim.Adam(model.parameters(), 0.01), wrap(model), []
    for _ in range(4):
        optimizer.zero_grad()
        losses.append(run(numbers(ctorch, 2, 2, 4, 4).double()).square().sum())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]


def test_an_uninitialized_layer_refuses_values_and_survives_a_refused_load():
    layer = nn.LazyLinear(2)
    with pytest.raises(ValueError, match="Call its lazy module once"):
        nn.init.normal_(layer.weight)
    with pytest.raises(RuntimeError, match="Missing"):
        layer.load_state_dict({"bias": ctorch.ones(2)})
    assert nn.parameter.is_lazy(layer.bias)
    layer.load_state_dict({"bias": ctorch.ones(2)}, strict=False)
    assert layer(ctorch.zeros(3)).tolist() == [1, 1] and layer.weight.abs().max() < 0.6


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 7), st.integers(0, 3)), min_size=1, max_size=3),
    st.sampled_from(["none", "mean"]),
    st.booleans(),
)
def test_ctc_for_any_lengths(lengths, reduction, is_joined):
    frames, counts = zip(*lengths, strict=True)

    def run(T):
        scores, targets = (
            numbers(T, 7, len(frames), 3).requires_grad_(),
            tokens(T, 2, len(frames), 3),
        )
        if is_joined:
            targets = T.cat([row[:count] for row, count in zip(targets, counts, strict=True)])
        loss = T.nn.CTCLoss(2, reduction, True)(scores.log_softmax(2), targets, frames, counts)
        return with_gradients(T, loss, [scores])

    assert_agree(run)


def test_ctc_is_infinite_for_a_target_that_cannot_fit_and_refuses_wrong_lengths():
    logs, targets = numbers(ctorch, 2, 1, 3).log_softmax(2), ctorch.tensor([[1, 1]])
    assert F.ctc_loss(logs, targets, [2], [2]).isposinf()
    with pytest.raises(RuntimeError, match=r"input_lengths \[3\]"):
        F.ctc_loss(logs, targets, [3], [1])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("has_end", [False, True])
def test_bags_may_be_empty_or_padded(mode, has_end):
    def run(T, bag):
        shares = numbers(T, 7).requires_grad_() if mode == "sum" else None
        output = bag(T.tensor([0, 1, 1, 4, 2, 2, 3]), T.tensor([0, 2, 2, 3, 7]), shares)
        return with_gradients(T, output, [bag.weight, *[shares] * (mode == "sum")])

    options = {"mode": mode, "include_last_offset": has_end, "padding_idx": 1}
    ours, theirs = twins(lambda T: T.nn.EmbeddingBag(5, 3, **options))
    assert repr(ours) == repr(theirs)
    assert_close(run(ctorch, ours), run(torch, theirs))
    with pytest.raises(RuntimeError, match="offsets must rise"):
        ours(ctorch.tensor([0, 1, 2]), ctorch.tensor([0, 2, 1]))


@settings(max_examples=40)
@given(
    st.tuples(*[st.integers(2, 23)] * 4), st.sampled_from(["bilinear", "bicubic"]), st.booleans()
)
def test_antialiasing_between_any_sizes(sizes, mode, align_corners):
    options = {"mode": mode, "align_corners": align_corners, "antialias": True}

    def run(T):
        image = numbers(T, 1, 2, *sizes[:2]).requires_grad_()
        return with_gradients(T, T.nn.functional.interpolate(image, sizes[2:], **options), [image])

    assert_agree(run)
    ours, theirs = (
        T.nn.functional.interpolate(tokens(T, 256, 1, 3, *sizes[:2]).byte(), sizes[2:], **options)
        for T in (ctorch, torch)
    )
    assert np.abs(ours.numpy().astype(int) - theirs.numpy()).max() <= 2  # its weights are integers


@pytest.mark.parametrize("static", [False, True])
def test_attention_as_a_function(static):
    def run(T):
        query, key = numbers(T, 3, 2, 4).requires_grad_(), numbers(T, 5, 2, 4, seed=1)
        extra = [None, None] if static else numbers(T, 2, 1, 1, 4).unbind()
        weights = numbers(T, 12, 4), numbers(T, 12), *extra, True, 0.0, numbers(T, 4, 4), None
        options = {
            "attn_mask": T.ones(3, 5).triu(1).bool(),
            "key_padding_mask": T.arange(10).view(2, 5) > 7,
            "static_k": numbers(T, 4, 5, 2) if static else None,
            "is_causal": True,
        }
        outputs = T.nn.functional.multi_head_attention_forward(
            query, key, key, 4, 2, *weights, **options
        )
        return with_gradients(T, outputs, [query])

    with nn.attention.sdpa_kernel([nn.attention.SDPBackend.MATH]):
        assert_agree(run)


def test_adaptive_softmax():
    def run(T, layer):
        rows = numbers(T, 6, 8)
        outputs = layer(rows, T.tensor([0, 8, 3, 2, 4, 9])), layer.log_prob(rows)
        return with_gradients(T, outputs, layer.parameters()), layer.predict(rows)

    ours, theirs = twins(lambda T: T.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [3, 6], 2.0))
    assert_close(run(ctorch, ours), run(torch, theirs))


def test_pruning_again_and_again_and_for_good():
    def run(T, model):
        prune = importlib.import_module(f"{T.__name__}.nn.utils.prune")
        prune.ln_structured(model[0], "weight", 1, n=2, dim=0)
        prune.l1_unstructured(model[0], "weight", 0.3)
        prune.ln_structured(model[0], "weight", 0.5, n=1, dim=0)
        prune.global_unstructured(
            [(each, "weight") for each in model], prune.L1Unstructured, amount=4
        )
        trained = with_gradients(T, model(numbers(T, 2, 4)), model.parameters())
        masked = copy.deepcopy(model.state_dict())
        prune.remove(model[0], "weight")
        assert prune.is_pruned(model) and not prune.is_pruned(model[0])
        return trained, masked, model.state_dict()

    ours, theirs = twins(lambda T: T.nn.Sequential(T.nn.Linear(4, 5), T.nn.Linear(5, 3)))
    assert_close(run(ctorch, ours), run(torch, theirs))
    assert nn.utils.prune.random_unstructured(ours[0], "bias", 2).bias_mask.sum() == 3


@pytest.mark.parametrize("transpose", [False, True])
def test_a_fused_batch_norm_changes_nothing(transpose):
    conv = (nn.ConvTranspose1d if transpose else nn.Conv1d)(2, 3, 2, bias=transpose)
    both, signal = nn.Sequential(conv, nn.BatchNorm1d(3)), numbers(ctorch, 2, 2, 5)
    both(signal)
    assert_close(nn.utils.fuse_conv_bn_eval(*both.eval(), transpose)(signal), both(signal))


def test_fills_and_clipping_in_two_steps():
    def run(T):
        weight = T.nn.init.dirac_(T.empty(6, 2, 4, 3), groups=2)
        weight.grad = numbers(T, *weight.shape)
        norm = T.nn.utils.get_total_norm([weight.grad, T.ones(2)], 3)
        T.nn.utils.clip_grads_with_norm_([weight], 0.5, norm)
        return weight, weight.grad, norm, (T.nn.init.sparse_(T.empty(9, 4), 0.3) == 0).sum(0)

    assert_agree(run)
    assert nn.utils.skip_init(nn.Linear, 2, 3).weight.device.type == "cpu"


def test_the_host_has_no_device_state_to_save():
    checkpoint = importlib.import_module("ctorch.utils.checkpoint")
    assert checkpoint.get_device_states({"x": [ctorch.ones(1)]}, 3) == ([], [])


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    ctorch.manual_seed(0)
    output = F.alpha_dropout(ctorch.randn(50_000), 0.3, training=True)
    assert abs(output.mean()) < 0.02 and abs(output.var() - 1) < 0.03


def test_data_parallel_moves_inputs_and_refuses_several_devices():
    assert nn.DataParallel(nn.Linear(2, 1), [0, 1])(ctorch.ones(2)).shape == (1,)
    layer = nn.Linear(2, 1, device="meta")
    assert nn.DataParallel(layer)(input=ctorch.ones(2)).is_meta
    with pytest.raises(NotImplementedError, match="use DistributedDataParallel"):
        nn.DataParallel(layer, ["meta", "cpu"])(ctorch.ones(2))


def test_convolution_gradients_and_top_level_spellings():
    def results(T):
        x, w = T.arange(50.0).sin().view(1, 2, 5, 5), T.arange(54.0).cos().view(3, 2, 3, 3)
        grad = T.arange(12.0).view(1, 3, 2, 2)
        with T.no_grad():
            yield T.nn.grad.conv2d_input(x.shape, w, grad, stride=2)
        yield T.nn.grad.conv2d_weight(x, w.shape, grad, stride=2)
        yield T.constant_pad_nd(x, (1, -1), 2.0)
        yield T.grid_sampler(x, grad.sin(), 0, 2, True)
        yield T.batch_norm(x, None, None, None, None, True, 0.1, 1e-5, False)
        yield from T.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)
        yield from T.native_layer_norm(x, (5, 5), None, None, 1e-5)
        yield from T.native_group_norm(x, None, None, 1, 2, 25, 2, 1e-5)
        assert isinstance(x.max(1), T.return_types.max)
        assert isinstance(T.linalg.svd(x), T.return_types.linalg_svd)

    for ours, theirs in zip(results(ctorch), results(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("name", "rank"),
    [(name, rank) for name in ("max", "adaptive_max", "fractional_max") for rank in (1, 2, 3)
     if (name, rank) != ("fractional_max", 1)],
)  # fmt: skip
def test_pooling_with_indices(name, rank):
    def run(T):
        x = (T.arange(2.0 * 5**rank) * 37 % 251).view(1, 2, *[5] * rank)
        options = {
            "max": {"stride": 1, "padding": 1},
            "fractional_max": {"output_size": 3, "_random_samples": T.full((1, 2, rank), 0.3)},
        }
        pool = getattr(T.nn.functional, f"{name}_pool{rank}d_with_indices")
        return [each.tolist() for each in pool(x, 2, **options.get(name, {}))]

    assert run(ctorch) == run(torch)


@pytest.mark.parametrize("out_features", [(), (2,)])
def test_linear_cross_entropy_loss(out_features):
    def run(T):
        options = {"weight": T.tensor([1.0, 2, 3]), "ignore_index": 1, "label_smoothing": 0.1}
        loss = T.nn.LinearCrossEntropyLoss(4, 3, out_features=out_features, bias=True, **options)
        for each in loss.parameters():
            each.data = T.arange(float(each.numel())).sin().view(each.shape)
        target = T.arange(5 * sum(out_features or (1,))).view(5, *out_features) % 3
        value = loss(T.arange(20.0).cos().view(5, 4), target)
        grads = T.autograd.grad(value, list(loss.parameters()))
        return (repr(loss), list(loss.state_dict())), [each.tolist() for each in (value, *grads)]

    ours, theirs = run(ctorch), run(torch)
    assert ours[0] == theirs[0]
    torch.testing.assert_close(ours[1], theirs[1], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "use",
    [
        lambda weight: weight.norm(),
        lambda weight: weight.mul_(0.1),
        lambda weight: 2 * weight,
        lambda weight: ctorch.ones(1).add(weight),
        lambda weight: ctorch.cat([ctorch.ones(1), weight]),
        ctorch.zeros_like,
        ctorch.nn.init.trunc_normal_,
    ],
)
def test_a_lazy_weight_refuses_ops_until_the_first_call(use):
    layer = ctorch.nn.LazyLinear(2).double().float()
    with ctorch.no_grad():
        with pytest.raises(ValueError, match="no shape or values yet"):
            use(layer.bias)
        layer(ctorch.ones(3))
        use(layer.bias)


def test_a_capture_refuses_a_lazy_layer_and_leaves_it_usable():
    layer, x = nn.LazyLinear(2), ctorch.ones(1, 3)
    with pytest.raises(RuntimeError, match="Call the model once first"):
        ctorch.compile(layer, static=True)(x)
    assert layer(x).shape == (1, 2)
