"""The loop over rows, for kernels that reduce a row and then use the result on that row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ctorch.dispatch import Shape
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.generate.loops import ENOUGH_BLOCKS, WARP, joined, reduction
from ctorch_cuda_cupy.generate.operands import C_TYPES, Counter, Operand, Whole, Write, wide_type
from ctorch_cuda_cupy.generate.source import THREADS, blocks_for, header, kernel
from ctorch_cuda_cupy.generate.walks import (
    Walk,
    for_lanes,
    is_tuned,
    lanes_for,
    named_in,
    strides_over,
    walked,
)
from ctorch_cuda_cupy.runtime.arrays import Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine

MOST_SUMMED_COLUMNS = 4096  # a `ColumnSum` is kept in the registers of one block
_MOST_THREADS = 512  # see rows.cuh
_MOST_HELD_BYTES = 128  # of a row, in one thread's registers
_MOST_HELD_ELEMENTS = 32
_MOST_HELD_PACKS = 8
_FEWEST_SUMMED_ROWS = 4  # for each thread, so that the partial sums are small beside the rows


class Columns(str):
    """Statements to run for each `column`. They see that column's element of each array."""


class PerRow(Write):
    """An array with one column, which the body assigns outside `Columns`."""


class ColumnSum(Write):
    """An array of one row: the sum over all rows of what one `Columns` assigns to it."""


def rowwise(
    name: str,
    shape: Shape,
    body: Sequence[str],
    support: Sequence[str] = (),
    /,
    **operands: Operand,
) -> Routine:
    """Run the parts of `body` in turn on each row, by a group of threads that `over_row` joins.

    Every part sees the arrays that are read and have one column. `<name>_at(column)` is any element
    of another. A row that fits in registers is read once, however many `Columns` use it.
    """
    rows = _Rows(shape, operands)
    source = "\n".join(rows.each_column(part) if type(part) is Columns else part for part in body)
    grid, block = (rows.blocks,), (rows.threads, rows.height)
    partials = {
        key: dense((rows.blocks, shape[-1]), accumulation_dtype(each.layout.dtype))
        for key, each in rows.sums.items()
    }
    given = dict(operands) | {key: Whole(each) for key, each in partials.items()}
    given = {f"_{key}" if key in partials else key: each for key, each in given.items()}
    headers = (header("totals"), header("rows"), *support)
    launch = kernel(name, rows.around(source), given | rows.constants(), grid, block, headers)
    return _adding_up(launch, rows.sums, partials) if partials else launch


def _adding_up(
    launch: Routine, sums: Mapping[str, ColumnSum], partials: Mapping[str, Layout]
) -> Routine:
    """`launch` fills each block's `partials`, and a second one adds them. `sums` are given last."""
    total, term, parts = joined(
        [
            (f"Sum<{wide_type(each.dtype)}>", f"{{part{at}}}")
            for at, each in enumerate(partials.values())
        ]
    )
    finish = " ".join(f"sum{at} = {part}.value;" for at, part in enumerate(parts))
    arrays: dict[str, Operand] = {f"part{at}": each for at, each in enumerate(partials.values())}
    for at, each in enumerate(sums.values()):
        arrays[f"sum{at}"] = Write(each.layout.viewed(each.layout.shape[-1:], (1,)))
    shape, count = next(iter(partials.values())).shape, len(sums)
    add_up = reduction("column_sums", shape, (0,), total, f"term = {term};", finish, **arrays)

    def in_two_stages(*arguments: Any) -> None:
        scratch = [empty(each) for each in partials.values()]
        launch(*arguments[:-count], *scratch)
        add_up(*scratch, *arguments[-count:])

    return in_two_stages


