"""Rewriting a plan so that more of its work can share a loop.

Norms and biases become pointwise nodes and reductions. Every reduction keeps its dimensions, so
that no view stands between it and its readers. Casts beside a kernel become part of that kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from ctorch.dispatch import HALF_DTYPES, OPS, Op, Shape, Spec, float32
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch.dispatch.spec import broadcast_shapes, inverse_permutation
from ctorch.plan import Builder, Node, Plan, Value, map_values, passes, rewrite, values_in
from ctorch_cuda_cupy.kernels import softmax
from ctorch_cuda_cupy.plans import forms

Results = list[Value | None] | None

_RESHAPES = ("view", "permute")  # the views that show each element once


def _with_dtype(name: str) -> Op:
    """The op `name` with one more attribute: the dtype of its first result."""
    op = OPS[name]

    def rule(*arguments: Any) -> tuple[Spec, ...]:
        found = op.rule(*arguments[:-1])
        first, *rest = [found] if isinstance(found, Spec) else found
        return first._replace(dtype=arguments[-1]), *rest

    attributes = ", ".join([*op.attributes, "dtype"])
    return Op(f"mixed_{name}({', '.join(op.operands)}; {attributes})", rule)


_CROSS_ENTROPY = _with_dtype("cross_entropy")
_CROSS_ENTROPY_BACKWARD = _with_dtype("cross_entropy_backward")
KERNELS = {
    _CROSS_ENTROPY: softmax.cross_entropy,
    _CROSS_ENTROPY_BACKWARD: softmax.cross_entropy_backward,
}


def lower(plan: Plan) -> Plan:
    plan = rewrite(plan, _Lowering(plan).visit)
    return passes.remove_dead_code(passes.merge_duplicates(passes.simplify(plan)))


class _Lowering:
    def __init__(self, plan: Plan) -> None:
        self._users, self._kept = plan.users(), plan.kept
        self._builder = Builder()
        self._already_cast: dict[Value, Value] = {}  # what the only readers of a value will give
        # For an array of zeros with slices written to it: each one's start, stop and contents.
        self._pieces: dict[tuple[Value, Any, int], list[tuple[int, int, Value]]] = {}
        self._filled_values: set[Value] = set()  # those whose slices have all been written
        self._rules: dict[str, Callable[..., Results]] = {
            "layer_norm": self._layer_norm,
            "layer_norm_backward": self._layer_norm_backward,
            "batch_norm": self._batch_norm,
            "batch_norm_inference": self._batch_norm_inference,
            "batch_norm_backward": self._batch_norm_backward,
            "linear": self._biased,
            "conv2d": self._biased,
            "linear_backward": self._linear_backward,
            "cross_entropy": self._cross_entropy,
            "cross_entropy_backward": self._cross_entropy_backward,
            "contiguous": self._contiguous,
            "write": self._write,
            **dict.fromkeys(_RESHAPES, self._reshaped),
        }

    def visit(self, builder: Builder, node: Node, arguments: tuple[Any, ...]) -> Results:
        self._builder = builder
        if node.name in forms.RECIPES and not node["keepdim"]:
            kept = builder.call(node.op, *arguments[:2], True, *arguments[3:])
            return [builder.call("view", kept, node.result.shape)]
        if not all(each.nbytes and each.dtype.is_floating_point for each in node.operands[:1]):
            return None
        if node.name == "cast" and arguments[0] in self._already_cast:
            return [self._like(self._already_cast[arguments[0]], node.result)]
        if node.op.operands[:2] == ("params", "grads"):
            return self._step(node, *arguments)
        if node.name in self._rules:
            return self._rules[node.name](node, *arguments)
        return self._without_expansions(node, arguments) if node.is_pointwise else None

    def _call(self, name: str, *arguments: Any) -> Value:
        return self._builder.call(name, *arguments)

    def _wide(self, value: Value) -> Value:
        element = accumulation_dtype(value.dtype)
        return value if value.dtype is element else self._call("cast", value, element)

    def _like(self, value: Value, model: Value) -> Value:
        """`value` in the dtype and the layout of `model`. A loop writes whichever it is told to."""
        if value.spec == model.spec:
            return value
        result = Value(model.spec, model.device)
        self._builder.add(Node(OPS["cast"], (value, model.dtype), (result,)))
        return result

    def _affine(self, value: Value, weight: Value | None, bias: Value | None) -> Value:
        value = self._call("mul", value, self._wide(weight)) if weight else value
        return self._call("add", value, self._wide(bias)) if bias else value

    def _layer_norm(
        self, node: Node, input: Value, weight: Value | None, bias: Value | None, eps: float
    ) -> Results:
        call, last, x = self._call, (len(input.shape) - 1,), self._wide(input)
        mean = call("mean", x, last, True)
        centred = call("sub", x, mean)
        variance = call("mean", call("mul", centred, centred), last, True)
        rstd = call("rsqrt", call("add", variance, float(eps)))
        result = self._like(self._affine(call("mul", centred, rstd), weight, bias), node.result)
        return [result, *(call("view", each, input.shape[:-1]) for each in (mean, rstd))]

    def _layer_norm_backward(
        self, node: Node, grad: Value, input: Value, weight: Value | None, *saved: Any
    ) -> Results:
        *leading, last = range(len(input.shape))
        if not leading:
            return None
        call, grad = self._call, self._wide(grad)
        mean, rstd = (call("view", each, (*input.shape[:-1], 1)) for each in saved[:2])
        normal = call("mul", call("sub", self._wide(input), mean), rstd)
        scaled = self._affine(grad, weight, None)
        shift = call("mean", scaled, (last,), True)
        tilt = call("mean", call("mul", scaled, normal), (last,), True)
        residual = call("sub", call("sub", scaled, shift), call("mul", normal, tilt))
        result = self._like(call("mul", residual, rstd), node.result)
        sums = [
            call("sum", each, tuple(leading), True) for each in (call("mul", grad, normal), grad)
        ]
        return [result, *(call("view", each, input.shape[-1:]) for each in sums)]

    def _per_channel(self, input: Value, *values: Value | None) -> list[Any]:
        shape = (1, input.shape[1], *[1] * (len(input.shape) - 2))
        return [each and self._call("view", each, shape) for each in values]

    def _scales(self, weight: Value | None, variance: Value, eps: float) -> tuple[Value, Value]:
        """The reciprocal of the deviation, and that times the weight."""
        rstd = self._call("rsqrt", self._call("add", self._wide(variance), float(eps)))
        return rstd, self._affine(rstd, weight, None)

    def _normalised(self, node: Node, input: Value, *channels: Any, eps: float) -> Value:
        weight, bias, mean, variance = channels
        centred = self._call("sub", self._wide(input), self._wide(mean))
        _, scale = self._scales(weight, variance, eps)
        return self._like(self._affine(centred, scale, bias), node.result)

    def _batch_norm(self, node: Node, input: Value, weight: Any, bias: Any, eps: float) -> Results:
        x, dims = self._wide(input), _other_dims(input)
        moments = self._call("mean", x, dims, True), self._call("var", x, dims, True, 0)
        parameters = self._per_channel(input, weight, bias)
        result = self._normalised(node, input, *parameters, *moments, eps=eps)
        return [result, *(self._call("view", each, input.shape[1:2]) for each in moments)]

    def _batch_norm_inference(self, node: Node, input: Value, *others: Any) -> Results:
        channels = self._per_channel(input, *others[:-1])
        return [self._normalised(node, input, *channels, eps=others[-1])]

    def _batch_norm_backward(self, node: Node, grad: Value, input: Value, *others: Any) -> Results:
        call, dims, grad = self._call, _other_dims(input), self._wide(grad)
        weight, mean, variance = self._per_channel(input, *others[:-1])
        share = 1 / prod(input.shape[dim] for dim in dims)
        rstd, scale = self._scales(weight, variance, others[-1])
        centred = call("sub", self._wide(input), mean)
        grad_bias = call("sum", grad, dims, True)
        grad_weight = call("mul", call("sum", call("mul", grad, centred), dims, True), rstd)
        shift, tilt = (
            call("mul", grad_bias, share),
            call("mul", call("mul", grad_weight, rstd), share),
        )
        residual = call("sub", call("sub", grad, shift), call("mul", centred, tilt))
        result = self._like(call("mul", residual, scale), node.result)
        return [
            result,
            *(call("view", each, input.shape[1:2]) for each in (grad_weight, grad_bias)),
        ]

    def _biased(
        self, node: Node, input: Value, weight: Value, bias: Any, *settings: Any
    ) -> Results:
        """Leave the bias to the loops that read the result, where it costs nothing."""
        result = node.result
        if bias is None or not (node.name == "conv2d" or self._is_computed_on(result)):
            return None
        plain = Value(result.spec, result.device)
        self._builder.add(Node(node.op, (input, weight, None, *settings), (plain,)))
        bias = self._per_channel(result, bias)[0] if node.name == "conv2d" else bias
        return [self._like(self._call("add", plain, bias), result)]

    def _is_computed_on(self, value: Value) -> bool:
        """Whether only pointwise arithmetic reads `value`, or its casts."""
        return value not in self._kept and all(
            self._is_computed_on(each.result) if each.name == "cast" else forms.is_pointwise(each)
            for each in self._users[value]
        )

    def _linear_backward(self, node: Node, grad: Value, *others: Any) -> Results:
        """Leave the bias's gradient to the loop that makes `grad`."""
        *operands, (*needs, needs_bias) = others
        if not needs_bias or len(grad.shape) < 2:
            return None
        sums = self._call("sum", grad, tuple(range(len(grad.shape) - 1)), True)
        products = self._builder.emit(node.op, grad, *operands, (*needs, False))
        return [*products[:2], self._call("view", sums, grad.shape[-1:])]

    def _narrow(self, value: Value) -> Value | None:
        """The half-precision array that `value` is an exact copy of, if there is one."""
        node = self._builder.producers.get(value)
        if node is None or not (node.is_view or node.name == "cast"):
            return None
        source, *attributes = node.arguments
        if node.is_view:
            narrow = self._narrow(source)
            return narrow and self._builder.call(node.op, narrow, *attributes)
        is_widened = source.dtype in HALF_DTYPES and value.dtype is float32
        return source if is_widened and source.spec.strides == value.spec.strides else None

    def _cross_entropy(self, node: Node, input: Value, *others: Any) -> Results:
        if (narrow := self._narrow(input)) is None:
            return None
        return list(self._builder.emit(_CROSS_ENTROPY, narrow, *others, input.dtype))

    def _cross_entropy_backward(
        self, node: Node, grad: Value, input: Value, *others: Any
    ) -> Results:
        if (narrow := self._narrow(input)) is None:
            return None
        is_narrowed = node.result not in self._kept and all(
            each.name == "cast" and each.result.dtype is narrow.dtype
            for each in self._users[node.result]
        )
        element = narrow.dtype if is_narrowed else input.dtype
        result = self._builder.call(_CROSS_ENTROPY_BACKWARD, grad, narrow, *others, element)
        wide = self._like(result, node.result)
        if is_narrowed:
            self._already_cast[wide] = result
        return [wide]

    def _contiguous(self, node: Node, input: Value) -> Results:
        """Copy first and transpose afterwards, so that the copy can join the loop before it."""
        turn = self._builder.producers.get(input)
        if turn is None or turn.name != "permute" or not turn.arguments[0].is_dense:
            return [self._like(input, node.result)]
        source, order = turn.arguments
        model = Value(Spec.dense(source.shape, source.dtype, order), source.device)
        return [self._call("permute", self._like(source, model), order)]

    def _step(self, node: Node, params: list[Value], grads: list[Value], *others: Any) -> Results:
        """An optimizer walks a gradient as its parameter lies, so let its loop write it so."""
        alike = [
            self._like(grad, param) if param.is_dense and grad.dtype is param.dtype else grad
            for grad, param in zip(grads, params, strict=True)
        ]
        return list(self._builder.emit(node.op, params, alike, *others))

    def _reshaped(self, node: Node, input: Value, *_: Any) -> Results:
        """Views and transposes that lead back to a value's own layout are that value."""
        if input.spec != node.operands[0].spec:
            return None
        while input.spec != node.result.spec:
            earlier = self._builder.producers.get(input)
            if earlier is None or earlier.name not in _RESHAPES:
                return None
            input = earlier.arguments[0]
        return [input]

    def _write(self, node: Node, target: Value, source: Value, steps: Any) -> Results:
        """Make a `cat` of slices that are written, or added, to zeros, as `split`'s gradient is.

        The slices may be those of a reshaped or transposed view, and so may a later write to all.
        """
        is_slice = bool(steps) and steps[-1][0] == "slice"
        way = steps[:-1] if is_slice else steps
        if not target.is_dense or any(name not in _RESHAPES for name, _ in way):
            return None
        if not is_slice:
            return self._filled(target, way, source) if target in self._filled_values else None
        dim, start, stop, step = steps[-1][1]
        producers = self._builder.producers
        zeros, total = producers.get(target), producers.get(source)
        is_zero = zeros is not None and zeros.name == "full" and zeros["value"] == 0
        pieces = [] if is_zero else self._pieces.get((target, way, dim))
        if pieces is None or step != 1 or any(a < stop and start < b for a, b, _ in pieces):
            return None
        is_sum = total is not None and total.name == "add" and len(total.operands) == 2
        if total and is_sum and self._is_view(total.operands[0], target, steps):
            source = total.operands[1]
        whole = self._views(target, way)[-1].shape
        shape = (*whole[:dim], stop - start, *whole[dim + 1 :])
        if (source.shape, source.dtype) != (shape, target.dtype):
            return None
        pieces = sorted([*pieces, (start, stop, source)], key=lambda piece: piece[0])
        if sum(b - a for a, b, _ in pieces) == whole[dim]:
            return self._filled(target, way, self._call("cat", [each for *_, each in pieces], dim))
        result = self._builder.call(node.op, target, source, steps)
        self._pieces[result, way, dim] = pieces
        return [result]

    def _views(self, value: Value, steps: Any) -> list[Value]:
        """`value`, and what each of `steps` makes of it in turn."""
        views = [value]
        for name, attributes in steps:
            views.append(self._call(name, views[-1], *attributes))
        return views

    def _is_view(self, view: Value, base: Value, steps: Any) -> bool:
        """Whether `steps` lead from `base` to `view`."""
        for name, attributes in reversed(steps):
            node = self._builder.producers.get(view)
            if node is None or (node.name, node.arguments[1:]) != (name, tuple(attributes)):
                return False
            view = node.arguments[0]
        return view is base

    def _filled(self, target: Value, steps: Any, source: Value) -> Results:
        """`target` once `source` is in the view of all of it that `steps` lead to."""
        *earlier, last = self._views(target, steps)
        if (source.shape, source.dtype) != (last.shape, last.dtype):
            return None
        result = self._like(source, last)
        for (name, (attribute,)), before in reversed(list(zip(steps, earlier, strict=True))):
            undoing = before.shape if name == "view" else inverse_permutation(attribute)
            result = self._call(name, result, undoing)
        self._filled_values.add(result)
        return [result]

    def _without_expansions(self, node: Node, arguments: tuple[Any, ...]) -> Results:
        """A loop broadcasts for itself."""

        def source(value: Value) -> Value:
            view = self._builder.producers.get(value)
            return view.arguments[0] if view is not None and view.name == "expand" else value

        sources = map_values(source, arguments)
        shape = broadcast_shapes(*(each.shape for each in values_in(sources)))
        if sources == arguments or shape != node.result.shape or not forms.is_pointwise(node):
            return None
        result = Value(node.result.spec, node.result.device)
        return list(self._builder.add(Node(node.op, sources, (result,))))


def _other_dims(input: Value) -> Shape:
    return (0, *range(2, len(input.shape)))
