"""What the tests of compiled functions share."""

from functools import partial

import ctorch
from ctorch.testing import assert_close

# The device's own kernels serve these, so that no test waits for a fused one to compile.
deferred = partial(ctorch.compile, backend="eager")
static = partial(ctorch.compile, backend="eager", static=True)


def eager(function):
    return function


def is_planned(compiled):
    """Whether all the ops of its last call ran in plans."""
    text = ctorch.describe(compiled)
    return "plan of" in text and "one by one" not in text and "no plan" not in text


def breaks(compiled):
    return [line for line in ctorch.describe(compiled).splitlines() if "graph break" in line]


def assert_like_eager(script, wrap=deferred, **tolerances):
    """`script(wrap)` makes and calls a function, and returns all that it has observed."""
    outcomes = []
    for each in (wrap, eager):
        ctorch.manual_seed(0)
        outcomes.append(script(each))
    assert_close(*outcomes, equal_nan=True, **tolerances)
