"""Moves bands of images between either layout and *planes*, which have a vector for each pixel.

A plane holds a vector's worth of channels, for a band of one image or for several whole images,
with the padding written out. Kernels that work on planes are the same for every layout.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ...codegen.control import blocks, cases, loop
from ...codegen.halves import pair
from ...codegen.routines import call_routine, routine
from ...codegen.simd import Mask, Simd, transpose
from ...codegen.tasks import Size, ceil_div, even_block
from ...codegen.values import FLOAT32, INT64, Index, Pointer, Value, maximum, minimum, select, stack
from ...runtime.layout import LINE_BYTES
from ..loops.lookahead import Lookahead
from ..loops.walks import Array
from ..matmul.epilogues import Finisher
from ..matmul.panels import aligned, spread_pitch
from .patches import Window

RUN = 128  # pixels that are turned together, so that each channel is then written in one run
# For a tile that takes pairs, a plane's element joins two neighbours along the axis that is summed.
UNPAIRED, CHANNEL_PAIRS, IMAGE_PAIRS = range(3)

Reader: TypeAlias = Callable[[Index, Index, Mask], Value]  # It loads at a row and a column.


class Block(NamedTuple):
    """One block, while staging."""

    image: Value
    images: Value
    band: Value
    cells: Value


class Blocks(NamedTuple):
    """The batch in blocks of *cells*, which are the outputs of a pair of windows."""

    images: Size
    together: Size
    rows: Size
    band: Size
    columns: Size

    @classmethod
    def of(cls, images: int, rows: Window, columns: Window, cells: int) -> "Blocks":
        together = even_block(images, cells // (rows.outputs * columns.outputs))
        band = even_block(rows.outputs, cells // columns.outputs)
        return cls(images, together, rows.outputs, band, columns.outputs)

    @property
    def total(self) -> Size:
        return ceil_div(self.images, self.together) * ceil_div(self.rows, self.band)

    @property
    def cells(self) -> Size:
        return self.together * self.band * self.columns

    def open(self, number: Value) -> Block:
        """Beyond the last block there are no images."""
        party, band = divmod(number, ceil_div(self.rows, self.band))
        images = minimum(self.images - party * self.together, self.together)
        rows = minimum(self.rows - band * self.band, self.band)
        return Block(party * self.together, images, band, images * rows * self.columns)


class Frame(NamedTuple):
    """How an operand's blocks lie in a plane. Its tables hold offsets in elements."""

    images: Size
    channels: Size
    height: Size
    width: Size
    top: Size  # the image's row with which the first band begins
    leap: Size  # rows from band to band
    rows: Size  # in a plane, for each image
    pitch: Size
    size: Size
    pixels: Size  # a table for a band's pixels, row by row
    cells: Size  # and one for a block's cells
    margin: Size  # and one for the padding on either side
    margin_size: Size
    loader: Size  # the routine for its layout

    @classmethod
    def of(
        cls,
        simd: Simd,
        counts: tuple[int, int],
        windows: tuple[Window, Window],
        cut: Blocks,
        is_last: bool,
        pairing: int = UNPAIRED,
    ) -> "Frame":
        """The counts are those of the images and of their channels."""
        rows, columns = windows
        top, first = min(rows.offsets), min(columns.offsets)
        height = (cut.band - 1) * rows.stride + max(rows.offsets) - top + 1
        left, last = max(-first, 0), (cut.columns - 1) * columns.stride + max(columns.offsets)
        width = left + max(columns.inputs, last + 1)
        places = np.arange(cut.together * height * width).reshape(-1, height, width) * simd.lanes
        inside = np.s_[left : left + columns.inputs]
        # Whole squares are turned, and what overhangs a band goes to the vector after it.
        pixels = np.append(places[0, :, inside], [places[0].size * simd.lanes] * simd.lanes)
        cells = places[:, :: rows.stride, left + first :: columns.stride]
        margin = np.delete(places[0], inside, axis=1)
        return cls(
            *(*counts, rows.inputs, columns.inputs, top, cut.band * rows.stride, height),
            width * simd.lanes,
            spread_pitch(simd, (places.size + 1) * simd.lanes),
            pixels,
            cells[:, : cut.band, : cut.columns].copy(),
            margin,
            margin.size,
            routine(load_plane, simd, is_last, pairing, more=len(Block._fields + cls._fields)),
        )

    def filled(self, block: Block) -> Value:
        """How many elements of a plane a block fills."""
        count: Value = block.images * self.rows * self.pitch
        return count

    def taps(self, simd: Simd, rows: Window, columns: Window) -> Array:
        """The offset of each [row, column] of the windows from its cell."""
        down, along = (np.subtract(each.offsets, min(each.offsets)) for each in (rows, columns))
        offsets: Array = down[:, None] * self.pitch + along * simd.lanes
        return offsets


