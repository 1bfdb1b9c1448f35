"""Attention with dropout or a learned mask goes to cuDNN, whose draws are its own."""

import math

import pytest
from cuda_support import (
    assert_agrees,
    assert_as_on_cpu,
    emulated_only,
    emulator,
    exact,
    needs_device,
    no_waits,
    seeded_and_on_the_reference,  # noqa: F401
)

import ctorch
from ctorch import bfloat16, randn
from ctorch.nn import functional as F
from ctorch.utils.checkpoint import checkpoint

pytestmark = needs_device
P = 0.25  # every kernel of cuDNN's can draw a multiple of 1/16
QUERIES, KEYS, WIDTH = 10, 38, 16


def operands(device="cuda", keys=KEYS):
    """A query, key, value and bias. The bias hides every key from one query."""
    heads = [randn(2, rows, 3, WIDTH).transpose(1, 2) for rows in (QUERIES, keys, keys)]
    bias = randn(1, 3, QUERIES, keys)
    bias[0, 1, 2] = -math.inf
    return [each.to(device, bfloat16).requires_grad_() for each in (*heads, bias)]


def attend(*operands, p=P, **options):
    return F.scaled_dot_product_attention(*operands, dropout_p=p, **options)


def seeded(function, *arguments, **options):
    ctorch.manual_seed(7)
    return function(*arguments, **options)


def kept(query, key, value, bias=None, **options):
    """Which weights the first draw of a seed keeps. The identity as values shows the weights."""
    identity = F.pad(ctorch.eye(KEYS), (0, -KEYS % WIDTH)).to(value).expand(2, 3, -1, -1)
    blank = [query.detach() * 0, key.detach() * 0]
    parts = [seeded(attend, *blank, each, **options) for each in identity.split(WIDTH, 3)]
    return ctorch.cat(parts, 3)[..., :KEYS].cpu() != 0


def on_cpu(given, **options):
    """The attention that `seeded` gives, by its definition, and the leaves that it has."""
    leaves = query, key, value, *bias = [x.detach().cpu().float().requires_grad_() for x in given]
    identity = ctorch.eye(KEYS).expand(2, 3, -1, -1)
    weights = attend(query, key, identity, *bias, p=0, **options)
    return weights * kept(*given, **options) / (1 - P) @ value, leaves


