"""Kernels over many tensors at once, which get their addresses in a table passed by value."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ctorch_cuda_cupy.generate.operands import Operand, Struct
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, kernel
from ctorch_cuda_cupy.runtime.arrays import Array
from ctorch_cuda_cupy.runtime.planning import Routine

_TABLE_WORDS = 448  # of 8 bytes; a launch's arguments must fit 4 KiB
_CHUNK = 4 * THREADS  # elements of a block


class TensorTable:
    """`lists` lists of tensors, of which those at one place have one of `sizes`.

    An element is `unit` of what `sizes` count.
    A body sees `table.addresses[list][tensor]`. A launch takes the lists, then the operands.
    """

    def __init__(self, sizes: Sequence[int], lists: int, unit: int = 1) -> None:
        self._unit = unit
        self._sizes = sizes
        self._lists = lists
        self._room = _TABLE_WORDS // (lists + 2)

    def each_element(
        self, name: str, body: str, operands: Mapping[str, Operand], nbytes: int, support: str = ""
    ) -> Routine:
        """Run `body` for each place `at` in each `tensor`. It moves `nbytes` a unit of size."""
        source = f"""
            int tensor = 0;
            for (int gap = {1 << self._room.bit_length() - 1}; gap; gap /= 2)
                if (tensor + gap < count && table.first_blocks[tensor + gap] <= blockIdx.x)
                    tensor += gap;
            const long long start = (blockIdx.x - table.first_blocks[tensor]) * {_CHUNK};
            #pragma unroll
            for (int offset = 0; offset < {_CHUNK}; offset += {THREADS}) {{
                const long long at = start + offset + threadIdx.x;
                if (at * {self._unit} >= table.sizes[tensor]) return;
                {body}
            }}"""
        return self._launching(name, source, operands, support, nbytes)

    def each_tensor(self, name: str, body: str, operands: Mapping[str, Operand]) -> Routine:
        """Run `body` once for each `tensor`."""
        source = f"const int tensor = threadIdx.x; if (tensor < count) {{ {body} }}"
        return self._launching(name, source, operands, "", 0)

    def _launching(
        self, name: str, source: str, operands: Mapping[str, Operand], support: str, nbytes: int
    ) -> Routine:
        room, parts = self._room, []
        declaration = f"""struct Table {{
            long long addresses[{self._lists}][{room}], sizes[{room}], first_blocks[{room}];
        }};"""
        for start in range(0, len(self._sizes), room):
            sizes = self._sizes[start : start + room]
            *firsts, blocks = accumulate(
                (blocks_for(size, _CHUNK * self._unit) for size in sizes), initial=0
            )
            row = f"{len(sizes)}q{(room - len(sizes)) * 8}x"
            given = {"table": Struct("Table"), **operands, "count": len(sizes)}
            grid = (blocks if nbytes else 1,)
            run = kernel(
                name, source, given, grid, (THREADS,), [support, declaration], nbytes * sum(sizes)
            )
            pack, rest = (
                struct.Struct(row * self._lists).pack,
                struct.pack(2 * row, *sizes, *firsts),
            )
            parts.append((slice(start, start + room), pack, rest, run))

        def launch(lists: Sequence[Sequence[Array]], *others: Any) -> None:
            for part, pack, rest, run in parts:
                addresses = [each.pointer for arrays in lists for each in arrays[part]]
                run(np.void(pack(*addresses) + rest), *others)

        return launch
