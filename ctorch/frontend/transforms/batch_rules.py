"""How each op runs on a whole batch at once. The batch is always the first dimension.

A rule gets a `Batch` and the op's arguments by name, with the parts in place of batched tensors.
It returns results that have the batch dimension, or `NotImplemented` for the op's decomposition.
An op with no rule here is decomposed if that is how it is differentiated, and is otherwise run on
each sample in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.shape.joining import stack
from ctorch.frontend.tensor import Tensor


@dataclass
class Batch:
    """A call of `op` on `size` samples. `batched` has the ids of the tensors that hold them all."""

    op: Operation
    size: int
    batched: Collection[int]
    arguments: dict[str, Any]

    def has(self, *names: str) -> bool:
        """Whether any of these operands differs between the samples."""
        operands = containers.tree_leaves([self.arguments[name] for name in names])
        return any(id(each) in self.batched for each in operands)

    def spread(self, value: Any) -> Any:
        """`value` with a batch dimension on each tensor, along which shared ones repeat."""
        if type(value) is list:
            return [self.spread(each) for each in value]
        if not isinstance(value, Tensor) or id(value) in self.batched:
            return value
        return value.expand(self.size, *value.shape)

    def aligned(self, value: Any, ndim: int) -> Any:
        """`value`, ready to broadcast with a batch of samples that have `ndim` dimensions."""
        if id(value) not in self.batched or value.ndim > ndim:
            return value
        return value.view(self.size, *[1] * (ndim + 1 - value.ndim), *value.shape[1:])

    def ndim(self, value: Tensor) -> int:
        """The number of dimensions of one sample."""
        return value.ndim - (id(value) in self.batched)

    def operands(self, change: Callable[[Any], Any]) -> dict[str, Any]:
        """Each operand by name, after `change`."""
        return {name: change(self.arguments[name]) for name in self.op.operands}

    def run(self, **changes: Any) -> Any:
        """Run the op with some arguments replaced."""
        return redispatch(self.op, *{**self.arguments, **changes}.values())


Rule: TypeAlias = Callable[..., Any]
RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def rule_for(op: Operation) -> Rule:
    """The function that runs `op` on a batch."""
    if op.name in RULES:
        return RULES[op.name]
    if op.pointwise:
        return _broadcasting
    is_defined_by_others = op.decomposition is not None and op.gradient is None
    return _decomposed if is_defined_by_others else _each_in_turn


@_rule("mixed_cross_entropy")
@_rule("batch_norm cell_argmax cross_entropy grid_sample group_norm gru index_select lstm nll_loss")
def _decomposed(batch: Batch, **_: Any) -> Any:
    return NotImplemented


def _each_in_turn(batch: Batch, **_: Any) -> Any:
    def result(index: int) -> Any:
        def sample(value: Any) -> Any:
            return value[index] if id(value) in batch.batched else value

        return batch.run(**batch.operands(lambda each: containers.tree_map(sample, each)))

    results = map(result, range(batch.size))
    return containers.tree_map(lambda *each: None if each[0] is None else stack(each), *results)


@_rule("solve solve_triangular")
def _broadcasting(batch: Batch, **arguments: Any) -> Any:
    ndim = max(batch.ndim(each) for each in arguments.values() if isinstance(each, Tensor))
    return batch.run(**batch.operands(lambda each: batch.aligned(each, ndim)))


@_rule("copy_")
def _copy(batch: Batch, target: Tensor, source: Tensor) -> None:
    batch.run(source=batch.aligned(source, target.ndim - 1))


@_rule("""
    amax amin any argmax argsort binary_cross_entropy cast cat cholesky clone contiguous cumprod
    cumsum det eigh fft flip gather inverse irfft log_softmax log_softmax_backward matmul mean prod
    qr rfft scatter_add select slice slogdet softmax softmax_backward sum svd top_indices var
    vector_norm cholesky_ex eig frexp geqrf lu_factor matrix_exp pinv row_order signbit
    decaying_sum glu lowest_eigh resample roll running_argmax scatter scatter_extreme
    pad_edges pad_edges_backward
