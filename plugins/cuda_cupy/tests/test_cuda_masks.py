"""Attention with a mask goes to cuDNN, and gives the CPU's results even for rows with no key."""

import math

import pytest
from cuda_support import (
    assert_agrees,
    assert_as_on_cpu,
    emulator,
    exact,
    needs_device,
    no_waits,
    seeded_and_on_the_reference,  # noqa: F401
)

import ctorch
from ctorch import bfloat16, float16, rand, randn
from ctorch.nn import functional as F

pytestmark = needs_device


def heads(queries, keys, dtype=bfloat16):
    return [randn(2, rows, 3, 16).to(dtype).transpose(1, 2) for rows in (queries, keys, keys)]


def attend(mask, is_causal=False, shape=None):
    def function(query, key, value):
        moved = mask.to(query.device).expand(shape or mask.shape)
        return F.scaled_dot_product_attention(query, key, value, moved, is_causal=is_causal)

    return function


def assert_ran_in_cudnn(bias_shape):
    if emulator:
        graphs = [graph for graph, _ in emulator.cudnn.executed[-2:]]
        assert [graph.name for graph in graphs] == ["sdpa", "sdpa_backward"]
        assert [tuple(graph.inputs[-1].dim) for graph in graphs] == [bias_shape] * 2
        emulator.cudnn.executed.clear()


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 9, 37), (2, 1, 1, 37), (1, 1, 9, 37), (1, 3, 9, 1)])
def test_boolean_masks_with_blind_rows(shape, is_causal):
    mask = rand(shape) > 0.4
    mask[0, 0, 0], mask[..., :3] = False, shape[3] == 1 and mask[..., :3]
    assert_as_on_cpu(attend(mask, is_causal), *heads(9, 37))
    assert_ran_in_cudnn((*shape[:2], 9 if is_causal else shape[2], 37))


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_an_expanded_bias_stays_small(dtype):
    bias = (randn(136, 128, 1, 1) * 3).to(dtype).permute(2, 3, 1, 0)
    bias[..., 5, :], bias[..., 6, :] = -math.inf, -1e4
    bias[..., 7, :130] = ctorch.finfo(dtype).min
    assert_as_on_cpu(attend(bias, shape=(2, 3, 128, 136)), *heads(128, 136, dtype))
    assert_ran_in_cudnn((1, 1, 128, 136))


@pytest.mark.parametrize("term", [-1e12, ctorch.finfo(bfloat16).min, 1e30])
@pytest.mark.parametrize("forward_in_cudnn", [True, False])
def test_a_row_of_huge_terms_weighs_its_keys_alike(term, forward_in_cudnn):
    bias = randn(6, 20).bfloat16()
    bias[2], bias[2, :4], bias[3, :10] = term, -math.inf, -abs(term)
    operands, seed = heads(6, 20), randn(2, 3, 6, 16).bfloat16()

    def outcome(device, seed):
        moved = [each.to(device, copy=True).requires_grad_() for each in operands]
        with exact(enabled=forward_in_cudnn):
            result = attend(bias)(*moved)
        return result, *ctorch.grad(result, moved, seed.to(device))

    found, expected = outcome("cuda", seed), outcome("cpu", seed)
    assert_agrees(found[0][:, :, 2], operands[2][:, :, 4:].mean(2))
    for pair in zip(found, expected, strict=True):
        assert_agrees(*pair)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("shape", [(2, 1, 1, 20), (2, 3, 6, 20), (1, 3, 6, 1)])
def test_rows_of_huge_terms_add_to_the_gradient_of_the_keys(shape, is_causal):
    bias = ctorch.where(rand(shape) > 0.5, -1e12, 0).bfloat16()
    bias[0, 0] = -1e12
    query, key, _ = heads(6, 20)
    operands = query.mT.contiguous().mT, key, randn(2, 3, 20, 24).bfloat16()
    assert_as_on_cpu(attend(bias, is_causal), *operands)
    assert not emulator or emulator.cudnn.executed[-1][0].name == "sdpa_backward"


def test_with_dropout_a_row_of_huge_terms_is_refused_only_if_the_loss_reads_it():
    bias = ctorch.zeros(6, 20, dtype=bfloat16, device="cuda")
    bias[0] = -1e9
    query, key, value = (each.cuda().requires_grad_() for each in heads(6, 20))
    result = F.scaled_dot_product_attention(query, key, value, bias, dropout_p=0.25)
    result[:, :, 1:].sum().backward(retain_graph=True)
    assert key.grad.isfinite().all()
    with pytest.raises(RuntimeError, match="Hide them with -inf or a boolean mask"):
        ctorch.grad(result.sum(), key)[0].cpu()


@pytest.mark.parametrize("term", [math.nan, math.inf])
def test_a_term_that_is_no_number_spoils_only_its_row(term):
    bias = ctorch.zeros(6, 20, dtype=bfloat16)
    bias[1, 4], bias[2], bias[2, 9] = term, -math.inf, term
    operands = heads(6, 20)
    found = attend(bias)(*[each.cuda() for each in operands])
    assert found.isnan().all(3).tolist() == [[[False, True, True, False, False, False]] * 3] * 2
    assert_agrees(found[:, :, 3:], attend(bias)(*operands)[:, :, 3:])


def test_the_gradient_for_half_a_tile_of_masked_keys_does_without_cudnn():
    assert_as_on_cpu(attend(rand(2, 1, 1, 64) > 0.3, True), *heads(8, 64))
    assert not emulator or emulator.cudnn.executed[-1][0].name == "sdpa"


def test_a_graph_follows_its_mask_from_call_to_call():
    def step(mask, *operands):
        result = attend(mask)(*operands)
        return result, *ctorch.grad(result.square().sum(), operands)

    compiled, operands = ctorch.compile(step, static=True), heads(9, 37)
    moved = [each.cuda().requires_grad_() for each in operands]
    for hidden in (0.2, 0.5, 1.0, 0.9):
        mask = rand(2, 1, 1, 37) > hidden
        with no_waits():
            found = compiled(mask.cuda(), *moved)
        expected = step(mask, *[each.requires_grad_() for each in operands])
        for pair in zip(found, expected, strict=True):
            assert_agrees(*pair)
    assert_ran_in_cudnn((2, 1, 1, 37))
