"""A stable merge sort. For `topk`, each sorted run keeps only its first `k` entries.

In every launch a thread has one entry, counts those that go before it, and writes it to that place
in a new array. Equal keys go by position, so no two threads have the same place.
"""

from __future__ import annotations

from ctorch.dispatch import Kernel, int32, int64
from ctorch.dispatch.spec import inverse_permutation
from ctorch_cuda_cupy.generate.operands import C_TYPES, Operand, Whole
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, header, kernel, power_of_two
from ctorch_cuda_cupy.generate.walks import Walk
from ctorch_cuda_cupy.kernels.copies import converting
from ctorch_cuda_cupy.kernels.views import viewed
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned

_WAYS = 4  # runs that one launch merges

# Both kernels make a run of each `span` entries of a line, and keep the first `kept` of it.
_KEEP = """
    if (rank >= kept) return;
    const Index to = line * new_length + at / span * kept + rank;
    new_keys[to] = key;
    new_places[to] = place;"""

# A block takes whole spans, since `span` divides its size.
_RANK = """
    __shared__ {key} block_keys[{threads}];
    const Count thread = (Count)blockIdx.x * blockDim.x + threadIdx.x;
    const Index line = thread / padded_length, at = thread % padded_length, place = at;
    const bool exists = line < _line_count && at < length;
    {key} key = 0;
    if (exists) {{
        {locate}
        key = key_of(widen(input[_line_input + at * stride]));
        if (largest) key = ~key;
    }}
    block_keys[threadIdx.x] = key;
    __syncthreads();
    if (!exists) return;
    const int own = at % span, count = smaller(span, length - (at - own));
    const {key}* const others = block_keys + (threadIdx.x - own);
    int rank = 0;
    for (int other = 0; other < count; ++other)
        rank += other < own ? others[other] <= key : others[other] < key;"""

_MERGE = """
    const Count thread = (Count)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= (Count)count) return;
    const Index line = thread / length, at = thread % length;
    const Index own = at - at % run, first = at - at % span, end = smaller(first + span, length);
    const auto key = keys[thread];
    const auto place = places[thread];
    Index rank = at - own;
    for (Index start = first; start < end && rank < kept; start += run) {
        if (start == own) continue;
        Index low = start, high = smaller(start + run, end);
        while (low < high) {
            const Index middle = low + (high - low) / 2;
            const auto other = keys[line * length + middle];
            if (start < own ? other <= key : other < key) low = middle + 1;
            else high = middle;
        }
        rank += low - start;
    }"""


class _Runs:
    """The layouts of what is left once each `span` entries of `source` are sorted and cut to `k`.

    Only a line's last run may be shorter than `kept`.
    """

    def __init__(self, source: Layout, span: int, k: int) -> None:
        *lines, length = source.shape
        self.kept = min(span, k)
        whole, rest = divmod(length, span)
        shape = (*lines, whole * self.kept + min(rest, self.kept))
        self.keys = dense(shape, int64 if source.dtype.itemsize == 8 else int32)
        self.places = dense(shape, int64)
        self.is_sorted = length <= span
        self.operands: dict[str, Operand] = {
            **{"new_keys": Whole(self.keys), "new_places": Whole(self.places)},
            **{"length": length, "span": span, "kept": self.kept, "new_length": shape[-1]},
        }


def _ranking(input: Layout, k: int, largest: bool) -> tuple[_Runs, Routine]:
    """The first runs, along the last dimension."""
    span = min(THREADS, power_of_two(input.shape[-1]))
    runs, padded = _Runs(input, span, k), blocks_for(input.shape[-1], span) * span
    lines = Walk("_line", input.shape, range(len(input.shape) - 1), {"input": input})
    body = _RANK.format(key=C_TYPES[runs.keys.dtype], threads=THREADS, locate=lines.locate("line"))
    operands = {"input": Whole(input), **runs.operands, **lines.constants()}
    operands |= {"stride": input.strides[-1], "padded_length": padded, "largest": int(largest)}
    grid = (blocks_for(lines.count * padded, THREADS),)
    launch = kernel("sort_runs", body + _KEEP, operands, grid, support=[header("keys")])
    return runs, filling(launch, 1, runs.keys, runs.places)


def _merging(old: _Runs, k: int) -> tuple[_Runs, Routine]:
    runs = _Runs(old.keys, min(_WAYS * old.kept, old.keys.shape[-1]), k)
    operands = {"keys": Whole(old.keys), "places": Whole(old.places), **runs.operands}
    operands |= {"run": old.kept, "count": old.keys.size}
    launch = kernel("merge_runs", _MERGE + _KEEP, operands, (blocks_for(old.keys.size, THREADS),))
    return runs, filling(launch, 2, runs.keys, runs.places)


def _top_indices(input: Layout, k: int, dim: int, largest: bool) -> Routine:
    result = dense((*input.shape[:dim], k, *input.shape[dim + 1 :]), int64)
    if not result.size:
        return lambda *_: empty(result)
    order = (*(each for each in range(len(input.shape)) if each != dim), dim)
    runs, rank = _ranking(viewed("permute", input, (order,))[0], k, largest)
    merges = []
    while not runs.is_sorted:
        runs, merge = _merging(runs, k)
        merges.append(merge)
    turned_back = viewed("permute", runs.places, (inverse_permutation(order),))[0]
    lay_out = converting(turned_back, result)

    def routine(input: Array, *_: object) -> Array:
        keys, places = rank(input)
        for merge in merges:
            keys, places = merge(keys, places)
        places = lay_out(places)
        return Array(result, places.pointer, places.memory)

    return routine


def _argsort(input: Layout, dim: int) -> Routine:
    return _top_indices(input, input.shape[dim], dim, False)


KERNELS = [Kernel("argsort", planned(_argsort)), Kernel("top_indices", planned(_top_indices))]
