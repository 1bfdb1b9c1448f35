"""Op schemas: the one declaration of each operation that kernels implement."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch.dtypes import ALL_DTYPES, dtype

if TYPE_CHECKING:
    from ctorch.dispatch.expression import Trace

OPS: dict[str, Op] = {}
"""Every op that has been declared, by name."""

# The ops whose result shows the memory of their operand.
VIEWS = frozenset({"permute", "slice", "select", "expand", "view", "restride"})

# The ops that every device needs a kernel for. Old plugins rely on this set never growing.
REQUIRED = frozenset({
    "add", "amax", "argsort", "atan2", "bitwise_and", "bitwise_or", "copy_", "cos", "div",
    "empty", "eq", "exp", "expand", "floor", "floor_divide", "fmod", "index", "index_put_", "log",
    "log1p", "lt", "matmul", "mul", "permute", "pow", "select", "sin", "slice", "sqrt", "sub",
    "sum", "tanh", "view", "where",
})  # fmt: skip


class InexpressibleError(Exception):
    """An op cannot be written as a scalar expression of a code generator's operations."""


class Op:
    """An operation, declared by a signature such as `"conv(input, bias?; stride) -> result"`.

    Operands (tensors) come before the semicolon and attributes (hashable values) after it. `?`
    marks an operand that may be None, `[]` a list of them and `!` one that is written to. Kernels
    are chosen by the first operand; an op with none ends in the attributes `dtype, device`.

    `rule` maps the arguments, with a `Spec` for each tensor, to the specs of the results, and
    raises for those the op refuses. An op with no `decomposition` is a primitive.
    """

    # Whether each element of the result comes from those at the same place, broadcast.
    pointwise = False

    def __init__(
        self,
        signature: str,
        rule: Callable[..., Any],
        *,
        dtypes: Sequence[dtype] = ALL_DTYPES,
        decomposition: Callable[..., Any] | None = None,
    ) -> None:
        match = re.fullmatch(r"([\w.]+)\(([^;)]*)(?:;([^)]*))?\)(?: -> (.+))?", signature)
        if match is None:
            raise ValueError(f"{signature!r} is not of the form 'name(operands; attributes)'")
        marked = re.findall(r"(\w+)([^,]*)", match[2])
        self.name = match[1]
        self.signature = signature
        self.operands = tuple(name for name, _ in marked)
        self.optional = tuple(i for i, (_, marks) in enumerate(marked) if "?" in marks)
        self.lists = tuple(i for i, (_, marks) in enumerate(marked) if "[]" in marks)
        self.mutated = tuple(i for i, (_, marks) in enumerate(marked) if "!" in marks)
        self.attributes = tuple(re.findall(r"\w+", match[3] or ""))
        self.results = tuple(re.findall(r"\w+", match[4] or ("" if self.mutated else "result")))
        self.rule = rule
        self.dtypes = tuple(dtypes)
        self.decomposition = decomposition

    @property
    def is_optional(self) -> bool:
        """Whether this is a primitive that a device may lack. It then raises there."""
        return self.decomposition is None and self.name not in REQUIRED

    def register(self) -> None:
        """Enter this op in `OPS`, so that plugins can offer kernels for it."""
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"an op named {self.name} exists already; choose another name")

    def infer(self, *arguments: Any) -> Any:
        """Run the shape rule, naming this op in its errors."""
        try:
            return self.rule(*arguments)
        except (RuntimeError, IndexError, ValueError) as error:
            raise type(error)(f"{self.name}: {error}") from None

    def trace(self, dtypes: tuple[dtype | None, ...], attributes: tuple[Any, ...]) -> Trace:
        """What a pointwise op's decomposition does to single elements, one of each of `dtypes`."""
        raise InexpressibleError(f"{self.name} is not a pointwise op with a decomposition")

    def __repr__(self) -> str:
        return f"<op {self.signature}>"
