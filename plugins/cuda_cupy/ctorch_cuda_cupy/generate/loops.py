"""The three kinds of loop. Arrays broadcast to `shape`, and may have any strides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from ctorch.dispatch import Shape, int64
from ctorch.dispatch.spec import memory_order
from ctorch_cuda_cupy.generate.operands import C_TYPES, Counter, Operand, Whole, Write, bytes_of
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, header, kernel, power_of_two
from ctorch_cuda_cupy.generate.walks import Walk, strides_over, walked
from ctorch_cuda_cupy.runtime.arrays import Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine

WARP = 32
_ENOUGH_BLOCKS = 1024  # to fill the largest GPUs
_FEWEST_SPLIT_STEPS = 64  # a thread takes this many before a second launch pays
_TOTAL_WORDS = 3  # the largest of totals.cuh, in 8 bytes


def elementwise(
    name: str, shape: Shape, body: str, support: Sequence[str] = (), /, **operands: Operand
) -> Routine:
    """Run `body` once for each element, in the memory order of the first array written."""
    written = {key: each for key, each in operands.items() if isinstance(each, Write)}
    walk = Walk("_all", shape, _order(shape, written or operands), operands)
    walk.vectorize()
    source = f"""
        const Count _step = (Count)blockIdx.x * blockDim.x + threadIdx.x;
        if (_step >= (Count)_all_count) return;
        {walk.locate("_step")}
        {walk.each_lane(body, operands)}"""
    grid = (blocks_for(walk.count, THREADS),)
    return kernel(name, source, operands | walk.constants(), grid, support=support)


def rowwise(name: str, shape: Shape, body: str, /, **operands: Operand) -> Routine:
    """Run `body` on each row, by a group of threads. See rows.cuh for its words.

    An array is a `Row`, and one with a single column has a value for each row.
    """
    columns = shape[-1]
    walk = Walk("_rows", shape, range(len(shape) - 1), operands)
    lines, steps = [], {}
    for key, operand in walked(operands).items():
        if isinstance(operand, Counter):
            lines.append(f"const Index {key} = _rows_{key};")
            continue
        steps[f"_{key}_step"] = strides_over(shape, operand)[-1]
        element = ("" if isinstance(operands[key], Write) else "const ") + C_TYPES[operand.dtype]
        lines.append(f"const Row<{element}> {key} = {{_{key} + _rows_{key}, _{key}_step}};")
    source = f"""
        const Count _row = (Count)blockIdx.x * blockDim.y + threadIdx.y;
        if (_row >= (Count)_rows_count) return;
        {walk.locate("_row")}
        {" ".join(lines)}
        {body}"""
    # A warp's shuffles are the cheapest merge, so more threads join only long rows.
    threads = WARP if columns <= 512 else min(1024, power_of_two(columns // 8))
    rows = 4 if threads == WARP else 1
    fixed = {"columns": columns, **steps, **walk.constants()}
    grid, support = (blocks_for(walk.count, rows),), (header("totals"), header("rows"))
    return kernel(name, source, operands | fixed, grid, (threads, rows), support)


def reduction(
    name: str,
    shape: Shape,
    dims: Sequence[int],
    total: str,
    term: str,
    finish: str,
    support: Sequence[str] = (),
    /,
    **operands: Operand,
) -> Routine:
    """Merge along `dims`. `total` is a type from totals.cuh, and the order of merging is fixed.

    `term` is statements that see the arrays that are read, and assign a `Total` to `term`. `finish`
    sees `total`, and assigns to the arrays that are written, whose size is 1 along `dims`.
    """
    written = {key: each for key, each in operands.items() if isinstance(each, Write)}
    read = {key: each for key, each in operands.items() if key not in written}
    order = [dim for dim in _order(shape, read) if shape[dim] != 1]
    kept = Walk("_kept", shape, [dim for dim in order if dim not in dims], operands)
    gone = Walk("_gone", shape, [dim for dim in order if dim in dims], read)
    across = not order or order[-1] in dims
    if across:
        gone.vectorize(kept)
    source = f"""
        typedef {total} Total;
        static_assert(sizeof(Total) <= {8 * _TOTAL_WORDS}, "the partial totals need more room");
        __shared__ Total _block[{THREADS}];
        const unsigned _thread = threadIdx.x, _team = _team_size, _teams = blockDim.x / _team;
        const unsigned _member = _across ? _thread % _team : _thread / _teams;
        const Count _slot = (Count)blockIdx.x * _teams
            + (_across ? _thread / _team : _thread % _teams);
        const bool _exists = _slot < (Count)_kept_count;
        {kept.locate("(_exists ? _slot : 0)")}
        Total total = Total::none();
        if (_exists && _parts) {{
            for (Count _part = _member; _part < (Count)_parts; _part += _team)
                total = total + ((const Total*)_partials)[_part * _kept_count + _slot];
        }} else if (_exists) {{
            #pragma unroll 4
            for (Count _step = blockIdx.y * _team + _member; _step < (Count)_gone_count;
                 _step += gridDim.y * _team) {{
                {gone.locate("_step")}
                {gone.each_lane(f"Total term; {{ {term} }} total = total + term;", read, kept)}
            }}
        }}
        for (unsigned _gap = _team / 2; _gap; _gap /= 2) {{
            if (_member < 2 * _gap) _block[_thread] = total;
            __syncthreads();
            if (_member < _gap) total = total + _block[_thread + _gap * (_across ? 1 : _teams)];
        }}
        if (!_exists || _member) return;
        if (gridDim.y > 1) {{
            ((Total*)_partials)[blockIdx.y * _kept_count + _slot] = total;
            return;
        }}
        {kept.each_lane(finish, written)}"""

    def stage(steps: int, splits: int, merged: int, partials: Layout) -> Routine:
        team, teams = _teams(kept.count, steps, across)
        fixed = {"_across": int(across), "_team_size": team, "_parts": merged}
        given = {**operands, "_partials": Whole(partials), **kept.constants(), **gone.constants()}
        grid = (blocks_for(kept.count, teams), splits)
        moved = bytes_of(written if merged else read if splits > 1 else operands) + partials.nbytes
        block, headers = (team * teams,), (header("totals"), *support)
        return kernel(name, source, given | fixed, grid, block, headers, moved)

    splits = _splits(kept.count, gone.count, across)
    partials = dense((splits * kept.count * _TOTAL_WORDS if splits > 1 else 0,), int64)
    first = stage(gone.count, splits, 0, partials)
    if splits == 1:
        return lambda *arguments: first(*arguments, None)
    second = stage(splits, 1, splits, partials)

    def in_two_stages(*arguments: Any) -> None:
        scratch = empty(partials)
        first(*arguments, scratch)
        second(*arguments, scratch)

    return in_two_stages


def _teams(results: int, steps: int, across: bool) -> tuple[int, int]:
    """How many threads share a result, and how many results a block.

    Neighbouring threads must read neighbouring memory: one result's if `across`, else several's.
    """
    if across:
        team = min(THREADS, power_of_two(max(steps // 4, min(steps, WARP))))
    else:
        team = min(THREADS // min(WARP, power_of_two(results)), power_of_two(steps // 4))
    return team, min(THREADS // team, power_of_two(results))


def _splits(results: int, steps: int, across: bool) -> int:
    """Among how many blocks each result's steps are divided."""
    team, teams = _teams(results, steps, across)
    if steps < team * _FEWEST_SPLIT_STEPS or not results:
        return 1
    return max(1, min(_ENOUGH_BLOCKS // blocks_for(results, teams), steps // (team * 8)))


def _order(shape: Shape, operands: Mapping[str, Operand]) -> Shape:
    """The memory order of the largest array."""
    layouts = [each for each in walked(operands).values() if isinstance(each, Layout)]
    if not layouts or not prod(shape):
        return tuple(range(len(shape)))
    return memory_order(shape, strides_over(shape, max(layouts, key=lambda each: each.span)))