class _Rows:
    """How threads share the rows, and the source that moves a row's elements."""

    def __init__(self, shape: Shape, operands: Mapping[str, Operand]) -> None:
        self.sums = {key: each for key, each in operands.items() if isinstance(each, ColumnSum)}
        self._operands = {key: each for key, each in operands.items() if key not in self.sums}
        self._columns = columns = shape[-1]
        self._walk = walk = Walk("_rows", shape, range(len(shape) - 1), self._operands)
        # The arrays with an element for each column, and their strides along the row.
        self._steps: dict[str, int] = {}
        self._wide: dict[str, Layout] = {}
        for key, each in walked(self._operands).items():
            if isinstance(each, Layout) and not isinstance(operands[key], PerRow):
                step = strides_over(shape, each)[-1]
                if step or not each.size or isinstance(operands[key], Write):
                    self._wide[key], self._steps[key] = each, step
        self._read = [key for key in self._wide if not isinstance(operands[key], Write)]
        arrays = [(each, (*walk.strides[k], self._steps[k])) for k, each in self._wide.items()]
        self._lanes = lanes_for(columns, arrays) if is_tuned(shape) else 1

        packs = max(columns // self._lanes, 1)
        nbytes = self._lanes * sum(self._wide[key].dtype.itemsize for key in self._read)
        most = min(_MOST_HELD_BYTES // max(nbytes, 1), _MOST_HELD_ELEMENTS // self._lanes)
        most = 1 if self.sums else max(1, min(most, _MOST_HELD_PACKS))
        self.threads = min(_MOST_THREADS, WARP * blocks_for(packs, most * WARP))
        self._held = blocks_for(packs, self.threads)  # packs of each array, in each thread
        if not self.sums and (self._held > most or not is_tuned(shape)):
            self._held = 0
        # Rows of several warps share a block only to share its partial sums.
        self.height = max(1, THREADS // self.threads) if self.sums or self.threads == WARP else 1
        self.blocks = blocks_for(walk.count, self.height)
        if self.sums:
            self.blocks = min(ENOUGH_BLOCKS, blocks_for(self.blocks, _FEWEST_SUMMED_ROWS))

    def constants(self) -> dict[str, int]:
        steps = {f"_{key}_step": step for key, step in self._steps.items()}
        return {"columns": self._columns, **steps, **self._walk.constants()}

    def around(self, body: str) -> str:
        """The kernel. A thread past the last row repeats another, so that it meets each barrier."""
        before, after = [], []
        for key, each in walked(self._operands).items():
            if isinstance(each, Counter):
                before.append(f"const Index {key} = _rows_{key};")
            elif isinstance(self._operands[key], PerRow):
                before.append(f"{wide_type(each.dtype)} {key};")
                after.append(f"if (_exists && !threadIdx.x) store(_{key}[_rows_{key}], {key});")
            elif key not in self._wide:
                before.append(f"const auto {key} = widen(_{key}[_rows_{key}]);")
            if f"{key}_at(" in body:
                element = f"*({self._address(key, 'at')})" if key in self._wide else key
                before.append(
                    f"const auto {key}_at = [&](Index at) {{ return widen({element}); }};"
                )
        if self._held:
            before += [f"{self._pack(key)} _{key}_packs[{self._held}];" for key in self._read]
            loads = [f"_{key}_packs[_pack] = {self._load(key)};" for key in self._read]
            before.append(self._each_pack("\n".join(loads)))
        declarations, totals = self._column_totals()
        newline = "\n"
        return f"""
            {declarations}
            for (Count _first = (Count)blockIdx.x * blockDim.y; _first < (Count)_rows_count;
                 _first += (Count)gridDim.x * blockDim.y) {{
                const bool _exists = _first + threadIdx.y < (Count)_rows_count;
                {self._walk.locate("(_exists ? _first + threadIdx.y : _first)")}
                {newline.join([*before, body, *after])}
                {"" if self.sums else "break;"}
            }}
            {totals}"""

    def each_column(self, body: str) -> str:
        before, inside, after, last = [], ["const Index column = _start + _lane;"], [], []
        for key, each in named_in(body, self._wide).items():
            assert isinstance(each, Layout)
            if key in self._read:
                pack = f"_{key}_packs[_pack]" if self._held else self._load(key)
                before.append(f"const auto _{key}_pack = {pack};")
                inside.append(f"const auto {key} = widen(_{key}_pack.lanes[_lane]);")
            else:
                before.append(f"{self._pack(key)} _{key}_pack;")
                inside.append(f"{wide_type(each.dtype)} {key};")
                after.append(f"store(_{key}_pack.lanes[_lane], {key});")
                last.append(f"if (_exists) save({self._address(key, '_start')}, _{key}_pack);")
        for key in named_in(body, self.sums):
            inside.append(f"{wide_type(self.sums[key].layout.dtype)} {key};")
            after.append(f"if (_exists) _{key}_totals[_pack].lanes[_lane] += {key};")
        loop = for_lanes(self._lanes, *inside, "{", body, "}", *after)
        return self._each_pack("\n".join([*before, loop, *last]))

    def _column_totals(self) -> tuple[str, str]:
        """The statements that start each thread's sums, and those that store the block's."""
        starts, ends = [], []
        for key, each in self.sums.items():
            pack, totals = f"Pack<{wide_type(each.layout.dtype)}, {self._lanes}>", f"_{key}_totals"
            starts.append(f"{pack} {totals}[{self._held}] = {{}};")
            for at in range(self._held):
                lane = f"{totals}[{at}].lanes[_lane]"
                ends.append(for_lanes(self._lanes, f"{lane} = over_block_rows({lane});"))
            address = f"_{key} + (Index)blockIdx.x * columns + _start"
            ends.append(self._each_pack(f"if (!threadIdx.y) save({address}, {totals}[_pack]);"))
        return "\n".join(starts), "\n".join(ends)

    def _each_pack(self, statements: str) -> str:
        lanes = self._lanes
        if self._held:
            return f"""
                #pragma unroll
                for (int _pack = 0; _pack < {self._held}; ++_pack) {{
                    const Index _start = (_pack * blockDim.x + threadIdx.x) * {lanes};
                    if (_start < columns) {{ {statements} }}
                }}"""
        return f"""
            #pragma unroll 4
            for (Index _start = threadIdx.x * {lanes}; _start < columns;
                 _start += blockDim.x * {lanes}) {{ {statements} }}"""

    def _pack(self, key: str) -> str:
        return f"Pack<{C_TYPES[self._wide[key].dtype]}, {self._lanes}>"

    def _load(self, key: str) -> str:
        return f"load<{self._lanes}>({self._address(key, '_start')})"

    def _address(self, key: str, column: str) -> str:
        return f"_{key} + _rows_{key} + {column}" + f" * _{key}_step" * (self._lanes == 1)
