"""Going through a lowered plan with stand-ins for its arrays, to see what the kernels launch."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctorch import plan
from ctorch.dispatch import ALL_DTYPES, span
from ctorch.dispatch.registry import key_for
from ctorch.plan import Node, Plan, Value, passes

from ..kernels.elementwise import reductions, sampling
from ..kernels.elementwise.pointwise import assign
from ..kernels.layers.batch_norm import batch_moments
from ..kernels.loops.maps import plan_map
from ..kernels.loops.reduce import plan_reduction
from ..kernels.loops.walks import Array, Operand, Shape
from ..kernels.matmul.epilogues import Epilogue
from ..runtime import recorder
from ..runtime.arrays import empty
from .expressions import express
from .lowering import HEADS, is_reduction, listing_plugins
from .tape import Buffer, Tape

_PARTS: dict[str, Callable[..., Any]] = {
    "dropout_mask": sampling.dropout_mask,
    "batch_moments": batch_moments,
}


class Recorded(NamedTuple):
    node: Node
    steps: range | None  # its part of the tape; None if Python has to run it


class Recording:
    """The `tape` of a plan, what became of its `nodes`, and the stand-in of each value."""

    def __init__(self, lowered: Plan, kernels: Mapping[str, Callable[..., Any]]) -> None:
        self.tape = Tape(lowered.rounds_like_eager)
        self.nodes: list[Recorded] = []
        self.arrays: dict[Value, Array] = dict(lowered.constants)
        self._kernels: dict[str, Callable[..., Any]] = {**kernels, **_PARTS}
        self._spares, owners = passes.spare_operands(lowered), passes.memory_of(lowered.nodes)
        self._exact = {owners.get(each, each) for each in lowered.outputs}
        self.foreign: dict[Value, None] = {}  # what the nodes that Python runs make
        with recorder.recording(self.tape):
            self.arrays.update({each: self._stand_in(each) for each in lowered.inputs})
            if lowered.is_inference:
                self.tape.steady = {
                    self.buffer_of(each) for each in lowered.inputs if each.is_dense
                }
            for node in lowered.nodes:
                self._record(node)

    def buffer_of(self, value: Value) -> Buffer | None:
        return self.tape.place_of(self.arrays[value]).buffer

    def _record(self, node: Node) -> None:
        start, copies = len(self.tape.steps), len(self.tape.copies)
        try:
            results = self._results(node)
        except recorder.UnrecordableError:
            results = NotImplemented
        steps: range | None = range(start, len(self.tape.steps))
        if results is NotImplemented:
            del self.tape.steps[start:]
            while len(self.tape.copies) > copies:
                self.tape.copies.popitem()
            steps, results = None, [each and self._stand_in(each) for each in node.results]
            self.foreign |= {} if node.op.mutated else dict.fromkeys(plan.values_in(node.results))
        if node.op.mutated:
            results = [self.arrays[each] for each in node.targets]
        for value, array in zip(node.results, results, strict=True):
            if value is not None:
                self.arrays[value] = array
        self.nodes.append(Recorded(node, steps))

    def _results(self, node: Node) -> Any:
        arguments = plan.map_values(self.arrays.__getitem__, node.arguments)
        if node.is_view:
            return [_viewed(arguments[0], node.result, ((node.name, arguments[1:]),))]
        if node.name == "empty":
            return [self._stand_in(node.result)]
        if any(each.dtype not in ALL_DTYPES for each in node.operands):
            return NotImplemented  # the loops here know only the widths and kinds of those
        if node.name == "write":
            return assign(_viewed(arguments[0], node.result, arguments[2]), arguments[1])
        if node.name in ("clone", "contiguous"):
            return [self._copied(arguments[0], node.result)]
        if node.body is not None:
            first, last = node.body.nodes[0], node.body.nodes[-1]
            if first.name in HEADS:
                return self._with_epilogue(node)
            return [self._reduce(node)] if is_reduction(last) else self._map(node)
        kernel = self._kernels.get(node.name)
        if (
            kernel is None
            or node.is_pointwise
            or node.name == "cast"
            or node.name in reductions.RULES
        ):
            return NotImplemented
        if node.name not in _PARTS and "cpu_numba" not in listing_plugins(node):
            return NotImplemented
        results = kernel(*arguments)
        if results is NotImplemented or node.op.mutated:
            return results
        pairs = zip(results if isinstance(results, tuple) else [results], node.results, strict=True)
        return [value and self._conformed(array, value) for array, value in pairs]

    def _map(self, node: Node) -> list[Array]:
        assert node.body is not None
        expression, inputs = express(node.body.nodes, node.body.outputs)
        arrays, shape = self._arrays_of(node, inputs), node.result.shape
        # An operand that nothing needs afterwards is still in the cache.
        spare = self._spares.get(node)
        is_reused = spare and spare not in self.foreign and node.result not in self._exact
        out = self.arrays[spare] if spare and is_reused else self._stand_in(node.result)
        operands = _operands(arrays, shape), _operands([out], shape)
        plan_map(expression, shape, *operands, expression.cycles)(*arrays, out)
        return [out]

    def _with_epilogue(self, node: Node) -> list[Array]:
        assert node.body is not None
        head, *rest = node.body.nodes
        expression, (_, *inputs) = express(rest, node.body.outputs, [head.result])
        outputs = list(map(self._stand_in, plan.values_in(node.results)))
        epilogue = Epilogue(expression, self._arrays_of(node, inputs), outputs)
        arguments = plan.map_values(lambda each: self._arrays_of(node, [each])[0], head.arguments)
        if self._kernels[head.name](*arguments, epilogue=epilogue) is NotImplemented:
            return NotImplemented
        return outputs

    def _reduce(self, node: Node) -> Array:
        assert node.body is not None
        *nodes, last = node.body.nodes
        source, dims = last["input"], last["dims"]
        # The first input guides the walk, and sets the width of the vectors.
        guides = [each for each in node.body.inputs if each.spec[:2] == source.spec[:2]]
        expression, inputs = express(nodes, [source], guides[:1])
        arrays, out = self._arrays_of(node, inputs), self._stand_in(node.result)
        kept = tuple(1 if dim in dims else size for dim, size in enumerate(source.shape))
        divisor = math.prod(source.shape[dim] for dim in dims) if last.name == "mean" else 1
        operands = _operands(arrays, source.shape), _operands([out.reshape(kept)], source.shape)
        is_small = math.prod(source.shape) < reductions.SMALLEST
        rules = reductions.RULES if source.dtype.is_floating_point else reductions.INTEGER_RULES
        rule = rules[last.name]._replace(terms=expression, widens=is_small)
        plan_reduction(rule, source.shape, *operands, divisor)(*arrays, out)
        return out

    def _arrays_of(self, node: Node, inputs: Sequence[Value | Array]) -> list[Array]:
        assert node.body is not None
        outer = dict(zip(node.body.inputs, node.operands, strict=True))
        return [self.arrays[outer[each]] if isinstance(each, Value) else each for each in inputs]

    def _conformed(self, array: Array, value: Value) -> Array:
        """A kernel's result, with the plan's strides. An output's memory holds nothing else."""
        buffer, strides = self.tape.place_of(array).buffer, byte_strides(value)
        fits = all(
            n == 1 or a == b for n, a, b in zip(value.shape, array.strides, strides, strict=True)
        )
        is_whole = buffer is not None and buffer.stand_in.nbytes == value.nbytes
        return (
            array if fits and (is_whole or value not in self._exact) else self._copied(array, value)
        )

    def _copied(self, array: Array, value: Value) -> Array:
        copy = self._stand_in(value)
        assign(copy, array)
        return copy

    def _stand_in(self, value: Value) -> Array:
        if value.is_dense:
            return empty(value.shape, value.dtype.numpy, byte_strides(value))
        memory = empty(span(value.shape, value.spec.strides), value.dtype.numpy)
        return np.ndarray(value.shape, memory.dtype, memory, 0, byte_strides(value))


def byte_strides(value: Value) -> Shape:
    return tuple(stride * value.dtype.itemsize for stride in value.spec.strides)


def _viewed(array: Array, like: Value, steps: Any) -> Array:
    return plan.viewed(array, key_for(like.device, like.dtype), steps)


def _operands(arrays: Sequence[Array], shape: Shape) -> list[Operand]:
    return [Operand(each.itemsize, np.broadcast_to(each, shape).strides) for each in arrays]