class Images(NamedTuple):
    """An operand, while staging. Its methods take a block, a first channel and their number."""

    simd: Simd
    frame: Frame
    is_last: bool  # whether the channels are
    corner: Pointer
    pairing: int = UNPAIRED  # With IMAGE_PAIRS, a block counts pairs of images.

    def load(self, block: Block, channel: Value, count: Value, plane: Pointer) -> None:
        """Lanes beyond the count hold zeros."""
        call_routine(self.frame.loader, self.corner, channel, count, plane, *block, *self.frame)

    def emit_load(self, block: Block, channel: Value, count: Value, plane: Pointer) -> None:
        simd, frame = self.simd, self.frame
        skipped, stop, pixel, length = self._extent(block)
        places = frame.pixels + skipped * frame.width
        for image in loop(block.images):
            read = self._reader(block.image + image, channel, count, pixel)
            to = plane + image * frame.rows * frame.pitch

            def put(number: Value, more: int, vector: Value, to: Pointer = to) -> None:
                simd.store(to + (places + number)[more], vector)

            if self.is_last:
                for mask in self._channels.masks(count):
                    for number in loop(length):
                        put(number, 0, read(number, 0, mask))
            else:
                rows = ceil_div(count, 2) if self.pairing == CHANNEL_PAIRS else count
                turn_rows(simd, read, (rows, length), put)
            for number in loop(frame.margin_size):
                simd.store(to + frame.margin[number], simd.splat(0))
            for first, last in (0, skipped), (stop, frame.rows):
                for at in loop(frame.pitch * last, frame.pitch * first, simd.lanes):
                    simd.store(to + at, simd.splat(0))

    @property
    def _channels(self) -> Simd:
        """A vector of the channels in a plane."""
        simd = self.simd
        return simd._replace(lanes=2 * simd.lanes) if self.pairing == CHANNEL_PAIRS else simd

    def _reader(self, image: Value, channel: Value, count: Value, pixel: Value) -> Reader:
        """Its rows are pixels if the channels are last, and else channels or pairs of them."""
        simd, area = self.simd, self.frame.height * self.frame.width
        pitch = self.frame.channels if self.is_last else area
        first = 2 * image if self.pairing == IMAGE_PAIRS else image
        source = self._at(first, channel, pixel)

        def read(row: Index, column: Index, mask: Mask) -> Value:
            place = source + pitch * row + column
            if self.pairing == UNPAIRED:
                return simd.load(place, mask)
            if self.pairing == IMAGE_PAIRS:
                has_second, gap = first + 1 < self.frame.images, self.frame.channels * area
            elif self.is_last:
                return self._channels.load(place.bits, mask).bitcast(FLOAT32)
            else:
                place, has_second, gap = place + pitch * row, count > 2 * row + 1, pitch
            places = place.bits, place.bits + select(has_second, gap, 0)
            return pair(simd.load(places[0], mask), simd.load(places[1], mask), has_second)

        return read

    def store(
        self,
        block: Block,
        channel: Value,
        count: Value,
        plane: Pointer,
        level: Value,
        finisher: Finisher,
    ) -> None:
        """Add `level` to each pixel, and finish it. The frame must have no padding."""
        simd, frame, (_, _, pixel, length) = self.simd, self.frame, self._extent(block)
        for number in loop(block.images):
            image, source = block.image + number, plane + number * frame.rows * frame.pitch

            def get(number: Value, more: int, source: Pointer = source) -> Value:
                return simd.load(source + (frame.pixels + number)[more]) + level

            if self.is_last:
                for mask in simd.masks(count):
                    for at in loop(length):
                        place = self._at(image, channel, pixel + at)
                        finisher.write(place, (image, pixel + at, channel), get(at, 0), mask)
                continue
            for row, start, run, lines in turned_back(simd, get, count, length):
                place = self._at(image, channel + row, pixel + start)
                for at, mask in simd.spans(run):
                    where = image, channel + row, pixel + start + at
                    finisher.write(place + at, where, simd.load(lines + at), mask)

    def queue(self, block: Block, channel: Value, count: Value, ahead: Lookahead) -> None:
        frame, (_, _, pixel, length) = self.frame, self._extent(block)
        run, rows, pitch = length, count, frame.height * frame.width
        if self.is_last:
            run, rows, pitch = count, length, frame.channels
        is_whole = run.equals(pitch)
        run, rows = select(is_whole, run * rows, run), select(is_whole, 1, rows)
        together = 2 if self.pairing == IMAGE_PAIRS else 1
        for image in loop(together * (block.image + block.images), together * block.image):
            ahead.add(self._at(image, channel, pixel), run, rows, pitch)

    def _extent(self, block: Block) -> tuple[Value, Value, Value, Value]:
        """The plane's rows that lie in the image, from and to; their first pixel, and how many."""
        frame = self.frame
        top = frame.top + block.band * frame.leap
        start = minimum(maximum(-top, 0), frame.rows)
        stop = maximum(minimum(frame.height - top, frame.rows), start)
        return start, stop, (top + start) * frame.width, (stop - start) * frame.width

    def _at(self, image: Value, channel: Value, pixel: Value) -> Pointer:
        channels, area = self.frame.channels, self.frame.height * self.frame.width
        within = pixel * channels + channel if self.is_last else channel * area + pixel
        return self.corner + image * channels * area + within


