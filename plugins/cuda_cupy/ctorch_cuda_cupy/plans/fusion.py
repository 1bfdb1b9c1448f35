"""The kernel of a group of pointwise nodes and reductions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod
from typing import Any

from ctorch.dispatch import Op, dtype, int16
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.plan import Node, Plan, Value, passes, values_in
from ctorch_cuda_cupy.generate.loops import elementwise, joined, reduction, walk_for
from ctorch_cuda_cupy.generate.operands import (
    BYTE,
    C_TYPES,
    Bits,
    Counter,
    Images,
    Number,
    Operand,
    Write,
    WriteBits,
    wide_type,
)
from ctorch_cuda_cupy.generate.rows import Columns, ColumnSum, PerRow, rowwise
from ctorch_cuda_cupy.generate.source import header
from ctorch_cuda_cupy.kernels.copies import as_number
from ctorch_cuda_cupy.kernels.formulas import TARGET, Body
from ctorch_cuda_cupy.kernels.views import pieces_of
from ctorch_cuda_cupy.plans import forms
from ctorch_cuda_cupy.plans.forms import PACK, RECIPES, UNPACK, UNPOOL, Form
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, planned


class _Kernel:
    """A group's source. Each part of it computes what it needs from the arrays and the totals."""

    def __init__(self, body: Plan, layouts: Sequence[Layout], results: Sequence[Layout]) -> None:
        self._body = body
        self._totals = [node for node in body.nodes if node.name in RECIPES]
        self._shape = forms.shape_of(body)
        self._names = {value: f"input{at}" for at, value in enumerate(body.inputs)}
        self._operands: dict[str, Operand] = dict(zip(self._names.values(), layouts, strict=True))
        self._names |= {node.result: f"reduced{at}" for at, node in enumerate(self._totals)}
        self._targets = {value: f"result{at}" for at, value in enumerate(body.outputs)}
        self._number_names: dict[tuple[str, dtype], str] = {}
        self.numbers: list[float] = []
        self._layouts = dict(zip(body.outputs, results, strict=True))
        self.written = _written(body, results)
        self._support = [header("arithmetic")]
        for node in body.nodes:
            if node.op is UNPACK:
                self._unpack(node)
            elif node.op is UNPOOL:
                self._unpool(node)
        form = forms.form_of(body.nodes, self._shape)
        assert form is not None
        loops = {
            Form.ELEMENTS: self._pool if forms.pools(body) else self._elements,
            Form.REDUCTION: self._reduction,
            Form.ROWS: self._rows,
        }
        self.launch = loops[form]()

    def _arrays(self) -> dict[str, Operand]:
        """The kernel's operands: the inputs, then the numbers, then the `written` arrays."""
        return self._operands | {self._targets[key]: each for key, each in self.written.items()}

    def _number(self, value: float, element: dtype) -> str:
        """C for a number that is given at launch, once however many passes use it."""
        number = as_number(value, element)
        key = repr(number), element
        if key not in self._number_names:
            self._number_names[key] = name = f"number{len(self.numbers)}"
            self._operands[name] = Number(element)
            self.numbers.append(number)
        return f"rounded<{C_TYPES[element]}>({self._number_names[key]})"

    def _input(self, value: Value) -> tuple[str, Layout]:
        layout = self._operands[self._names[value]]
        assert isinstance(layout, Layout)
        return self._names[value], layout

    def _unpack(self, node: Node) -> None:
        (name, layout), value = self._input(node["bits"]), node.result
        self._operands[name] = Bits(layout, dense(value.shape, value.dtype, value.order))
        self._names[value] = f"{wide_type(value.dtype)}({name})"

    def _pixels(self, template: str, node: Node, read: Value) -> tuple[str, str]:
        """A type from windows.cuh for a pooling that reads `read`, and C for the element's one."""
        self._support.append(header("windows"))
        self._operands |= {"y": Counter.along(2, 4), "x": Counter.along(3, 4)}
        self._operands["height"], self._operands["width"] = read.shape[2:]
        kind = f"{template}<{', '.join(str(size) for pair in node['window'] for size in pair)}>"
        return kind, f"{kind}{{y, x, height, width}}"

    def _unpool(self, node: Node) -> None:
        arrays = dict(map(self._input, node.operands))
        kind, cover = self._pixels("Cover", node, node["grad"])
        self._operands |= {name: Images(layout, kind) for name, layout in arrays.items()}
        total = f"{cover}.won({', '.join(arrays)})"
        self._names[node.result] = f"rounded<{C_TYPES[node.result.dtype]}>({total})"

    def _computed(self, values: Sequence[Value]) -> tuple[str, list[str]]:
        """Statements that compute `values`, and the C for each."""
        needed, nodes = set(values), []
        for node in reversed(self._body.nodes):
            if node.result in needed and node.result not in self._names:
                needed.update(node.operands)
                nodes.append(node)
        inputs = [each for each in self._names if each in needed]
        expression, given = passes.express(nodes[::-1], inputs, values, TARGET)
        names = [self._names[each] for each in inputs]
        names += map(self._number, given, expression.inputs[len(inputs) :])
        body = Body(expression, names)
        self._operands |= body.operands
        return body.statements, body.results

    def _assigning(self, results: Sequence[Value], sources: Sequence[Value] = ()) -> str:
        """A block that assigns each of `results` its own value, or that of one of `sources`."""
        statements, values = self._computed(sources or results)
        pairs = zip(results, values, strict=True)
        return f"{{ {statements} {' '.join(f'{self._targets[a]} = {b};' for a, b in pairs)} }}"

    def _merging(self, totals: Sequence[Node], total: str) -> tuple[str, str, str]:
        """The type of `total`, a block that sets `term`, and statements that name the results."""
        statements, inputs = self._computed([node["input"] for node in totals])
        kinds = [RECIPES[e.name].total.format(wide_type(e["input"].dtype)) for e in totals]
        terms = [
            RECIPES[node.name].term.replace("input", input).replace("Total", kind)
            for node, input, kind in zip(totals, inputs, kinds, strict=True)
        ]
        kind, term, parts = joined(list(zip(kinds, terms, strict=True)))
        lines = []
        for node, part in zip(totals, parts, strict=True):
            name, result = self._names[node.result], RECIPES[node.name].result
            result = re.sub(r"\btotal\b", part.replace("total", total), result)
            if "count" in result:
                correction = node["correction"] if node.name == "var" else 0
                count = max(prod(self._shape[dim] for dim in node["dims"]) - correction, 0)
                divisor = self._number(count, accumulation_dtype(node.result.dtype))
                result = result.replace("count", divisor)
            lines.append(f"const auto {name} = rounded<{C_TYPES[node.result.dtype]}>({result});")
        return kind, f"{{ {statements} term = {term}; }}", "\n".join(lines)

    def _elements(self) -> Routine:
        outputs, packed = self._body.outputs, _packed(self._body)
        source = self._assigning(outputs, [packed.get(each, each) for each in outputs])
        return elementwise("fused", self._shape, source, self._support, **self._arrays())

    def _pool(self) -> Routine:
        node = self._body.nodes[-1]
        kind, window = self._pixels("Window", node, node["input"])
        for value in self._body.inputs:
            name, layout = self._input(value)
            if prod(layout.shape[-2:]) > 1:
                images = layout.unsqueezed(*range(4 - len(layout.shape)))
                self._operands[name], self._names[value] = Images(images, kind), f"{name}(at)"
        statements, (pixel,) = self._computed([node["input"]])
        source = f"auto best = {window}.largest([&](int at) {{ {statements} return {pixel}; }});"
        for value, field in zip(values_in(node.results), ("value", "place"), strict=False):
            source += f" {self._targets[value]} = best.{field};"
        return elementwise("fused_pool", self._shape, source, self._support, **self._arrays())

    def _reduction(self) -> Routine:
        reduced, outputs = forms.reduced_values(self._body.nodes), self._body.outputs
        total, term, finish = self._merging(self._totals, "total")
        term += self._assigning([each for each in outputs if each not in reduced])
        finish += self._assigning([each for each in outputs if each in reduced])
        dims = [dim for dim, size in enumerate(self._totals[0].result.shape) if size == 1]
        recipe = total, term, finish, self._support
        return reduction("fused_reduction", self._shape, dims, *recipe, **self._arrays())

    def _rows(self) -> Routine:
        row, outputs = (*self._shape[:-1], 1), self._body.outputs
        sums = {node.result: node["input"] for node in self._totals if node.result.shape != row}
        # A reduction shares a pass over the row with all that have as many others before them.
        depths: dict[Value, int] = {}
        passes_by_depth: dict[int, list[Node]] = {}
        for node in self._body.nodes:
            depths[node.result] = max(depths.get(each, 0) for each in node.operands)
            if node.name in RECIPES and node.result not in sums:
                passes_by_depth.setdefault(depths[node.result], []).append(node)
                depths[node.result] += 1
        parts: list[str] = []
        for depth, totals in sorted(passes_by_depth.items()):
            total = f"total{depth}"
            kind, term, finish = self._merging(totals, total)
            parts.append(f"auto {total} = {kind}::none();")
            parts.append(Columns(f"{kind} term; {term} {total} = {total} + term;"))
            parts.append(f"{total} = over_row({total}); {finish}")
        per_row = [each for each in outputs if each.shape == row]
        if others := [each for each in outputs if each.shape != row]:
            parts.append(
                Columns(self._assigning(others, [sums.get(each, each) for each in others]))
            )
        parts.append(self._assigning(per_row))
        self.written |= {each: PerRow(self._layouts[each]) for each in per_row}
        for each in filter(sums.__contains__, outputs):  # these go last
            self.written[each] = ColumnSum(self.written.pop(each).layout)
        return rowwise("fused_rows", self._shape, parts, self._support, **self._arrays())