""")
def _leading(batch: Batch, **arguments: Any) -> Any:
    """These ops treat a further leading dimension as a batch, once their own move on by one."""
    changes = batch.operands(batch.spread)
    if arguments.get("dims") == () and "keepdim" in arguments:  # a sample of no dimensions
        input = changes["input"]
        return batch.run(input=input.unsqueeze(-1), dims=(input.ndim,), keepdim=False)
    if "dim" in arguments:
        changes["dim"] = arguments["dim"] + 1
    if "dims" in arguments:
        changes["dims"] = tuple(dim + 1 for dim in arguments["dims"])
    return batch.run(**changes)


@_rule("pseudo_inverse")
def _pseudo_inverse(batch: Batch, input: Tensor, atol: Tensor, rtol: Tensor, **_: Any) -> Any:
    atol, rtol = (batch.aligned(each, batch.ndim(input) - 2) for each in (atol, rtol))
    return batch.run(input=batch.spread(input), atol=atol, rtol=rtol)


@_rule("permute")
def _permute(batch: Batch, input: Tensor, dims: tuple[int, ...]) -> Any:
    return batch.run(dims=(0, *(dim + 1 for dim in dims)))


@_rule("view expand")
def _to_shape(batch: Batch, input: Tensor, shape: tuple[int, ...]) -> Any:
    return batch.run(input=batch.aligned(input, len(shape)), shape=(batch.size, *shape))


@_rule("restride")
def _restride(batch: Batch, input: Tensor, shape: Any, steps: Any) -> Any:
    along_batch = (1, *[0] * (input.ndim - 1))
    return batch.run(shape=(batch.size, *shape), steps=(along_batch, *((0, *s) for s in steps)))


@_rule("require")
def _require(batch: Batch, condition: Tensor, message: str) -> None:
    require(condition.all(), message)


@_rule("uniform normal random_bits")
def _draw(batch: Batch, key: Tensor, counter: Tensor, shape: Any, **_: Any) -> Any:
    if batch.has("key"):
        return _each_in_turn(batch)
    return batch.run(counter=counter[0], shape=(batch.size, *shape))


@_rule("dropout")
def _dropout(batch: Batch, input: Tensor, key: Tensor, counter: Tensor, p: float) -> Any:
    if batch.has("key") or not batch.has("counter"):
        return _each_in_turn(batch)
    return batch.run(input=batch.spread(input), counter=counter[0])


def _with_sample_index(batch: Batch, indices: list[Tensor]) -> list[Tensor]:
    spread = batch.spread(indices)
    samples = arange(batch.size, device=spread[0].device).view(-1, *[1] * (spread[0].ndim - 1))
    return [samples.expand(spread[0].shape), *spread]


@_rule("index")
def _index(batch: Batch, input: Tensor, indices: list[Tensor]) -> Any:
    if not batch.has("input"):
        return batch.run(indices=batch.spread(indices))
    return batch.run(indices=_with_sample_index(batch, indices))


@_rule("index_put index_put_")
def _index_put(batch: Batch, values: Tensor, indices: list[Tensor], **others: Any) -> Any:
    name = batch.op.operands[0]
    target = batch.spread(others[name])
    ndim = batch.ndim(indices[0]) + target.ndim - 1 - len(indices)
    values, indices = batch.aligned(values, ndim), _with_sample_index(batch, indices)
    return batch.run(**{name: target}, values=values, indices=indices)


@_rule("embedding")
def _embedding(batch: Batch, **_: Any) -> Any:
    return _each_in_turn(batch) if batch.has("weight") else batch.run()


@_rule("linear layer_norm")
def _with_shared_weights(batch: Batch, **_: Any) -> Any:
    return NotImplemented if batch.has("weight", "bias") else batch.run()


def _folded(batch: Batch, *names: str) -> Any:
    """Run an op whose operands `names` start with a batch of their own, merging the two."""
    merged = {name: batch.spread(batch.arguments[name]).flatten(0, 1) for name in names}
    count = batch.spread(batch.arguments[names[0]]).shape[1]
    if shape := batch.arguments.get("input_shape"):
        merged["input_shape"] = (batch.size * count, *shape[1:])
    results = batch.run(**merged)
    return containers.tree_map_only(Tensor, lambda x: x.unflatten(0, (batch.size, count)), results)


@_rule("avg_pool2d avg_pool2d_backward max_pool2d max_pool2d_backward")
def _pooling(batch: Batch, **_: Any) -> Any:
    return _folded(batch, *batch.op.operands)


@_rule("attention")
def _attention(batch: Batch, mask: Tensor | None, **_: Any) -> Any:
    if mask is None or not (batch.has("mask") or len(mask) > 1):
        return _folded(batch, "query", "key", "value")
    return NotImplemented


def _beside(batch: Batch, images: Tensor) -> Tensor:
    """The samples side by side along the channels, for a convolution with a group for each."""
    return batch.spread(images).transpose(0, 1).flatten(1, 2)


@_rule("conv2d conv2d_backward_input")
def _convolution(batch: Batch, weight: Tensor, groups: int, **others: Any) -> Any:
    name, *filters = batch.op.operands
    if not batch.has(*filters):
        return _folded(batch, name)
    changes = {
        each: batch.spread(batch.arguments[each]).flatten(0, 1)
        for each in filters
        if batch.arguments[each] is not None
    }
    changes[name] = _beside(batch, others[name])
    if shape := others.get("input_shape"):
        changes["input_shape"] = (shape[0], batch.size * shape[1], *shape[2:])
    result = batch.run(**changes, groups=groups * batch.size)
    return result.unflatten(1, (batch.size, -1)).transpose(0, 1).contiguous()


@_rule("conv2d_backward_weight")
def _filter_gradient(
    batch: Batch, grad: Tensor, input: Tensor, weight_shape: Any, groups: int, **_: Any
) -> Any:
    result = batch.run(
        grad=_beside(batch, grad),
        input=_beside(batch, input),
        weight_shape=(batch.size * weight_shape[0], *weight_shape[1:]),
        groups=groups * batch.size,
    )
    return result.unflatten(0, (batch.size, -1))
