"""From a thread's number to the offset of its elements in each operand."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod

from ctorch.dispatch import Shape
from ctorch.dispatch.spec import Axis, merge_axes
from ctorch_cuda_cupy.generate.operands import (
    C_TYPES,
    Bits,
    Counter,
    Images,
    Operand,
    Update,
    Write,
    WriteBits,
    wide_type,
)
from ctorch_cuda_cupy.runtime.arrays import ALIGNMENT, Layout

# Below this many elements speed is the launch's, so all layouts share one general kernel.
_FEWEST_TUNED = 1 << 14
_GENERAL_RANK = 4
_MOST_PACK_BYTES = 32
_USUAL_LANES = 4
# Lanes that are neighbouring channels have the same pixels, so the first loads for all.
_GATHER = """
    #pragma unroll
    for (int _at = 0; _lane % {lanes} == 0 && _at < {kind}::COUNT; ++_at) {{
        const Pixel _pixel = {kind}{{y, x, height, width}}[_at];
        const Index _offset = {offset} + _pixel.row * _{key}_down + _pixel.column * _{key}_across;
        _{key}_packs[_at] = load<{lanes}>(_{key} + _offset);
    }}
    const auto {key} = [&](int at) {{ return widen(_{key}_packs[at].lanes[_lane % {lanes}]); }};"""


def walked(operands: Mapping[str, Operand]) -> dict[str, Layout | Counter]:
    """The operands that a loop steps through."""
    found = {key: _stepped(each) for key, each in operands.items()}
    return {key: each for key, each in found.items() if isinstance(each, Layout | Counter)}


def _stepped(operand: Operand) -> Operand:
    if isinstance(operand, Images):  # the walk leads to each image's first pixel
        return operand.layout.viewed((*operand.layout.shape[:2], 1, 1), operand.layout.strides)
    if isinstance(operand, Bits):
        return operand.elements
    return operand.layout if isinstance(operand, Write) else operand


def named_in(source: str, operands: Mapping[str, Operand]) -> dict[str, Operand]:
    """The operands that `source` uses."""
    words = set(re.findall(r"(?<![\w.])\w+", source))
    return {key: each for key, each in operands.items() if key in words}


def strides_over(shape: Shape, operand: Layout | Counter) -> Shape:
    """The operand's strides once it is broadcast to `shape`."""
    if isinstance(operand, Counter):
        return operand.strides
    steps = zip(operand.shape, operand.strides, strict=True)
    return (0,) * (len(shape) - len(operand.shape)) + tuple(0 if n == 1 else s for n, s in steps)


def is_tuned(shape: Shape) -> bool:
    """Whether a loop is long enough to deserve a kernel for its own layouts."""
    return prod(shape) >= _FEWEST_TUNED


