"""From a thread's number to the offset of its element in each operand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod

from ctorch.dispatch import Shape
from ctorch.dispatch.spec import Axis, merge_axes
from ctorch_cuda_cupy.generate.operands import C_TYPES, Counter, Operand, Update, Write, wide_type
from ctorch_cuda_cupy.runtime.arrays import ALIGNMENT, Layout

LANES = 4  # neighbours that a thread takes at once, where it can
# Below this many elements speed is the launch's, so all layouts share one general kernel.
_FEWEST_TUNED = 1 << 14
_GENERAL_RANK = 4


def walked(operands: Mapping[str, Operand]) -> dict[str, Layout | Counter]:
    """The operands that a loop steps through."""
    found = {
        key: each.layout if isinstance(each, Write) else each for key, each in operands.items()
    }
    return {key: each for key, each in found.items() if isinstance(each, Layout | Counter)}


def strides_over(shape: Shape, operand: Layout | Counter) -> Shape:
    """The operand's strides once it is broadcast to `shape`."""
    if isinstance(operand, Counter):
        return operand.strides
    steps = zip(operand.shape, operand.strides, strict=True)
    return (0,) * (len(shape) - len(operand.shape)) + tuple(0 if n == 1 else s for n, s in steps)


class Walk:
    """The dimensions `dims` of `shape`, outermost first, merged wherever all operands allow."""

    def __init__(
        self, label: str, shape: Shape, dims: Iterable[int], operands: Mapping[str, Operand]
    ) -> None:
        self._label = label
        self._operands = walked(operands)
        self._is_tuned = prod(shape) >= _FEWEST_TUNED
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

    def vectorize(self, *outer: Walk) -> None:
        """Take `LANES` elements a step, if each array has them side by side or all the same."""
        if not self._is_tuned or self.sizes[-1] % LANES:
            return
        for key, operand in self._operands.items():
            if isinstance(operand, Layout) and self.strides[key][-1]:
                steps = [step for walk in (*outer, self) for step in walk.strides[key]]
                alignment = min(ALIGNMENT, LANES * operand.dtype.itemsize)
                is_aligned = not any(step % LANES for step in steps[:-1])
                if steps[-1] != 1 or not is_aligned or operand.misalignment % alignment:
                    return
        self.lanes = LANES

    def constants(self) -> dict[str, int]:
        label = self._label
        found = {f"{label}_count": self.count}
        found |= {f"{label}_size{dim}": size for dim, size in enumerate(self.sizes)}
        for key, steps in self.strides.items():
            found |= {f"{label}_{key}_stride{dim}": step for dim, step in enumerate(steps)}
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

    def each_lane(self, body: str, operands: Mapping[str, Operand], *outer: Walk) -> str:
        """Statements that load the located step's elements, run `body` on each, and store."""
        before, inside, after, last = [], [], [], []
        for key, operand in walked(operands).items():
            offset = " + ".join(f"{walk._label}_{key}" for walk in (*outer, self))
            if isinstance(operand, Counter):
                step = f"{self._label}_{key}_stride{len(self.sizes) - 1}"
                inside.append(f"const Index {key} = {offset} + _lane * {step};")
                continue
            lanes = self.lanes if self.strides[key][-1] else 1
            pack, is_written = (
                f"Pack<{C_TYPES[operand.dtype]}, {lanes}>",
                isinstance(operands[key], Write),
            )
            element = f"_{key}_pack.lanes[_lane % {lanes}]"
            if is_written and not isinstance(operands[key], Update):
                before.append(f"{pack} _{key}_pack;")
                inside.append(f"{wide_type(operand.dtype)} {key};")
            else:
                before.append(f"{pack} _{key}_pack = *(const {pack}*)(_{key} + {offset});")
                inside.append(f"auto {key} = widen({element});")
            if is_written:
                after.append(f"store({element}, {key});")
                last.append(f"*({pack}*)(_{key} + {offset}) = _{key}_pack;")
        loop = ["#pragma unroll", f"for (int _lane = 0; _lane < {self.lanes}; ++_lane) {{"]
        return "\n".join([*before, *loop, *inside, "{", body, "}", *after, "}", *last])
