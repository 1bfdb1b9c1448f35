"""Functions with hand-written derivatives, under the transforms.

Each level takes its own wrappers off the inputs, and applies the function again to what is left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.custom import FunctionCtx, apply_custom, record_custom
from ctorch.frontend.core.modes import is_grad_enabled, set_grad_enabled
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.core.wrappers import innermost_handler
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.transforms.batching import Batched, dim_of_each_leaf, vmap
from ctorch.frontend.transforms.forward import Dual
from ctorch.frontend.transforms.reverse import Tracked


class Definition(NamedTuple):
    """The methods of an `autograd.Function`. Without `setup_context`, `forward` takes `ctx`."""

    name: str
    forward: Callable[..., Any]
    setup_context: Callable[..., None] | None
    backward: Callable[..., Any]
    jvp: Callable[..., Any]
    vmap: Callable[..., Any] | None


class VmapInfo(NamedTuple):
    """What a function's own `vmap` rule is told about the call."""

    batch_size: int
    randomness: str


def apply(function: Definition, inputs: Sequence[Any]) -> Any:
    """The outputs of `function`, with whatever derivatives its `inputs` call for."""
    level = innermost_handler(inputs)
    if isinstance(level, Dual):
        return _with_tangents(level, function, inputs)
    setup = function.setup_context
    if setup is None:
        return apply_custom(function.name, inputs, function.forward, function.backward, exact=False)
    if isinstance(level, Tracked):
        return _tracked(level, function, setup, inputs)
    if isinstance(level, Batched):
        dims = tuple(0 if level.owns(each) else None for each in inputs)
        if function.vmap:
            return _by_own_rule(level, function.vmap, dims, inputs)
        if any(isinstance(each, Tensor) and is_differentiated(each) for each in inputs):
            outputs = apply(_mapped(function, setup, dims, level.randomness), level.unwrap(inputs))
            return containers.tree_map_only(Tensor, level.of, outputs)

    def forward(ctx: FunctionCtx, *inputs: Any) -> Any:
        outputs = function.forward(*inputs)
        setup(ctx, inputs, outputs)
        return outputs

    return apply_custom(function.name, inputs, forward, function.backward, exact=False)


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def _tracked(
    level: Tracked, function: Definition, setup: Callable[..., None], inputs: Sequence[Any]
) -> Any:
    parts = level.unwrap(inputs)
    if not level.is_recording:
        return apply(function, parts)
    with set_grad_enabled(level.outer_grad and is_grad_enabled()):
        below = apply(function, parts)
    wrappers = {
        id(part): each for part, each in zip(parts, inputs, strict=True) if part is not each
    }
    outputs = containers.tree_map_only(Tensor, lambda x: wrappers.get(id(x), level.of(x)), below)

    def forward(ctx: FunctionCtx, *inputs: Any) -> Any:
        setup(ctx, inputs, outputs)
        return outputs

    return record_custom(
        function.name, inputs, forward, function.backward, exact=False, level=level
    )


def _with_tangents(level: Dual, function: Definition, inputs: Sequence[Any]) -> Any:
    primals = level.unwrap(inputs)
    if not level.is_open:
        return apply(function, primals)
    if function.setup_context is None:
        ctx, returned = _keeping_the_context(function, primals)
    else:
        returned = apply(function, primals)
        ctx = FunctionCtx(tuple(map(level.owns, inputs)))
        function.setup_context(ctx, tuple(primals), returned)
    if ctx._dirty:
        level.refuse(f"{function.name}, which writes to an input")
    ctx._tensors = ctx._for_forward or ctx._tensors
    tangents = [
        level.tangent_of(each)
        if level.owns(each) or (isinstance(each, Tensor) and ctx._materialize)
        else None
        for each in inputs
    ]
    outputs, moves = _as_tuple(returned), _as_tuple(function.jvp(ctx, *tangents))
    if len(moves) != len(outputs):
        raise RuntimeError(
            f"{function.name}: jvp returned {len(moves)} tangents for {len(outputs)} outputs"
        )
    duals = tuple(
        output
        if move is None or any(output is each for each in ctx._constant)
        else level.pair(function.name, output, move)
        for output, move in zip(outputs, moves, strict=True)
    )
    return duals if isinstance(returned, tuple) else duals[0]


def _keeping_the_context(function: Definition, inputs: Sequence[Any]) -> tuple[FunctionCtx, Any]:
    """Apply a function whose `forward` takes `ctx`, and copy that before recording empties it."""
    kept, bare = FunctionCtx(()), list[Any]()

    def forward(ctx: FunctionCtx, *inputs: Any) -> Any:
        outputs = function.forward(ctx, *inputs)
        vars(kept).update(vars(ctx))
        bare.extend(_as_tuple(outputs))
        return outputs

    returned = apply(function._replace(forward=forward), inputs)
    recorded = dict(zip(map(id, bare), _as_tuple(returned), strict=True))
    for name in ("_tensors", "_for_forward", "_constant"):
        setattr(kept, name, tuple(recorded.get(id(each), each) for each in getattr(kept, name)))
    return kept, returned


