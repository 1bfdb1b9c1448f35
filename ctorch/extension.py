"""For plugin authors: new ops, and a crutch for devices that still lack some kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ctorch.dispatch import ALL_DTYPES, dtype
from ctorch.frontend.autograd.rules import Rules
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import changed_mode

__all__ = ["define_op", "host_fallback"]


def define_op(
    signature: str,
    rule: Callable[..., Any],
    *,
    dtypes: Sequence[dtype] = ALL_DTYPES,
    gradient: Rules | None = None,
    decomposition: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Declare an op, such as `"vendor.scale(input; factor)"`, and return the function to call it.

    In `signature` the name needs a prefix. Tensors come before the semicolon and hashable
    attributes after it, as `dispatch.Op` describes, and the function takes them all by position.
    `dtypes` are those that the op accepts.

    `rule` maps the arguments, with a `Spec` for each tensor, to the result's `Spec`. `gradient` has
    a rule per operand, whose parameters after the first name what it reads, as in
    `lambda grad, factor: grad * factor`. Without one, the `decomposition` is differentiated. That
    also serves every device whose plugin has no `Kernel` for the op.
    """
    if "." not in signature.partition("(")[0]:
        raise ValueError(
            f"define_op: give {signature!r} a prefix such as 'vendor.'; bare names are ctorch's"
        )
    op = Operation(signature, rule, dtypes=dtypes, gradient=gradient, decomposition=decomposition)
    count = len(op.operands) + len(op.attributes)

    def function(*arguments: Any) -> Any:
        if len(arguments) != count:
            raise TypeError(f"{signature} takes {count} arguments, got {len(arguments)}")
        return call(op, *arguments)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = signature
    return function


@contextmanager
def host_fallback() -> Iterator[Counter[str]]:
    """In this block, a primitive that a device lacks runs on the host. Yields the count by op."""
    counts: Counter[str] = Counter()
    with changed_mode(fallbacks=counts):
        yield counts
