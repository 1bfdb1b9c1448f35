"""The state of the default generators, and explicit keys, which draw without any state."""

from ctorch.frontend.ops.random import keys as _keys
from ctorch.frontend.ops.random.generator import (
    default_generator,
    fork_rng,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from ctorch.frontend.ops.random.keys import bernoulli, fold_in, key, multinomial, split
from ctorch.frontend.tensor.exporting import showing_options as _showing_options

rand = _showing_options(_keys.rand)
randint = _showing_options(_keys.randint)
randn = _showing_options(_keys.randn)
randperm = _showing_options(_keys.randperm)

__all__ = [
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
    "key",
    "split",
    "fold_in",
    "bernoulli",
    "multinomial",
    "rand",
    "randint",
    "randn",
    "randperm",
]
