"""How a device spells C, and the header that every generated program starts with."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from ctorch.dispatch.dtypes import ALL_DTYPES, dtype, float64, int32, int64

# C99's functions that are more accurate or quicker than the decompositions of their ops.
OPTIONAL_FUNCTIONS = (
    *("exp2", "expm1", "log2", "log10", "ceil", "trunc", "hypot", "erf", "erfc"),
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a device's language differs from C99, and how its kernels should share out their work.

    `kernel` defines one kernel. It must run the block `$body` once for each `item` below `$count`,
    in a function called `$name` that takes the pointers `$parameters`. `prelude` starts every
    program. `pointer_qualifier` goes before a pointer to device memory, and `function_qualifier`
    before a helper function. `int64` names the 64-bit integer type; with None, pairs of 32-bit
    words stand in for it. `compare_and_swap` names the atomic function on an `int`, if there is
    one. `missing_functions` are those of `OPTIONAL_FUNCTIONS` that the language lacks.

    An item computes up to `run_length` neighbouring elements, or the rows and columns of one
    `tile` of a matrix product. The defaults suit a GPU. `float_vector` names a type with
    `vector + float * vector`, if the language has one. It holds `vector_length` floats, by default
    as many as a tile has columns.
    """

    kernel: str
    prelude: str = ""
    pointer_qualifier: str = ""
    function_qualifier: str = "static inline"
    int64: str | None = "long long"
    has_float64: bool = True
    compare_and_swap: str | None = None
    missing_functions: Collection[str] = ()
    run_length: int = 1
    tile: tuple[int, int] = (4, 4)
    float_vector: str | None = None
    vector_length: int | None = None

    def __post_init__(self) -> None:
        used = set(Template(self.kernel).get_identifiers())
        if not Template(self.kernel).is_valid() or used - {"count"} != _KERNEL_PARTS:
            raise ValueError(
                "Dialect: kernel must have $name, $parameters and $body, may have $count, and "
                f"must write any other dollar sign as $$; got {self.kernel!r}"
            )
        if self.has_float64 and self.int64 is None:
            raise ValueError("Dialect: float64 needs a type for int64; set has_float64=False")
        if required := sorted(set(self.missing_functions) - set(OPTIONAL_FUNCTIONS)):
            raise ValueError(
                f"Dialect: only {', '.join(OPTIONAL_FUNCTIONS)} may be missing; define "
                f"{', '.join(required)} in the prelude"
            )
        if min(self.run_length, *self.tile) < 1:
            raise ValueError("Dialect: run_length and both sides of the tile must be at least 1")
        if self.vector_length and self.tile[1] % self.vector_length:
            raise ValueError("Dialect: the tile's columns must be a multiple of vector_length")

    @property
    def dtypes(self) -> tuple[dtype, ...]:
        """The dtypes that the device holds."""
        return tuple(each for each in ALL_DTYPES if self.has_float64 or each is not float64)

    @property
    def index_dtype(self) -> dtype:
        """The dtype of sizes, strides and positions, which the generated code calls `Index`."""
        return int64 if self.int64 else int32


_KERNEL_PARTS = {"name", "parameters", "body"}


def header(dialect: Dialect) -> str:
    """The types and helper functions that kernels use."""

    def part(name: str, **names: str) -> str:
        return Template(files(__package__).joinpath("headers", name).read_text()).substitute(names)

    parts = [
        dialect.prelude,
        f"#define DEVICE {dialect.pointer_qualifier}",
        f"#define HELPER {dialect.function_qualifier}",
        f"typedef {dialect.int64 or 'int'} Index;",
        part("integers.h", type="int", unsigned="unsigned", prefix="int"),
    ]
    if dialect.int64:
        unsigned = f"unsigned {dialect.int64}"
        parts.append(part("int64_native.h", type=dialect.int64))
        parts.append(part("integers.h", type="Long", unsigned=unsigned, prefix="long"))
    else:
        parts.append(part("int64_emulated.h"))
    parts += [part("division.h", type=each, prefix=each.lower()) for each in ("int", "Long")]
    parts += [part("halves.h"), part("floats.h", type="float", suffix="f")]
    if dialect.has_float64:
        parts.append(part("floats.h", type="double", suffix=""))
    return "\n".join([*parts, part("philox.h")])
