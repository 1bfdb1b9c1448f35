"""Kernels over many tensors at once, which get their addresses in a table passed by value."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ctorch.dispatch import dtype
from ctorch_cuda_cupy.generate.operands import C_TYPES, Operand, Struct, wide_type
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, kernel
from ctorch_cuda_cupy.generate.walks import for_lanes, most_lanes
from ctorch_cuda_cupy.runtime.arrays import Array
from ctorch_cuda_cupy.runtime.planning import Routine

_TABLE_WORDS = 448  # of 8 bytes; a launch's arguments must fit 4 KiB


class Tensors(NamedTuple):
    """A list of gapless tensors, whose elements the body reads, assigns or both.

    With neither, the body gets only each tensor's address, as `_<name>`.
    """

    dtype: dtype
    is_read: bool = True
    is_written: bool = False


class TensorTable:
    """Named lists of tensors, of which those at one place have one of `sizes`.

    A launch takes a list of arrays for each of `lists`, then the operands.
    """

    def __init__(self, sizes: Sequence[int], lists: Mapping[str, Tensors]) -> None:
        self._sizes = sizes
        self._lists = lists
        self._walked = {key: each for key, each in lists.items() if each.is_read or each.is_written}
        self._lanes = most_lanes([each.dtype.itemsize for each in self._walked.values()])
        self._room = _TABLE_WORDS // (len(lists) + 2)

    def each_element(
        self,
        name: str,
        body: str,
        operands: Mapping[str, Operand],
        support: Sequence[str] = (),
        start: str = "",
    ) -> Routine:
        """Run `body` on each element. A thread runs `start` once, before its elements."""
        lanes, loads, inside, after, saves = self._lanes, [], [], [], []
        for key, each in self._walked.items():
            place, element = f"_{key} + _start, _left, _is_whole", f"_{key}_pack.lanes[_lane]"
            if each.is_read:
                loads.append(f"auto _{key}_pack = load_some<{lanes}>({place});")
                inside.append(f"auto {key} = widen({element});")
            else:
                loads.append(f"Pack<{C_TYPES[each.dtype]}, {lanes}> _{key}_pack;")
                inside.append(f"{wide_type(each.dtype)} {key};")
            if each.is_written:
                after.append(f"store({element}, {key});")
                saves.append(f"save_some({place}, _{key}_pack);")
        addresses = " | ".join(f"(unsigned long long)_{key}" for key in self._walked)
        loop = for_lanes(lanes, "if (_lane < _left) {", *inside, "{", body, "}", *after, "}")
        search = f"""
            int tensor = 0;
            for (int gap = {1 << self._room.bit_length() - 1}; gap; gap /= 2)
                if (tensor + gap < count && table.first_blocks[tensor + gap] <= blockIdx.x)
                    tensor += gap;
            const long long _start =
                ((blockIdx.x - table.first_blocks[tensor]) * {THREADS} + threadIdx.x) * {lanes};
            if (_start >= table.sizes[tensor]) return;
            const int _left = smaller<long long>(table.sizes[tensor] - _start, {lanes});
            {self._pointers()}
            const bool _is_whole = _left == {lanes} && ({addresses}) % 16 == 0;"""
        source = "\n".join([search, start, *loads, loop, *saves])
        nbytes = sum(e.dtype.itemsize * (e.is_read + e.is_written) for e in self._walked.values())
        return self._launching(name, source, operands, support, nbytes)

    def each_tensor(self, name: str, body: str, operands: Mapping[str, Operand]) -> Routine:
        """Run `body` once for each place in the lists."""
        source = (
            f"const int tensor = threadIdx.x; if (tensor < count) {{ {self._pointers()} {body} }}"
        )
        return self._launching(name, source, operands, (), None)

    def _pointers(self) -> str:
        return "\n".join(
            f"auto* const _{key} = ({C_TYPES[each.dtype]}*)table.addresses[{row}][tensor];"
            for row, (key, each) in enumerate(self._lists.items())
        )

    def _launching(
        self,
        name: str,
        source: str,
        operands: Mapping[str, Operand],
        support: Sequence[str],
        element_bytes: int | None,
    ) -> Routine:
        """`element_bytes` is what each element moves, or None for one block that walks none."""
        room, parts = self._room, []
        declaration = f"""struct Table {{
            long long addresses[{len(self._lists)}][{room}], sizes[{room}], first_blocks[{room}];
        }};"""
        for start in range(0, len(self._sizes), room):
            sizes = self._sizes[start : start + room]
            *firsts, blocks = accumulate(
                (blocks_for(size, THREADS * self._lanes) for size in sizes), initial=0
            )
            row = f"{len(sizes)}q{(room - len(sizes)) * 8}x"
            given = {"table": Struct("Table"), **operands, "count": len(sizes)}
            grid, nbytes = (blocks if element_bytes else 1,), (element_bytes or 0) * sum(sizes)
            run = kernel(name, source, given, grid, (THREADS,), [*support, declaration], nbytes)
            pack = struct.Struct(row * len(self._lists)).pack
            parts.append(
                (slice(start, start + room), pack, struct.pack(2 * row, *sizes, *firsts), run)
            )

        def launch(lists: Sequence[Sequence[Array]], *others: Any) -> None:
            for part, pack, rest, run in parts:
                addresses = [each.pointer for arrays in lists for each in arrays[part]]
                run(np.void(pack(*addresses) + rest), *others)

        return launch