def _by_own_rule(
    level: Batched, rule: Callable[..., Any], dims: tuple[int | None, ...], inputs: Sequence[Any]
) -> Any:
    returned, out_dims = rule(VmapInfo(level.size, level.randomness), dims, *level.unwrap(inputs))
    outputs, form = containers.tree_flatten(returned)
    pairs = zip(outputs, dim_of_each_leaf("out_dims", out_dims, returned), strict=True)
    return form.unflatten(x if dim is None else level.of(x.movedim(dim, 0)) for x, dim in pairs)


def _mapped(
    function: Definition, setup: Callable[..., None], dims: tuple[int | None, ...], randomness: str
) -> Definition:
    """`function` for whole batches, which its inputs have along `dims`.

    It saves all inputs and outputs, from which each derivative sets up one sample's context.
    """

    def over_samples(method: Callable[..., Any], in_dims: Any, *arguments: Any) -> Any:
        """`vmap` for a method whose results need not all be tensors."""
        results: list[Any] = []

        def tensors(*samples: Any) -> Any:
            results.append(method(*samples))
            return [each for each in containers.tree_leaves(results) if isinstance(each, Tensor)]

        batches = iter(vmap(tensors, in_dims, 0, randomness)(*arguments))
        return containers.tree_map_only(Tensor, lambda _: next(batches), results[0])

    def with_context(
        method: Callable[..., Any], ctx: Any, values: tuple[Any, ...], value_dims: Sequence[Any]
    ) -> Any:
        def on_sample(inputs: Any, outputs: Any, values: Any) -> Any:
            sample = FunctionCtx(ctx.needs_input_grad)
            setup(sample, inputs, outputs)
            return method(sample, inputs, *values)

        saved = iter(ctx.saved_tensors)
        inputs, outputs = ctx.form.unflatten(next(saved) if x is Tensor else x for x in ctx.leaves)
        output_dims = containers.tree_map(lambda x: 0 if isinstance(x, Tensor) else None, outputs)
        pairs = zip(values, value_dims, strict=True)
        in_dims = dims, output_dims, tuple(None if x is None else dim for x, dim in pairs)
        return over_samples(on_sample, in_dims, inputs, outputs, values)

    def save_all(ctx: Any, inputs: tuple[Any, ...], returned: Any) -> None:
        leaves, ctx.form = containers.tree_flatten((inputs, returned))
        ctx.leaves = [Tensor if isinstance(each, Tensor) else each for each in leaves]
        ctx.save_for_backward(*(each for each in leaves if isinstance(each, Tensor)))

        def mark(inputs: Any, outputs: Any) -> None:
            sample = FunctionCtx(ctx.needs_input_grad)
            setup(sample, inputs, outputs)
            if sample._dirty:
                raise RuntimeError(f"{function.name}: a write to an input needs a vmap rule")
            pairs = zip(_as_tuple(returned), _as_tuple(outputs), strict=True)
            constant = set(map(id, sample._constant))
            ctx.mark_non_differentiable(*(whole for whole, one in pairs if id(one) in constant))
            ctx.set_materialize_grads(sample._materialize)

        output_dims = containers.tree_map(lambda x: 0 if isinstance(x, Tensor) else None, returned)
        over_samples(mark, (dims, output_dims), inputs, returned)

    def jvp(ctx: FunctionCtx, inputs: Any, *tangents: Any) -> Any:
        ctx._tensors = ctx._for_forward or ctx._tensors
        return function.jvp(ctx, *tangents)

    def sample_backward(ctx: FunctionCtx, inputs: Any, *grads: Any) -> Any:
        found = function.backward(ctx, *grads)
        pairs = zip(found if isinstance(found, list) else _as_tuple(found), inputs, strict=False)
        return [None if grad is None else grad.sum_to_size(each.shape) for grad, each in pairs]

    def backward(ctx: FunctionCtx, *grads: Any) -> Any:
        pairs = zip(with_context(sample_backward, ctx, grads, [0] * len(grads)), dims, strict=False)
        return [grad.sum(0) if grad is not None and dim is None else grad for grad, dim in pairs]

    return Definition(
        function.name,
        lambda *inputs: over_samples(function.forward, dims, *inputs),
        save_all,
        backward,
        lambda ctx, *tangents: with_context(jvp, ctx, tangents, dims),
        None,
    )
