"""The process's global random streams: ctorch's, Python's and NumPy's. Datasets use all three."""

from __future__ import annotations

import random
from typing import Any, TypeAlias

import numpy as np

from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.ops.random.generator import (
    Generator,
    default_generator,
    generator_for,
    manual_seed,
)
from ctorch.frontend.ops.random.sampling import RANDOM_BITS
from ctorch.frontend.tensor.host import from_numpy
from ctorch.utils.data._holdings import write_state

Streams: TypeAlias = dict[str, Any]


def draw_seed(generator: Generator | None) -> int:
    """62 bits from one draw. Saved passes are replayed from this, so it must not change."""
    word = generator_for("DataLoader", HOST, generator)._draw(RANDOM_BITS, (), ())
    return word.item() % (1 << 62)


def seed_streams(seed: int) -> None:
    manual_seed(seed)
    random.seed(seed)
    # Python and NumPy share an algorithm, so the same words would give them the same numbers.
    np.random.seed([*divmod(seed, 1 << 32), 1])


def capture_streams() -> Streams:
    """Return the random generators' states, in a form that `ctorch.save` stores compactly."""
    version, words, spare = random.getstate()
    return {
        "ctorch": default_generator.get_state(),
        "python": (version, from_numpy(np.array(words, np.int64)), spare),
        "numpy": np.random.get_state(legacy=False),
    }


def restore_streams(streams: Streams) -> None:
    default_generator.set_state(streams["ctorch"].cpu())
    version, words, spare = streams["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    write_state(np.random, ["numpy legacy", streams["numpy"]])
