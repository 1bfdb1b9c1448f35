"""Loops over elements, and reductions. Arrays broadcast to `shape`, and may have any strides."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from ctorch.dispatch import Shape, int64
from ctorch.dispatch.spec import memory_order
from ctorch_cuda_cupy.generate.operands import Operand, Whole, Write, bytes_of, layout_in
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, header, kernel, power_of_two
from ctorch_cuda_cupy.generate.walks import Walk, for_lanes, named_in, strides_over, walked
from ctorch_cuda_cupy.runtime.arrays import Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine

WARP = 32
ENOUGH_BLOCKS = 768  # to fill the largest GPUs
_FEWEST_SPLIT_STEPS = 64  # a thread takes this many before a second launch pays
_FEWEST_STEPS = 8  # that a split leaves to each thread
_LINE_PACKS = 8  # of 16 bytes, in a line of the cache
# How many of its element each type of totals.cuh has room for.
_FIELDS = {"Sum": 1, "Product": 1, "Sums": 2, "Extreme": 2, "Moments": 3, "Best": 4}

# Leaves the team's total with its first member. The last barrier frees `_block` for the next lane.
_MERGE_TEAM = """
    for (unsigned _gap = _team / 2; _gap; _gap /= 2) {
        if (_member < 2 * _gap) _block[_thread] = _totals[_lane];
        __syncthreads();
        if (_member < _gap)
            _totals[_lane] = _totals[_lane] + _block[_thread + _gap * (_across ? 1 : _teams)];
    }
    __syncthreads();"""


def walk_for(shape: Shape, operands: Mapping[str, Operand]) -> Walk:
    """The walk that `elementwise` takes."""
    written = {key: each for key, each in operands.items() if isinstance(each, Write)}
    walk = Walk("_all", shape, _order(shape, written or operands), operands)
    walk.vectorize()
    return walk


def elementwise(
    name: str, shape: Shape, body: str, support: Sequence[str] = (), /, **operands: Operand
) -> Routine:
    """Run `body` once for each element, in the memory order of the first array written."""
    walk = walk_for(shape, operands)
    source = f"""
        const Count _step = (Count)blockIdx.x * blockDim.x + threadIdx.x;
        if (_step >= (Count)_all_count) return;
        {walk.locate("_step")}
        {walk.loads(operands)}
        {walk.each_lane(body, operands)}"""
    grid = (blocks_for(walk.count, THREADS),)
    return kernel(name, source, operands | walk.constants(), grid, support=support)


def joined(totals: Sequence[tuple[str, str]]) -> tuple[str, str, list[str]]:
    """One type and term from several of each, and the expressions for its parts in `total`."""
    (kind, term), *rest = totals
    if not rest:
        return kind, term, ["total"]
    other_kind, other_term, parts = joined(rest)
    parts = [each.replace("total", "total.second") for each in parts]
    return f"Both<{kind}, {other_kind}>", f"{{{term}, {other_term}}}", ["total.first", *parts]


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

    `term` is statements that run on each element, and assign a `Total` to `term`. `finish` sees
    `total`, and runs once for each result. Either may use arrays that are read or written, but
    those of `finish` have a size of 1 along `dims`.
    """
    early, late = named_in(term, operands), named_in(finish, operands)
    order = [dim for dim in _order(shape, early) if shape[dim] != 1]
    kept = Walk("_kept", shape, [dim for dim in order if dim not in dims], operands)
    gone = Walk("_gone", shape, [dim for dim in order if dim in dims], early)
    across = not order or order[-1] in dims
    inner, outer = (gone, kept) if across else (kept, gone)
    inner.vectorize(outer)
    # A store in the loop would keep the compiler from hoisting what every step reads.
    steady = {
        key: early[key] for key, steps in gone.strides.items() if inner.lanes > 1 and not any(steps)
    }
    moving = {key: each for key, each in early.items() if key not in steady}
    step = f"Total term; {{ {term} }} _totals[_lane] = extended(_totals[_lane], term, _seen);"
    width, total_bytes = kept.lanes, _size_of(total, operands)
    source = f"""
        typedef {total} Total;
        static_assert(sizeof(Total) <= {total_bytes}, "the partial totals need more room");
        __shared__ Total _block[{THREADS}];
        const unsigned _thread = threadIdx.x, _team = _team_size, _teams = blockDim.x / _team;
        const unsigned _member = _across ? _thread % _team : _thread / _teams;
        const Count _slot = (Count)blockIdx.x * _teams
            + (_across ? _thread / _team : _thread % _teams);
        const bool _exists = _slot < (Count)_kept_count;
        {kept.locate("(_exists ? _slot : 0)")}
        Total _totals[{inner.lanes}];
        Total* const _shares = (Total*)_partials;
        {for_lanes(inner.lanes, "_totals[_lane] = Total::none();")}
        if (_exists && _parts) {{
            for (Count _part = _member; _part < (Count)_parts; _part += _team) {{
                const Total* const _share = _shares + (_slot * _parts + _part) * {width};
                {for_lanes(width, "_totals[_lane] = _totals[_lane] + _share[_lane];")}
            }}
        }} else if (_exists) {{
            {kept.loads(steady)}
            int _seen = 0;
            #pragma unroll {4 if len(walked(moving)) < 2 else 2}
            for (Count _step = blockIdx.y * _team + _member; _step < (Count)_gone_count;
                 _step += gridDim.y * _team) {{
                ++_seen;
                {gone.locate("_step")}
                {inner.loads(moving, outer)}
                {inner.each_lane(step, early, outer)}
            }}
            {for_lanes(gone.lanes, "if (_lane) _totals[0] = _totals[0] + _totals[_lane];")}
        }}
        {for_lanes(width, _MERGE_TEAM)}
        if (!_exists || _member) return;
        if (gridDim.y > 1) {{
            Total* const _share = _shares + (_slot * gridDim.y + blockIdx.y) * {width};
            {for_lanes(width, "_share[_lane] = _totals[_lane];")}
            return;
        }}
        {kept.loads(late)}
        {kept.each_lane(f"const Total total = _totals[_lane]; {finish}", late)}"""

    def stage(steps: int, splits: int, merged: int, partials: Layout) -> Routine:
        is_across = across or bool(merged)
        team, teams = _teams(kept, steps, is_across)
        fixed = {"_across": int(is_across), "_team_size": team, "_parts": merged}
        fixed["_terms"] = gone.count * gone.lanes  # widens `Index` where all arrays are shorter
        given = {**operands, "_partials": Whole(partials), **kept.constants(), **gone.constants()}
        grid = (blocks_for(kept.count, teams), splits)
        moved = bytes_of(late if merged else early if splits > 1 else operands) + partials.nbytes
        block, headers = (team * teams,), (header("totals"), *support)
        return kernel(name, source, given | fixed, grid, block, headers, moved)

    splits = _splits(kept, gone, across)
    words = blocks_for(splits * kept.count * width * total_bytes, int64.itemsize)
    partials = dense((words if splits > 1 else 0,), int64)
    first = stage(gone.count, splits, 0, partials)
    if splits == 1:
        return lambda *arguments: first(*arguments, None)
    second = stage(splits, 1, splits, partials)

    def in_two_stages(*arguments: Any) -> None:
        scratch = empty(partials)
        first(*arguments, scratch)
        second(*arguments, scratch)

    return in_two_stages


