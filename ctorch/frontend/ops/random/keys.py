"""Explicit random keys. A key is a Philox key: an int64 tensor of two words.

Drawing with `key(seed)` gives what a generator gives first after `manual_seed(seed)`. New keys
come from negative counters, which no generator reaches, so they are unrelated to any draw.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from ctorch.dispatch import int64
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.promotion import number_as
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.size import SizeArgument, as_ints
from ctorch.frontend.ops.creation import Options
from ctorch.frontend.ops.random import distributions, sampling
from ctorch.frontend.ops.random.generator import Generator
from ctorch.frontend.ops.random.sampling import RANDOM_BITS

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_SPLIT, _FOLD = -1, -2


def key(seed: int, *, device: DeviceLike = HOST) -> Tensor:
    """The key of `seed`. Equal keys give equal values, and drawing changes no state."""
    return Generator(device).manual_seed(seed)._upload()[0]


def _checked(caller: str, key: Tensor) -> Tensor:
    if not isinstance(key, handles.Tensor) or key.dtype is not int64 or key.shape != (2,):
        raise TypeError(f"{caller}: expected a key; make one with ctorch.random.key(seed)")
    return key


def split(key: Tensor, n: int = 2) -> tuple[Tensor, ...]:
    """A tuple of `n` independent keys, derived from `key`."""
    shape = as_ints("split", (n, 2))
    return call(RANDOM_BITS, _checked("split", key), key._full_like((), _SPLIT), shape).unbind()


def fold_in(key: Tensor, n: int | Tensor) -> Tensor:
    """An independent key for each integer `n`, such as a step count. It may be a rank-0 tensor."""
    parent = call(RANDOM_BITS, _checked("fold_in", key), key._full_like((), _FOLD), (2,))
    if not isinstance(n, handles.Tensor):
        n = key._full_like((), number_as(int64, *as_ints("fold_in", [[n]])))
    if n.ndim or n.dtype.is_floating_point:
        raise TypeError(f"fold_in: expected one integer, got {n.dtype.name} {list(n.shape)}")
    return call(RANDOM_BITS, parent, n.to(key), (2,))


def generator_of(caller: str, key: Tensor, device: DeviceLike | None = None) -> Generator:
    """A generator at the start of the stream of `key`, by default on the key's device."""
    return Generator._from_key(_checked(caller, key).to(device))


def _placed(caller: str, key: Tensor, options: Options) -> Generator:
    generator = generator_of(caller, key, options.get("device"))
    options["device"] = generator.device
    return generator


def rand(key: Tensor, shape: SizeArgument = (), **options: Unpack[Options]) -> Tensor:
    """A tensor of `shape`, drawn uniformly from [0, 1).

    Keys come from `key`, `split` and `fold_in`, and the same one always gives the same numbers.
    The keywords are those of `ctorch.zeros`, but the default device is the key's.
    """
    return sampling.rand(shape, generator=_placed("rand", key, options), **options)


def randn(key: Tensor, shape: SizeArgument = (), **options: Unpack[Options]) -> Tensor:
    """Numbers drawn from the standard normal distribution. The arguments are those of `rand`."""
    return sampling.randn(shape, generator=_placed("randn", key, options), **options)


def randint(
    key: Tensor, low: int, high: int, shape: SizeArgument = (), **options: Unpack[Options]
) -> Tensor:
    """Integers drawn uniformly from [low, high), by default int64. The rest is as for `rand`."""
    return sampling.randint(low, high, shape, generator=_placed("randint", key, options), **options)


def randperm(key: Tensor, n: int, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to n - 1 in random order. `key` and the keywords are as for `rand`."""
    return sampling.randperm(n, generator=_placed("randperm", key, options), **options)


def bernoulli(key: Tensor, input: Tensor) -> Tensor:
    """1 with the probability that each element gives, and otherwise 0. `key` is as for `rand`."""
    return distributions.bernoulli(input, generator=generator_of("bernoulli", key, input.device))


def multinomial(key: Tensor, input: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix.

    Each row gives `num_samples` indices, which can repeat only with `replacement`. `key` is as for
    `rand`.
    """
    generator = generator_of("multinomial", key, input.device)
    return distributions.multinomial(input, num_samples, replacement, generator=generator)