def load_plane(
    simd: Simd,
    is_last: bool,
    pairing: int,
    corner: Value,
    channel: Value,
    count: Value,
    plane: Value,
    *rest: Value,
) -> None:
    block, frame = Block(*rest[: len(Block._fields)]), Frame(*rest[len(Block._fields) :])
    pixels, margin = Pointer.at(frame.pixels, INT64), Pointer.at(frame.margin, INT64)
    frame = frame._replace(pixels=pixels, margin=margin)
    images = Images(simd, frame, is_last, Pointer.at(corner, simd.stored), pairing)
    images.emit_load(block, channel, count, Pointer.at(plane, simd.element))


def turn(
    simd: Simd,
    source: Pointer,
    pitch: Index,
    extents: tuple[Value, Value],
    put: Callable[[Value, int, Value], None],
) -> None:
    """Call `put(column, more, vector)` for each column of up to a vector's worth of rows.

    Other lanes hold zeros, as do the columns that fill up the last square.
    """
    turn_rows(simd, lambda row, at, mask: simd.load(source + pitch * row + at, mask), extents, put)


def turn_rows(
    simd: Simd, read: Reader, extents: tuple[Value, Value], put: Callable[[Value, int, Value], None]
) -> None:
    """`turn`, for the rows that `read` loads."""
    rows, columns = extents
    for is_full in cases(rows >= simd.lanes):
        numbers = [row if is_full else minimum(rows - 1, row) for row in range(simd.lanes)]
        for column, mask in simd.spans(columns) if is_full else _masked_spans(simd, columns):
            square = transpose([read(number, column, mask) for number in numbers])
            for more, vector in enumerate(square):
                put(column, more, vector if is_full else select(simd.first(rows), vector, 0))


def turned_back(
    simd: Simd, get: Callable[[Value, int], Value], rows: Value, columns: Value
) -> Iterator[tuple[Value, Value, Value, Pointer]]:
    """The reverse of `turn`: loop over a row, the start and length of a run of it, and its copy."""
    buffer = aligned(stack(simd.element, simd.lanes * RUN + LINE_BYTES))
    for start, run in blocks(columns, RUN):
        for column in loop(run, step=simd.lanes):
            square = transpose([get(start + column, more) for more in range(simd.lanes)])
            for number, vector in enumerate(square):
                simd.store(buffer + column + number * RUN, vector)
        for row in loop(minimum(rows, simd.lanes)):
            yield row, start, run, buffer + row * RUN


def _masked_spans(simd: Simd, stop: Value) -> Iterator[tuple[Value, Value]]:
    for start in loop(stop, step=simd.lanes):
        yield start, simd.first(stop - start)