def _packed(body: Plan) -> dict[Value, Value]:
    """For each result that is bits, the result that they tell of."""
    return {node.result: node["input"] for node in body.nodes if node.op is PACK}


def _results(body: Plan) -> list[Layout]:
    return [dense(each.shape, each.dtype, each.order) for each in body.outputs]


def _written(body: Plan, results: Sequence[Layout]) -> dict[Value, Write | WriteBits]:
    packed, written = _packed(body), dict[Value, Write | WriteBits]()
    for value, layout in zip(body.outputs, results, strict=True):
        if source := packed.get(value):  # two-byte elements make a thread take eight, if it can
            written[value] = WriteBits(layout, dense(source.shape, int16, source.order))
        else:
            written[value] = Write(layout)
    return written


def fills_bytes(body: Plan, layouts: Sequence[Layout]) -> bool:
    """Whether each thread of a group that packs bits would have whole bytes of them to write."""
    arrays = [*layouts, *_written(body, _results(body)).values()]
    operands = {f"array{at}": each for at, each in enumerate(arrays)}
    walk = walk_for(forms.shape_of(body), operands)
    steps = [walk.strides[key][-1] for key, each in operands.items() if type(each) is WriteBits]
    return walk.lanes >= BYTE and all(steps)


def _packing_afterwards(body: Plan, *layouts: Layout) -> Routine:
    """For operands that lie worse than their specs tell, as at an odd address."""
    count = len(_packed(body))  # these are the last nodes, and the last results
    rest = Plan(body.inputs, body.nodes[:-count], body.outputs[:-count])
    compute, results = _plan(rest, *layouts), _results(rest)
    packs = []
    for node in body.nodes[-count:]:
        at = rest.outputs.index(node["input"])
        packs.append((_plan(Plan((node["input"],), (node,), (node.result,)), results[at]), at))

    def routine(body: Plan, *arrays: Any) -> list[Array]:
        made = compute(None, *arrays)
        return made + [pack(None, made[at])[0] for pack, at in packs]

    return routine


