"""Running sums and products along any dimension, with the same bits on every run.

A team, which is a warp or a lone thread, walks one segment of a line. A line of several segments
takes three steps: total each segment, scan those totals, and scan each segment from the total
before it. Teams share nothing within a launch. Floats accumulate in double, as on the CPU.
"""

from __future__ import annotations

from functools import partial

from ctorch.dispatch import FLOAT_DTYPES, Kernel, float64, int64
from ctorch_cuda_cupy.generate.loops import ENOUGH_BLOCKS, WARP
from ctorch_cuda_cupy.generate.operands import Operand, Whole
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, header, kernel
from ctorch_cuda_cupy.generate.walks import Walk
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned

_AHEAD = 4  # elements that a thread loads before it uses the first
_FEWEST_STEPS = 64  # that a segment leaves to each thread

_SCAN = """
    const Count thread = (Count)blockIdx.x * blockDim.x + threadIdx.x;
    const Index member = thread % TEAM, slot = thread / TEAM;
    const Index line = slot % _line_count, segment = slot / _line_count;
    if (segment >= segments) return;
    {locate}
    const Index end = smaller(length, (segment + 1) * span);
    const Total none = {none};
    Total carry = none;
    if (writes && segment) carry.value = totals[_line_totals + (segment - 1) * totals_stride];
    for (Index start = segment * span; start < end; start += AHEAD * TEAM) {{
        Total terms[AHEAD];
        #pragma unroll
        for (int step = 0; step < AHEAD; ++step) {{
            const Index at = start + step * TEAM + member;
            terms[step] = none;
            if (at < end) terms[step].value = widen(input[_line_input + at * input_stride]);
        }}
        #pragma unroll
        for (int step = 0; step < AHEAD; ++step) {{
            // After each exchange, `all` covers 2 * gap members, and `own` those up to this one.
            Total own = terms[step], all = own;
            #pragma unroll
            for (int gap = 1; gap < TEAM; gap *= 2) {{
                const Total other = exchanged(all, gap);
                if (member & gap) own = other + own;
                all = all + other;
            }}
            const Index at = start + step * TEAM + member;
            if (writes && at < end)
                store(result[_line_result + at * result_stride], (carry + own).value);
            carry = carry + all;
        }}
    }}
    if (!writes && !member) totals[_line_totals + segment * totals_stride] = carry.value;"""


def _scanning(input: Layout, dim: int, is_sum: bool) -> Routine:
    """The routine that gives the running sum, or product, of its first argument."""
    result, length = dense(input.shape, input.dtype), input.shape[dim]
    if not input.size:
        return lambda *_: empty(result)
    # A product goes in order: a later part of it may overflow, where the whole has come to 0.
    team, span = _division(input, dim) if is_sum else (1, length)
    segments = blocks_for(length, span)
    wide, number = (float64, "double") if input.dtype.is_floating_point else (int64, "long long")
    totals = dense((*input.shape[:dim], segments, *input.shape[dim + 1 :]), wide)
    arrays = {"input": input, "totals": totals, "result": result}
    lines = Walk("_line", input.shape, [each for each in input.order if each != dim], arrays)

    operands: dict[str, Operand] = {key: Whole(each) for key, each in arrays.items()}
    operands |= {f"{key}_stride": each.strides[dim] for key, each in arrays.items()}
    operands |= {"length": length, "span": span, "segments": segments, **lines.constants()}
    names = f"""
        typedef {"Sum" if is_sum else "Product"}<{number}> Total;
        constexpr int TEAM = {team}, AHEAD = {_AHEAD};"""
    # Adding -0.0 changes no number, not even -0.0.
    body = _SCAN.format(locate=lines.locate("line"), none=f"{{({number}){-0.0 if is_sum else 1}}}")
    grid = (blocks_for(lines.count * segments * team, THREADS),)
    support = header("totals"), header("rows"), names

    def stage(writes: bool) -> Routine:
        moved = (1 + writes) * result.nbytes + (segments > 1) * totals.nbytes
        given = operands | {"writes": writes}
        return kernel("scan", body, given, grid, support=support, nbytes=moved)

    scan = stage(True)
    if segments == 1:
        return filling(lambda input, result: scan(input, None, result), 1, result)
    total, scan_totals = stage(False), _scanning(totals, dim, is_sum)

    def launch(input: Array, result: Array) -> None:
        parts = empty(totals)
        total(input, parts, None)
        scan(input, scan_totals(parts), result)

    return filling(launch, 1, result)


def _division(input: Layout, dim: int) -> tuple[int, int]:
    """The threads of a team, and the length of a segment, so that neighbours read neighbours."""
    length = input.shape[dim]
    innermost = [each for each in input.order if input.shape[each] > 1][-1:]
    team = WARP if innermost == [dim] and length >= WARP else 1
    wanted = max(1, ENOUGH_BLOCKS * THREADS // (input.size // length * team))
    return team, team * max(_FEWEST_STEPS, blocks_for(length, wanted * team))


_DTYPES = (int64, *FLOAT_DTYPES)
KERNELS = [
    Kernel("cumsum", planned(partial(_scanning, is_sum=True)), _DTYPES),
    Kernel("cumprod", planned(partial(_scanning, is_sum=False)), _DTYPES),
]