def most_lanes(itemsizes: Collection[int]) -> int:
    """How many neighbours a thread should take, so that each array comes 16 bytes at a time."""
    wanted = ALIGNMENT // min(itemsizes, default=ALIGNMENT)
    return max(_USUAL_LANES, min(wanted, _MOST_PACK_BYTES // max(itemsizes, default=1)))


def lanes_for(size: int, arrays: Collection[tuple[Layout, Shape]]) -> int:
    """How many neighbours a thread can take at once, along an axis of `size` elements.

    Each array comes with its strides, of which the last is along that axis.
    """
    stepping = [(layout, steps) for layout, steps in arrays if steps[-1]]

    def fits(lanes: int) -> bool:
        return size % lanes == 0 and all(
            steps[-1] == 1
            and not any(step % lanes for step in steps[:-1])
            and layout.misalignment % min(ALIGNMENT, lanes * layout.dtype.itemsize) == 0
            for layout, steps in stepping
        )

    most = most_lanes([layout.dtype.itemsize for layout, _ in stepping])
    return next((lanes for lanes in (16, 8, 4, 2) if lanes <= most and fits(lanes)), 1)


def for_lanes(lanes: int, *statements: str) -> str:
    """An unrolled loop over `_lane`. An array that it indexes can then stay in registers."""
    head = f"\n#pragma unroll\nfor (int _lane = 0; _lane < {lanes}; ++_lane) {{"
    return "\n".join([head, *statements, "}"])


class Walk:
    """The dimensions `dims` of `shape`, outermost first, merged wherever all operands allow."""

    def __init__(
        self, label: str, shape: Shape, dims: Iterable[int], operands: Mapping[str, Operand]
    ) -> None:
        self._label = label
        self._operands = walked(operands)
        self._pixel_strides = {
            key: strides_over(each.layout.shape, each.layout)[2:]
            for key, each in operands.items()
            if isinstance(each, Images)
        }
        self._is_tuned = is_tuned(shape)
        self.lanes = 1
        full = [strides_over(shape, each) for each in self._operands.values()]
        axes = merge_axes(Axis(shape[dim], tuple(steps[dim] for steps in full)) for dim in dims)
        least_rank = 1 if self._is_tuned else _GENERAL_RANK
        axes = [Axis(1, (0,) * len(full))] * (least_rank - len(axes)) + axes
        self.sizes = [axis.size for axis in axes]
        self.strides = {
            key: [axis.strides[position] for axis in axes]
            for position, key in enumerate(self._operands)
        }

    @property
    def count(self) -> int:
        """How many steps it takes, each of `lanes` elements."""
        return prod(self.sizes) // self.lanes

    def vectorize(self, *others: Walk) -> None:
        """Take several elements a step, if each array has them side by side or all the same."""
        strides: list[Mapping[str, Sequence[int]]]
        strides = [self._pixel_strides, *(walk.strides for walk in (*others, self))]
        arrays = [
            (each, tuple(step for steps in strides for step in steps.get(key, ())))
            for key, each in self._operands.items()
            if isinstance(each, Layout)
        ]
        self.lanes = lanes_for(self.sizes[-1], arrays) if self._is_tuned else 1

    def constants(self) -> dict[str, int]:
        label = self._label
        found = {f"{label}_count": self.count}
        found |= {f"{label}_size{dim}": size for dim, size in enumerate(self.sizes)}
        for key, steps in self.strides.items():
            found |= {f"{label}_{key}_stride{dim}": step for dim, step in enumerate(steps)}
        for key, (down, across) in self._pixel_strides.items():
            found |= {f"_{key}_down": down, f"_{key}_across": across}
        return found

    def locate(self, number: str) -> str:
        """Statements that define `<label>_<operand>`, the offsets of step `number`."""
        label, dims = self._label, range(len(self.sizes))
        lines = [f"Count {label}_at0 = {number} * {self.lanes};"]
        for dim in reversed(dims[1:]):
            lines.append(f"const Index {label}_at{dim} = {label}_at0 % (Count){label}_size{dim};")
            lines.append(f"{label}_at0 /= (Count){label}_size{dim};")
        for key in self.strides:
            terms = [f"(Index){label}_at{dim} * {label}_{key}_stride{dim}" for dim in dims]
            lines.append(f"const Index {label}_{key} = {' + '.join(terms)};")
        return "\n".join(lines)

    def loads(self, operands: Mapping[str, Operand], *others: Walk) -> str:
        """Statements that define `_<name>_pack`, a step's elements of each array that is read."""
        lines = []
        for key in walked(operands):
            lanes, offset = self._lanes_of(key), self._offset(key, others)
            if isinstance(operands[key], Layout | Update):
                lines.append(f"auto _{key}_pack = load<{lanes}>(_{key} + {offset});")
            elif type(operands[key]) is Bits:
                lines.append(f"auto _{key}_pack = load_bits<{lanes}>(_{key}, {offset});")
        return "\n".join(lines)

    def each_lane(self, body: str, operands: Mapping[str, Operand], *others: Walk) -> str:
        """Statements that run `body` on each of the loaded elements, and store what it assigns."""
        before, inside, gathers, after, last = [], [], [], [], []
        for key, operand in walked(operands).items():
            offset = self._offset(key, others)
            if isinstance(operand, Counter):
                step = f"{self._label}_{key}_stride{len(self.sizes) - 1}"
                moves = self._lanes_of(key) > 1  # or else the lanes can share what follows from it
                inside.append(f"const Index {key} = {offset}{f' + _lane * {step}' * moves};")
                continue
            lanes = self._lanes_of(key)
            element = f"_{key}_pack.lanes[_lane % {lanes}]"
            if isinstance(images := operands[key], Images):
                kind = images.pixels
                before.append(
                    f"Pack<{C_TYPES[operand.dtype]}, {lanes}> _{key}_packs[{kind}::COUNT];"
                )
                gathers.append(_GATHER.format(key=key, lanes=lanes, offset=offset, kind=kind))
            elif isinstance(operands[key], WriteBits):
                before.append(f"unsigned _{key}_pack = 0;")
                inside.append(f"bool {key};")
                after.append(f"_{key}_pack |= (unsigned){key} << _lane;")
                last.append(f"save_bits<{lanes}>(_{key}, {offset}, _{key}_pack);")
            elif isinstance(operands[key], Bits):
                inside.append(f"const bool {key} = _{key}_pack >> (_lane % {lanes}) & 1;")
            elif isinstance(operands[key], Layout | Update):
                inside.append(f"auto {key} = widen({element});")
            else:
                before.append(f"Pack<{C_TYPES[operand.dtype]}, {lanes}> _{key}_pack;")
                inside.append(f"{wide_type(operand.dtype)} {key};")
            if isinstance(operands[key], Write):
                after.append(f"store({element}, {key});")
                last.append(f"save(_{key} + {offset}, _{key}_pack);")
        loop = for_lanes(self.lanes, *inside, *gathers, "{", body, "}", *after)
        return "\n".join([*before, loop, *last])

    def _lanes_of(self, key: str) -> int:
        return self.lanes if self.strides[key][-1] else 1

    def _offset(self, key: str, others: Iterable[Walk]) -> str:
        return " + ".join(f"{walk._label}_{key}" for walk in (*others, self))