def assert_all_agree(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        assert_agrees(each, wanted.to(each.dtype))


def with_gradients(result, leaves, **options):
    return result, *ctorch.autograd.grad(result.float().square().sum(), leaves, **options)


def served(function, *arguments):
    with ctorch.profile(quiet=True) as profile:
        function(*arguments)
    return {row.op for row in profile.rows}


@pytest.mark.parametrize(("count", "is_causal"), [(3, True), (4, False), (4, True)])
def test_the_gradients_are_those_of_the_weights_that_were_kept(count, is_causal):
    given = operands()[:count]
    found = with_gradients(seeded(attend, *given, is_causal=is_causal), given)
    assert_all_agree(found, with_gradients(*on_cpu(given, is_causal=is_causal)))


def test_no_other_op_meets_the_scores_and_the_share_is_right():
    given = operands()
    ops = served(lambda: with_gradients(attend(*given), given))
    assert {"training_attention", "training_attention_backward"} <= ops and "matmul" not in ops
    assert abs(kept(*given).float().mean().item() - (1 - P)) < 0.04


@pytest.mark.parametrize("shape", [(1, 3, QUERIES, KEYS), (2, 1, 1, KEYS)], ids=str)
def test_a_learned_mask_without_dropout(shape):
    def function(query, key, value, bias):
        return attend(query, key, value, bias.expand(2, -1, -1, -1), p=0, is_causal=True)

    heads = [each.detach() for each in operands("cpu")[:3]]
    assert_as_on_cpu(function, *heads, randn(shape).bfloat16())
    assert not emulator or len(emulator.cudnn.executed[-1][0].outputs) == 4


@pytest.mark.parametrize("p", [0, P])
def test_cudnn_gives_no_gradient_to_a_mask_of_odd_length(p):
    given = query, key, value, bias = operands(keys=KEYS - 1)
    first = emulator and len(emulator.cudnn.executed)
    found = with_gradients(seeded(attend, *given, p=p), given)
    assert not emulator or all(len(e.outputs) < 4 for e, _ in emulator.cudnn.executed[first:])
    fixed = seeded(attend, query, key, value, bias.detach(), p=p)
    assert_all_agree(found[:4], with_gradients(fixed, given[:3]))


def test_second_derivatives_use_the_same_weights():
    def penalty(result, leaves):
        slopes = with_gradients(result, leaves, create_graph=True)[1:]
        return ctorch.grad(sum(each.float().square().sum() for each in slopes), leaves)

    given = operands()
    assert_all_agree(penalty(seeded(attend, *given), given), penalty(*on_cpu(given)))


def test_a_backward_pass_without_cudnn_uses_the_same_weights():
    given = operands()
    result = seeded(attend, *given)
    with exact(enabled=False):
        found = with_gradients(result, given)
        assert "training_attention" not in served(attend, *given)
    assert_all_agree(found, with_gradients(*on_cpu(given)))


@emulated_only
def test_so_does_a_compiled_one_that_cudnn_refuses(monkeypatch):
    monkeypatch.setattr(emulator.cudnn, "refused", {"sdpa_backward"})
    step = ctorch.compile(lambda *x: with_gradients(attend(*x, scale=0.3), x), static=True)
    given = operands()
    expected = with_gradients(*on_cpu(given, scale=0.3))
    for _ in range(3):
        assert_all_agree(seeded(step, *given), expected)


@emulated_only
@pytest.mark.parametrize(("refused", "keys"), [({"sdpa"}, KEYS), (set(), 64)])
def test_a_call_that_cudnn_cannot_take_has_the_cpus_draws(monkeypatch, refused, keys):
    monkeypatch.setattr(emulator.cudnn, "refused", refused)
    given = [each.detach() for each in operands("cpu", keys)]
    assert_as_on_cpu(lambda *x: seeded(attend, *x, scale=0.4), *given)


@emulated_only
@pytest.mark.parametrize(("steps", "p", "is_fused"), [(256, 0.1, True), (16, 0.11, False)])
def test_cudnn_is_passed_over_if_it_rounds_the_probability(monkeypatch, steps, p, is_fused):
    monkeypatch.setattr(emulator.cudnn, "dropout_steps", steps)
    given = operands()[:3]
    assert ("training_attention" in served(lambda: attend(*given, p=p))) == is_fused
    with no_waits():
        attend(*given, p=p)


@emulated_only
def test_dropout_keeps_the_plan_whose_share_was_counted():
    given, first = operands()[:3], len(emulator.cudnn.executed)
    with exact(benchmark=True):
        with_gradients(attend(*given), given)
    assert [plan for _, plan in emulator.cudnn.executed[first:]] == [None, None]


def test_a_probability_of_a_tenth_is_honoured():
    query = ctorch.zeros(4, 8, 128, WIDTH, dtype=bfloat16, device="cuda")
    assert abs(attend(query, query, query + 1, p=0.1).float().mean().item() - 1) < 0.01


@pytest.mark.parametrize("wrapped", [lambda f: f, ctorch.compile(static=True)], ids=["", "static"])
def test_a_checkpoint_draws_the_same_again(wrapped):
    given, function = operands(), wrapped(lambda *given: checkpoint(attend, *given))
    expected = with_gradients(seeded(attend, *given), given)
    assert_all_agree(with_gradients(seeded(function, *given), given), expected)


@pytest.mark.parametrize("static", [False, True])
def test_each_run_of_a_plan_draws_as_eager_calls_do(static):
    def step(*given):
        with ctorch.autocast("cuda", bfloat16):
            return with_gradients(attend(*given), given)

    def runs(function):
        return [function(*given) for _ in range(5)]

    given = [each.detach().float().requires_grad_() for each in operands()]
    found, expected = seeded(runs, ctorch.compile(step, static=static)), seeded(runs, step)
    for pair in zip(found, expected, strict=True):
        assert_all_agree(*pair)
    assert "training_attention" in served(step, *given)
    assert not ctorch.equal(found[-1][0], found[-2][0])
