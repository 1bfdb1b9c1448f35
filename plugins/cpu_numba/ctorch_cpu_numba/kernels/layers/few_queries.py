"""Attention for a few queries, as in decoding, which reads the keys and values where they lie.

A unit weighs one chunk of a head's keys, so even one head has work for many threads. A second
launch merges the chunks. Keys after a chunk's last visible one are never read, so the unfilled
part of a cache of fixed size costs almost nothing.
"""

import math

from ...codegen.control import blocks, loop, when
from ...codegen.elementary import decay, log
from ...codegen.simd import Simd, reduce_lanes
from ...codegen.tasks import Effort, Staged, Task, ceil_div, even_block, round_up
from ...codegen.values import Pointer, Value, Variable, larger, minimum, select, staged
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..loops.walks import Array, Shape
from ..matmul.panels import Matrix
from ..matmul.rows import Reals
from ..matmul.thin import Sweep
from .heads import Problem
from .softmax import Line

# The chunks decide the order of the sums, so they depend on the shape alone.
WANTED_UNITS, SHORTEST_CHUNK, LONGEST_CHUNK = 256, 64, 256
PEAK, TOTAL, SUMS = 0, 1, 16  # These are the places in a chunk's record of one query.


def plan_few_queries(
    simd: Simd, batch: int, problem: Problem, strides: tuple[Shape, ...]
) -> Launch:
    """Return a launch of (mask, logsumexp, scale, query, key, value, out).

    `strides` are the mask's and the last four's, in elements. The mask's rows must be contiguous.
    """
    sweep, heads = Sweep.of(simd, problem.queries), batch * problem.heads
    wanted = min(max(heads * problem.keys // WANTED_UNITS, SHORTEST_CHUNK), LONGEST_CHUNK)
    chunk = even_block(problem.keys, wanted, 16)
    chunks, rows = ceil_div(problem.keys, chunk), round_up(problem.queries, sweep.tokens)
    shape = heads * chunks, rows, SUMS + sweep.pitch(problem.value_dim)
    widths = problem.dim + problem.value_dim
    cycles = heads * problem.keys * ((rows + 2) * widths / simd.lanes + 3 * rows)
    scores = sweep.tokens * sweep.pitch(chunk) * simd.itemsize
    sizes = {"problem": problem, "chunks": chunks, "record": shape[1:]}
    effort = Effort(heads * chunks, cycles, scores)
    weigh = weigh_chunk.bind(sweep, effort=effort, strides=strides[:4], chunk=chunk, **sizes)
    units = heads * problem.queries
    effort = Effort(units, units * (100 + chunks * (20 + widths / simd.lanes)))
    merge = merge_chunks.bind(simd, effort=effort, strides=strides[4], **sizes)

    def run(mask: Array | None, logsumexp: Array, scale: float, *operands: Array) -> None:
        records = empty(shape, logsumexp.dtype)
        weigh(mask, *operands[:3], records, scale)
        merge(records, operands[3], logsumexp)

    return run


@Staged
def weigh_chunk(
    task: Task,
    sweep: Sweep,
    *,
    problem: Problem,
    chunks: Value,
    record: tuple[Value, Value],
    strides: tuple[Shape, ...],
    chunk: Value,
) -> None:
    """Record each query's largest score, its weights' total, and its weighted sum of values."""
    simd, (batch, head, number) = sweep.simd, task.coordinates(problem.heads, chunks)
    corners, first = task.pointers(simd.stored, 4), number * chunk
    mask, query, key, value = (
        Matrix(corner + batch * steps[0] + head * steps[1], steps[2])
        for corner, steps in zip(corners, strides, strict=True)
    )
    has_mask, mask = corners[0].present, mask._replace(corner=mask.corner + first)
    keys, values = (Reals(simd, each.row(first), each.pitch) for each in (key, value))
    records = Matrix(task.pointer(simd.element) + task.unit * record[0] * record[1], record[1])
    scale = task.reals(1)[0].to(simd.element)
    scores = Matrix(task.scratch(simd.element), sweep.pitch(chunk))

    for top, height in blocks(problem.queries, sweep.tokens):
        visible = Variable(larger(minimum(problem.seen(top + height) - first, chunk), 0))
        with when(has_mask):
            visible.value = _up_to_last_visible(simd, mask.below(top), height, visible.value)
        count = visible.value
        sweep.dot(sweep.lines(query, top, problem.queries), keys, (count, problem.dim), scores)
        for token in loop(height):
            row, line = scores.row(token), Line(simd, staged(0), count)
            seen = problem.seen(top + token + 1) - first
            for at, inside in line:
                score = Variable(simd.load(row + at, inside) * scale)
                with when(has_mask):
                    score.value += simd.load(mask.row(top + token) + at, inside)
                is_seen = simd.first(larger(seen - at, 0))
                simd.store(row + at, select(is_seen, score.value, -math.inf), inside)
            peak, own = line.peak(row), records.row(top + token)
            own[PEAK] = peak.lane(0)
            own[TOTAL] = line.store_exponentials(row, _shift(peak), row).lane(0)
        sums = Matrix(records.row(top) + SUMS, records.pitch)
        sweep.add_rows(
            sweep.lines(scores, staged(0), height), values, (count, problem.value_dim), sums
        )


@Staged
def merge_chunks(
    task: Task,
    simd: Simd,
    *,
    problem: Problem,
    chunks: Value,
    record: tuple[Value, Value],
    strides: Shape,
) -> None:
    batch, head, row = task.coordinates(problem.heads, problem.queries)
    number = (batch * problem.heads + head) * chunks * record[0] + row
    records = Matrix(task.pointer(simd.element) + number * record[1], record[0] * record[1])
    out = task.pointer(simd.stored) + batch * strides[0] + head * strides[1] + row * strides[2]
    peak, total = Variable(simd.splat(-math.inf)), Variable(simd.splat(0))
    for chunk in loop(chunks):
        peak.value = larger(simd.load(records.row(chunk) + PEAK, step=0), peak.value)
    shift = _shift(peak.value)
    for chunk in loop(chunks):  # Each chunk's weight takes the place of its peak.
        own: Pointer = records.row(chunk)
        weight = decay(simd.load(own + PEAK, step=0) - shift)
        own[PEAK], total.value = weight.lane(0), total.value + weight * own[TOTAL]
    divisor = select(total.value.equals(0), 1, total.value)  # for a query that sees nothing
    task.pointer(simd.element)[task.unit] = (shift + log(divisor)).lane(0)
    for at, inside in simd.spans(problem.value_dim):
        sums = Variable(simd.splat(0))
        for chunk in loop(chunks):
            sums.value += simd.load(records.row(chunk) + SUMS + at) * records.row(chunk)[PEAK]
        simd.store(out + at, sums.value / divisor, inside)


def _shift(peak: Value) -> Value:
    return select(peak.equals(-math.inf), 0, peak)


def _up_to_last_visible(simd: Simd, mask: Matrix, rows: Value, count: Value) -> Value:
    """Return how many of `count` keys are left without those at the end that every row hides."""
    ends = Variable(simd.positions() * 0)
    for row in loop(rows):
        for at, inside in simd.spans(count):
            is_hidden = simd.load(mask.row(row) + at, inside, fill=-math.inf).equals(-math.inf)
            ends.value = larger(select(is_hidden, 0, simd.positions() + at + 1), ends.value)
    return count.like(reduce_lanes(ends.value, larger))
