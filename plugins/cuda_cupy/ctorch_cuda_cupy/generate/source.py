"""One kernel's source and launch, around a body that places its own threads.

Sizes and strides are never part of the source, so a new shape seldom needs a new compile. They
travel in one struct, which is packed once. Every other parameter is a pointer, a `long long` or a
`double`, because those are what CuPy makes of Python's ints and floats.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, cast

import numpy as np
from cupy.cuda import get_current_stream, runtime

from ctorch.dispatch import Shape, float64
from ctorch_cuda_cupy.generate.operands import (
    C_TYPES,
    Bits,
    Counter,
    Number,
    Operand,
    Struct,
    Whole,
    Write,
    WriteBits,
    bytes_of,
    layout_in,
    wide_type,
)
from ctorch_cuda_cupy.runtime import captures, compiler, counting, faults
from ctorch_cuda_cupy.runtime.arrays import Array
from ctorch_cuda_cupy.runtime.planning import Routine

THREADS = 256  # of a block, unless a kernel has a reason for another number
# Half the range of an int, which leaves room to step past the end.
_LONGEST_SHORT_INDEX = 1 << 30


@cache
def header(name: str) -> str:
    """The text of one of this package's `.cuh` files."""
    return files(__package__).joinpath(f"{name}.cuh").read_text()


def nothing(*arguments: Any) -> None:
    """The launch of a kernel that has no elements."""


def blocks_for(count: int, each: int) -> int:
    return -(-count // each)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def kernel(
    name: str,
    body: str,
    operands: Mapping[str, Operand],
    grid: Shape,
    block: Shape = (THREADS,),
    support: Sequence[str] = (),
    nbytes: int | None = None,
) -> Routine:
    """The launch of `body`. `support` is source that goes before the kernel.

    `nbytes` is how much it reads and writes, if that is not each of its arrays once.

    `Index` is an integer that holds every offset, and `Real` is double if an array is, else float.
    An array that a loop walks is the pointer `_<name>`, and an absent one is a null pointer.
    """
    if 0 in grid:
        return nothing
    parameters, lines, constants = [], [], dict[str, float]()
    for key, operand in operands.items():
        if (layout := layout_in(operand)) is not None:
            qualifier = "" if isinstance(operand, Write | Whole | WriteBits) else "const "
            pointer = key if isinstance(operand, Whole) else f"_{key}"
            parameters.append(f"{qualifier}{C_TYPES[layout.dtype]}* {pointer}")
        elif operand is None:
            parameters.append(f"const void* _{key}")
            lines.append(f"const Real* const {key} = nullptr;")
        elif isinstance(operand, Number):
            parameters.append(
                f"{'double' if operand.dtype.is_floating_point else 'long long'} _{key}"
            )
            lines.append(f"const auto {key} = ({wide_type(operand.dtype)})_{key};")
        elif isinstance(operand, Struct):
            parameters.append(f"const {operand.name} {key}")
        elif isinstance(operand, faults.Fault):
            constants |= {"_record": faults.record().ctypes.data, key: operand.number}
            lines.append(f"const Fault {key} = {{(long long*)_fixed._record, _fixed.{key}}};")
        elif isinstance(operand, bool):
            lines.append(f"constexpr bool {key} = {str(operand).lower()};")
        elif not isinstance(operand, Counter):
            assert isinstance(operand, int | float)
            constants[key] = operand
            lines.append(
                f"const {'Index' if type(operand) is int else 'Real'} {key} = _fixed.{key};"
            )

    constants = constants or {"_unused": 0}
    codes = {key: "q" if type(value) is int else "d" for key, value in constants.items()}
    fields = [f"{'long long' if code == 'q' else 'double'} {key};" for key, code in codes.items()]
    source = "\n".join(
        [
            header("scalars"),
            _type_names(list(operands.values())),
            *support,
            f"struct Fixed {{ {' '.join(fields)} }};",
            f'extern "C" __global__ void __launch_bounds__({max(THREADS, _threads(block))})',
            f"ctorch_{name}({', '.join([*parameters, 'const Fixed _fixed'])}) {{",
            *lines,
            body,
            "}\n",
        ]
    )
    function = compiler.load(source, f"ctorch_{name}", runtime.getDevice())
    fixed = np.void(struct.pack("".join(codes.values()), *constants.values()))
    moved = bytes_of(operands) if nbytes is None else nbytes

    return _launcher(len(parameters))(function, grid, block, fixed, name, moved)


@cache
def _launcher(count: int) -> Callable[..., Routine]:
    """What makes the launches of `count` arguments. Written out, they cost the host less."""
    names = [f"a{at}" for at in range(count)]
    values = "".join(f"{each}.pointer if type({each}) is Array else {each}, " for each in names)
    source = f"""def make(function, grid, block, fixed, name, nbytes):
        def launch({", ".join(names)}):
            if (counts := get_counts()) is not None:
                counts.add(name, nbytes)
            if (stream := get_current_stream()).ptr:
                note_launch(stream)
            function(grid, block, ({values}fixed,))
        return launch"""
    scope = {"Array": Array, "get_counts": counting.active.get}
    scope |= {"get_current_stream": get_current_stream, "note_launch": captures.note_launch}
    exec(source, scope)
    return cast(Callable[..., Routine], scope["make"])


def _threads(block: Shape) -> int:
    return power_of_two(int(np.prod(block)))


def _type_names(operands: list[Any]) -> str:
    layouts = [layout for each in operands if (layout := layout_in(each)) is not None]
    layouts += [each.elements for each in operands if isinstance(each, Bits)]
    extents = [max(layout.span, layout.size) for layout in layouts]
    extents += [abs(each) for each in operands if type(each) is int]
    index = "int" if max(extents, default=0) < _LONGEST_SHORT_INDEX else "long long"
    real = "double" if any(layout.dtype is float64 for layout in layouts) else "float"
    return f"typedef {index} Index; typedef unsigned {index} Count; typedef {real} Real;"