def _plan(body: Plan, *layouts: Layout) -> Routine:
    if len(body.nodes) > 1 and _packed(body) and not fills_bytes(body, layouts):
        return _packing_afterwards(body, *layouts)
    results = _results(body)
    kernel = _Kernel(body, layouts, results)
    launch, numbers = kernel.launch, kernel.numbers
    places = [body.outputs.index(each) for each in kernel.written]

    def routine(body: Plan, *arrays: Any) -> list[Array]:
        made = [empty(each) for each in results]
        launch(*arrays, *numbers, *[made[at] for at in places])
        return made

    return routine


def fused_kernel() -> Routine:
    """A kernel that takes a group's body and then its operands. It keeps the bodies alive."""
    return planned(_plan)


class Cat:
    """The kernel of a `cat`. Each of `bodies` is a loop that writes some pieces in their places."""

    def __init__(self, node: Node, bodies: Sequence[Plan]) -> None:
        self._node, self._bodies = node, bodies
        self.inputs = list(dict.fromkeys(each for body in bodies for each in body.inputs))
        self.spec = node.result.spec
        self.run = planned(self._plan)

    def _plan(self, *layouts: Layout) -> Routine:
        node, places = self._node, {value: at for at, value in enumerate(self.inputs)}
        whole, dim = dense(node.result.shape, node.result.dtype, node.result.order), node["dim"]
        lengths = [each.shape[dim] for each in node.operands]
        slices = dict(zip(node.operands, pieces_of(whole, dim, lengths), strict=True))
        loops = []
        for body in self._bodies:
            reads = [places[each] for each in body.inputs]
            parts, offsets = zip(*(slices[each] for each in body.outputs), strict=True)
            kernel = _Kernel(body, [layouts[at] for at in reads], parts)
            loops.append((kernel.launch, reads, kernel.numbers, offsets))

        def routine(*arrays: Array) -> Array:
            result = empty(whole)
            for launch, reads, numbers, offsets in loops:
                pieces = [result.pointer + offset for offset in offsets]
                launch(*[arrays[at] for at in reads], *numbers, *pieces)
            return result

        return routine


CAT = Op("fused_cat(inputs[]; cat)", lambda inputs, cat: cat.spec)
KERNELS = {CAT: lambda inputs, cat: cat.run(*inputs)}
