"""What the methods that work on planes share: how a convolution is described and cut up."""

from itertools import product
from typing import NamedTuple

from ...codegen.simd import Simd
from ...codegen.tasks import Size, Task, ceil_div
from ...codegen.values import Pointer, Value, minimum, select
from ...runtime import pool
from ...runtime.launcher import Launch
from ..loops.lookahead import Lookahead
from ..loops.walks import Array, DType
from ..matmul.tiles import Tile
from .bands import Block, Blocks, Images
from .correlation import Channels
from .filter_panels import FilterPanels, plan_unpacking
from .patches import Window
from .transforms import Points

MOST_VECTORS = 4  # across a tile
MOST_CHUNKS = 16
CHUNK_CYCLES = 400  # of work for each vector of a chunk's sums, which must be added up afterwards


class Geometry(NamedTuple):
    """A forward convolution, and whether its input's side and its output's are channels-last."""

    dtype: DType
    channels: Channels
    rows: Window
    columns: Window
    layouts: tuple[bool, bool]

    @property
    def simd(self) -> Simd:
        return Simd.of(self.dtype)

    @property
    def taps(self) -> int:
        return len(self.rows.offsets) * len(self.columns.offsets)

    @property
    def pixels(self) -> int:
        return int(self.channels.images * self.rows.outputs * self.columns.outputs)

    @property
    def is_depthwise(self) -> bool:
        return bool(self.channels.inputs == self.channels.outputs == 1)

    @property
    def pairs(self) -> bool:
        """Whether the direct method multiplies pairs of bfloat16."""
        return self.simd.multiplies_pairs and not self.is_depthwise

    def sides(self, backward: bool) -> tuple[int, int]:
        """How many channels of a group are read, and how many are produced."""
        _, _, inputs, outputs = self.channels
        return (outputs, inputs) if backward else (inputs, outputs)


class Shares(NamedTuple):
    """The numbers of parts of a weight's gradient: of the blocks, the inputs and the panels."""

    chunks: Size
    inputs: Size
    panels: Size

    def open(self, task: Task, simd: Simd, cut: Blocks, filters: FilterPanels) -> "Part":
        chunk, group, down, along = task.coordinates(filters.groups, self.panels, self.inputs)
        start, stop = part_of(ceil_div(filters.inputs, simd.lanes), along, self.inputs)
        inputs = minimum(stop * simd.lanes, filters.inputs) - start * simd.lanes
        blocks = part_of(cut.total, chunk, self.chunks)
        panels = part_of(filters.panels, down, self.panels)
        return Part(filters, chunk, group, blocks, panels, start * simd.lanes, inputs)


class Part(NamedTuple):
    """A unit of a weight's gradient, while staging. The pairs are starts and stops."""

    filters: FilterPanels
    chunk: Value
    group: Value
    blocks: tuple[Value, Value]
    panels: tuple[Value, Value]
    input: Value
    inputs: Value

    @property
    def first_input(self) -> Value:
        return self.group * self.filters.inputs + self.input

    def sums(self, memory: Pointer, panel: Value) -> Pointer:
        offset = self.chunk * self.filters.size + self.input * self.filters.columns
        return self.filters.panel(memory, self.group, panel) + offset

    def load_gradient(self, block: Block, grad: Images, output: Value, plane: Pointer) -> None:
        """A vector beyond the last output repeats that one."""
        outputs = self.filters.outputs
        output = minimum(output, outputs - 1)
        grad.load(block, self.group * outputs + output, outputs - output, plane)

    def queue(self, block: Block, input: Images, grad: Images, ahead: Lookahead) -> None:
        outputs, (first, last) = self.filters.outputs, self.panels
        first, last = first * self.filters.columns, minimum(last * self.filters.columns, outputs)
        ahead.clear()
        input.queue(block, self.first_input, self.inputs, ahead)
        grad.queue(block, self.group * outputs + first, last - first, ahead)


def bias_vector(simd: Simd, bias: Pointer, channel: Value, count: Value) -> Value:
    """Zeros if there is no bias."""
    return simd.load(bias + channel, simd.first(select(bias.present, count, 0)))


def best_tile(
    simd: Simd, rows: int, columns: int, heights: tuple[int, ...], parts: int = 0
) -> Tile:
    """The tile of one of these heights that covers a product soonest.

    Given the `parts` that the work has besides its panels, it is narrow enough for every thread
    to have some.
    """
    shared = parts * ceil_div(columns, simd.lanes) // pool.size() if parts else MOST_VECTORS
    widest = min(max(shared, 1), MOST_VECTORS)
    tiles = (Tile(simd, *shape) for shape in product(heights, range(1, widest + 1)))
    fitting = (each for each in tiles if (each.rows + 1) * each.vectors < simd.registers)

    def cost(tile: Tile) -> float:
        sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        step = max(sums, loads, 8) + 0.3 * tile.rows + 0.6 * tile.vectors
        return float(ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) * step)

    return min(fitting, key=cost)


def panel_shares(blocks: int, panels: int) -> int:
    """Into how many parts to cut the panels, to occupy every thread. Each reads the whole block."""
    threads = pool.size()
    return min(
        range(1, min(panels, threads) + 1),
        key=lambda parts: ceil_div(blocks * parts, threads) * (ceil_div(panels, parts) + 0.5),
    )


def gradient_tile(geometry: Geometry, cut: Blocks) -> Tile:
    """The tile for a weight's gradient. Its rows are the lanes of a plane."""
    simd, (_, groups, inputs, outputs) = geometry.simd, geometry.channels
    heights = tuple(height for height in (2, 4, 8) if height <= simd.lanes)
    parts = groups * _chunks(cut) * ceil_div(inputs, simd.lanes)
    return best_tile(simd, inputs, outputs, heights, parts)


def _chunks(cut: Blocks) -> int:
    """Chunks order the sums of a weight's gradient, so they ignore the number of threads."""
    chunks = int(min(MOST_CHUNKS, cut.total, cut.total * cut.cells // CHUNK_CYCLES))
    return 1 << max(chunks, 1).bit_length() - 1


def gradient_shares(simd: Simd, filters: FilterPanels, cut: Blocks, room: int) -> Shares:
    """A unit's sums should fit in `room` bytes."""
    chunks, planes, threads = _chunks(cut), ceil_div(filters.inputs, simd.lanes), pool.size()

    def cost(shares: Shares) -> float:
        inputs = ceil_div(planes, shares.inputs) * simd.lanes
        outputs = ceil_div(filters.panels, shares.panels) * filters.columns
        overflow = max(1, inputs * outputs * filters.slots * simd.itemsize / room)
        rounds = ceil_div(filters.groups * chunks * shares.inputs * shares.panels, threads)
        return float(rounds * (inputs * outputs * overflow**0.5 + 24 * (inputs + outputs)))

    parts = product(range(1, planes + 1), range(1, filters.panels + 1))
    return min((Shares(chunks, *each) for each in parts), key=cost)


def part_of(total: Value, number: Value, parts: Value) -> tuple[Value, Value]:
    """Where one of several even parts starts and stops."""
    return total * number // parts, total * (number + 1) // parts


def with_unpacking(
    launch: Launch, dtype: DType, filters: FilterPanels, points: Points | None, chunks: int
) -> Launch:
    """A function of (*operands, out), from a launch that leaves each chunk's sums packed."""
    unpack = plan_unpacking(dtype, filters, points, chunks)

    def run(*arrays: Array) -> None:
        sums = filters.empty(dtype, chunks)
        launch(*arrays[:-1], sums)
        unpack(sums, arrays[-1])

    return run
