"""The Philox stream, generators, explicit keys, and the moments of each distribution."""

import copy
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctorch
from ctorch import random
from ctorch.frontend.calling.calls import call
from ctorch.frontend.ops.random.sampling import RANDOM_BITS
from ctorch.testing._comparison import assert_close

WORD = (1 << 64) - 1
COUNT = 40_000


def philox(counter, key):
    """Philox4x64-10 on Python integers, after Salmon et al., 2011."""
    (a, b, c, d), (first, second) = counter, key
    for _ in range(10):
        left, right = 0xD2E7470EE14C6C93 * a, 0xCA5A826395121157 * c
        a, b, c, d = right >> 64 ^ b ^ first, right & WORD, left >> 64 ^ d ^ second, left & WORD
        first, second = (first + 0x9E3779B97F4A7C15) & WORD, (second + 0xBB67AE8584CAA73B) & WORD
    return [a, b, c, d]


def stream(key, counter, count):
    words = [word & WORD for word in key]
    blocks = (philox((block + 1, counter & WORD, 0, 0), words) for block in range(count // 4 + 1))
    return [word for block in blocks for word in block][:count]


def unsigned(tensor):
    return [word & WORD for word in tensor.flatten().tolist()]


@pytest.mark.usefixtures("each_cpu_plugin")
class TestTheStreamNeverChanges:
    @pytest.mark.parametrize(("key", "counter"), [((0, 0), 0), ((42, 0), 7), ((-5, 1 << 62), -2)])
    def test_words(self, key, counter):
        words = call(RANDOM_BITS, ctorch.tensor(key), ctorch.tensor(counter), (3, 3))
        assert unsigned(words) == stream(key, counter, 9)

    def test_numbers_from_words(self):
        ctorch.manual_seed(42)
        halves = [
            half for word in stream((42, 0), 0, 3) for half in (word & 0xFFFFFFFF, word >> 32)
        ]
        assert ctorch.rand(5).tolist() == [(half >> 8) / 2**24 for half in halves[:5]]
        doubles = [(word >> 11) / 2**53 for word in stream((42, 0), 1, 3)]
        assert ctorch.rand(3, dtype=ctorch.float64).tolist() == doubles
        first, second = ((word >> 11) / 2**53 for word in stream((42, 0), 2, 2))
        radius, angle = math.sqrt(-2 * math.log(1 - first)), math.tau * second
        normals = [radius * math.cos(angle), radius * math.sin(angle)]
        assert ctorch.randn(2, dtype=ctorch.float64).tolist() == pytest.approx(normals, rel=1e-12)

    def test_keys_from_words(self):
        key = random.key(42)
        assert unsigned(ctorch.stack(random.split(key, 3))) == stream((42, 0), -1, 6)
        assert unsigned(random.fold_in(key, 9)) == stream(stream((42, 0), -2, 2), 9, 2)

    def test_golden_values(self):
        ctorch.manual_seed(0)
        assert (ctorch.rand(3) * 2**24).tolist() == [582872, 193722, 10266821]
        assert ctorch.randint(1000, (4,)).tolist() == [974, 30, 437, 84]
        assert ctorch.randperm(6).tolist() == [1, 0, 3, 4, 2, 5]


def test_a_generator_repeats_resumes_and_leaves_the_default_alone():
    before = ctorch.get_rng_state()
    generator = ctorch.Generator().manual_seed(5)
    first = ctorch.randn(4, generator=generator)
    state, twin = generator.get_state(), copy.deepcopy(generator)
    second = ctorch.randn(4, generator=generator)
    assert not first.equal(second)
    assert second.equal(ctorch.randn(4, generator=twin))
    assert second.equal(ctorch.randn(4, generator=generator.set_state(state)))
    assert first.equal(ctorch.randn(4, generator=generator.manual_seed(5)))
    assert before.equal(random.get_rng_state())


def test_fork_rng_restores_every_default_generator(toy):
    ctorch.rand(3, device="meta")
    with random.fork_rng():
        inside = [ctorch.rand(3).tolist(), ctorch.rand(3, device=toy).tolist()]
        ctorch.manual_seed(99)
    assert inside == [ctorch.rand(3).tolist(), ctorch.rand(3, device=toy).tolist()]


@pytest.mark.parametrize(
    ("options", "is_restored"),
    [
        ({"devices": []}, False),
        ({"devices": [0]}, True),
        ({"devices": ["toy"], "device_type": "toy"}, True),
        ({"device_type": "cuda"}, False),
    ],
)
def test_fork_rng_restores_only_the_chosen_devices(toy, options, is_restored):
    with random.fork_rng(**options):
        on_host, on_toy = ctorch.rand(3).tolist(), ctorch.rand(3, device=toy).tolist()
    assert on_host == ctorch.rand(3).tolist()
    assert (on_toy == ctorch.rand(3, device=toy).tolist()) is is_restored


KEYED_DRAWS = {
    "rand": lambda key: random.rand(key, (8,), dtype=ctorch.float64),
    "randn": lambda key: random.randn(key, (2, 4)),
    "randint": lambda key: random.randint(key, -99, 99, (8,)),
    "randperm": lambda key: random.randperm(key, 30),
    "bernoulli": lambda key: random.bernoulli(key, ctorch.full((60,), 0.5, device=key.device)),
    "multinomial": lambda key: random.multinomial(key, ctorch.ones(50, device=key.device), 8),
}


@pytest.mark.parametrize("name", KEYED_DRAWS)
def test_equal_keys_give_equal_values_and_advance_nothing(name, toy):
    draw, key, before = KEYED_DRAWS[name], random.key(3), ctorch.get_rng_state()
    assert draw(key).equal(draw(random.key(3))) and key.tolist() == [3, 0]
    keys = [key, random.key(4), *random.split(key), random.fold_in(key, 0), random.fold_in(key, -1)]
    assert len({str(draw(each).tolist()) for each in keys}) == len(keys)
    assert_close(draw(random.key(3, device=toy)), draw(key).to(toy))
    assert draw(key.to("meta")).is_meta
    assert before.equal(ctorch.get_rng_state())


def test_keys_agree_with_seeds_and_take_tensors():
    ctorch.manual_seed(7)
    key = random.key(7)
    assert random.randn(key, (5,)).equal(ctorch.randn(5))
    assert random.fold_in(key, ctorch.tensor(3, dtype=ctorch.int32)).equal(random.fold_in(key, 3))
    for misuse in (lambda: random.randn(7, (2,)), lambda: random.fold_in(key, 0.5)):
        with pytest.raises(TypeError):
            misuse()


def filled():
    return ctorch.empty(COUNT)


# A draw, with its mean, variance and fourth central moment.
DISTRIBUTIONS = {
    "rand": (lambda: ctorch.rand(COUNT), 1 / 2, 1 / 12, 1 / 80),
    "randn": (lambda: ctorch.randn(COUNT), 0, 1, 3),
    "randn half": (lambda: ctorch.randn(COUNT, dtype=ctorch.bfloat16), 0, 1, 3),
    "randint": (lambda: ctorch.randint(1, 4, (COUNT,)), 2, 2 / 3, 2 / 3),
    "random_": (lambda: filled().random_(3), 1, 2 / 3, 2 / 3),
    "uniform_": (lambda: filled().uniform_(**{"from": -1, "to": 5}), 2, 3, 81 / 5),
    "normal_": (lambda: filled().normal_(3, 2), 3, 4, 48),
    "normal": (lambda: ctorch.normal(ctorch.full((COUNT,), 3.0), ctorch.tensor([2.0])), 3, 4, 48),
    "log_normal_": (lambda: filled().log_normal_(3, 2).log(), 3, 4, 48),
    "cauchy_": (lambda: ((filled().cauchy_(1, 2) - 1) / 2).atan() / math.pi, 0, 1 / 12, 1 / 80),
    "bernoulli": (lambda: ctorch.full((COUNT,), 0.2).bernoulli(), 0.2, 0.16, 0.0832),
    "exponential_": (lambda: filled().exponential_(2), 1 / 2, 1 / 4, 9 / 16),
    "geometric_": (lambda: filled().geometric_(0.5), 2, 2, 38),
    **{
        f"poisson {rate}": (
            lambda rate=rate: ctorch.poisson(filled().fill_(rate)),
            rate,
            rate,
            rate * (1 + 3 * rate),
        )
        for rate in (0.3, 9.9, 10, 1000)
    },
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_moments_are_within_four_standard_errors(name, each_cpu_plugin):
    draw, mean, variance, fourth = DISTRIBUTIONS[name]
    values = draw().double()
    assert values.mean().item() == pytest.approx(mean, abs=4 * math.sqrt(variance / COUNT))
    error = math.sqrt((fourth - variance**2) / COUNT)
    assert values.var().item() == pytest.approx(variance, abs=4 * error)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (2, False), (2, True)])
def test_multinomial_follows_each_rows_weights(count, replacement):
    weights = ctorch.tensor([[0.0, 1, 3, 0], [6, 0, 2, 2]])
    drawn = ctorch.multinomial(weights.repeat(COUNT // 2, 1), count, replacement)
    for row in range(2):
        shares = drawn[row::2, 0].bincount(minlength=4) / (COUNT // 2)
        assert_close(shares, weights[row] / weights[row].sum(), rtol=0.06, atol=0)
    assert (drawn.diff() == 0).any() == replacement


def test_ranges_are_half_open_in_every_precision():
    for element in (ctorch.bfloat16, ctorch.float16):
        assert ctorch.rand(COUNT, dtype=element).max() < 1
        values = ctorch.empty(COUNT, dtype=element).uniform_(2, 3)
        assert values.min() == 2 and values.max() < 3
    assert ctorch.bernoulli(ctorch.tensor([0.0, 1.0]).repeat(999)).tolist() == [0, 1] * 999
    assert ctorch.randperm(99).sort().values.equal(ctorch.arange(99))


@given(
    st.sampled_from([ctorch.float16, ctorch.bfloat16]),
    st.integers(-60_000, 50_000),
    st.integers(300, 5000),
)
def test_integers_drawn_as_floats_are_not_rounded_out_of_their_range(dtype, low, count):
    drawn = ctorch.randint(low, low + count, (2000,), dtype=dtype).tolist()
    assert low <= min(drawn) <= max(drawn) < low + count


@pytest.mark.parametrize(("dtype", "most"), [(ctorch.uint8, 256), (ctorch.float16, 2049)])
def test_a_permutation_needs_a_dtype_that_holds_it(dtype, most):
    assert sorted(ctorch.randperm(most, dtype=dtype).tolist()) == list(range(most))
    with pytest.raises(RuntimeError, match="wider dtype"):
        ctorch.randperm(most + 1, dtype=dtype)


def test_an_open_upper_bound_reaches_the_end_of_the_dtype():
    drawn = ctorch.empty(2000, dtype=ctorch.uint8).random_(250, None)
    assert set(drawn.tolist()) == set(range(250, 256))
    words = ctorch.empty(100, dtype=ctorch.int64).random_(-(1 << 63), None)
    assert words.min() < -(1 << 62) and words.max() > 1 << 62