def _size_of(total: str, operands: Mapping[str, Operand]) -> int:
    """A bound on the bytes of the type `total`, which the kernel asserts."""
    layouts = filter(None, map(layout_in, operands.values()))
    is_long = re.search("double|long|Index", total) or any(e.dtype.itemsize > 4 for e in layouts)
    return sum(_FIELDS.get(each, 0) for each in re.findall(r"\w+", total)) * (8 if is_long else 4)


def _teams(kept: Walk, steps: int, across: bool) -> tuple[int, int]:
    """How many threads share a step of `kept`, and how many of those steps a block takes.

    Neighbouring threads must read neighbouring memory: one result's if `across`, else several's.
    """
    results = power_of_two(kept.count)
    if across:
        team = min(THREADS, power_of_two(max(steps // 4, min(steps, WARP))))
    else:
        neighbours = min(results, max(_LINE_PACKS, WARP // kept.lanes))
        team = min(THREADS // neighbours, power_of_two(steps // 4))
    return team, min(THREADS // team, results)


def _splits(kept: Walk, gone: Walk, across: bool) -> int:
    """Among how many blocks each result's steps are divided."""
    team, teams = _teams(kept, gone.count, across)
    if gone.count * kept.lanes * gone.lanes < team * _FEWEST_SPLIT_STEPS or not kept.count:
        return 1
    most = gone.count // (team * _FEWEST_STEPS)
    return max(1, min(ENOUGH_BLOCKS // blocks_for(kept.count, teams), most))


def _order(shape: Shape, operands: Mapping[str, Operand]) -> Shape:
    """The memory order of the largest array."""
    layouts = [each for each in walked(operands).values() if isinstance(each, Layout)]
    if not layouts or not prod(shape):
        return tuple(range(len(shape)))
    return memory_order(shape, strides_over(shape, max(layouts, key=lambda each: each.span)))
