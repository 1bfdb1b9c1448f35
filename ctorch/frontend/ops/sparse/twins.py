"""The dense tensors that sparse ones were made from, for as long as they need a gradient.

In `dense.to_sparse() @ x` the zeros of `dense` have a gradient too, for which the sparse tensor has
no place. So linear ops are repeated on a dense *twin*, which gives any dense result.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import finalize

from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.wrappers import Contents, handler_of, parts_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_ENTRYWISE = ("add", "sub", "neg", "mul", "div", "cast", "clone", "contiguous", "permute")
_REDUCING = ("matmul", "linear", "sum")


class _Twin(NamedTuple):
    dense: Tensor
    contents: Contents  # with `version`, what the sparse tensor held when it equalled `dense`
    version: int


_twins: dict[int, _Twin] = {}  # by the id of the sparse tensor


def with_twin(sparse: Tensor, dense: Tensor | None) -> Tensor:
    """Note that `sparse` equals `dense`, which nobody else may write to."""
    if dense is not None and dense.requires_grad and is_grad_enabled():
        _twins[id(sparse)] = _Twin(dense, sparse._handle, parts_of(sparse)[0]._version)
        finalize(sparse, _twins.pop, id(sparse), None)
    return sparse


def twin_of(value: Any) -> Tensor | None:
    """The dense twin of `value`, unless it has none or has changed since."""
    twin = _twins.get(id(value))
    if twin and twin.contents is value._handle and twin.version == parts_of(value)[0]._version:
        return twin.dense
    return None


def following_twins(op: Operation, arguments: tuple[Any, ...], result: Any) -> Any:
    """The `result` of `op`, with a gradient that reaches all the elements of any twins."""
    if not (_twins and is_grad_enabled() and op.name in (*_ENTRYWISE, *_REDUCING)):
        return result
    twins = [twin_of(each) for each in arguments]
    is_sparse = _is_sparse(result)
    if all(each is None for each in twins) or (is_sparse and op.name in _REDUCING):
        return result
    operands = [
        twin if twin is not None else each.to_dense() if _is_sparse(each) else each
        for each, twin in zip(arguments, twins, strict=True)
    ]
    dense = redispatch(op, *operands)
    # An element that is not stored makes no NaN of an infinity.
    if is_sparse:
        return with_twin(result, dense.where(~dense.isnan(), result.to_dense()))
    return dense.where(~dense.isnan(), result)


def _is_sparse(value: Any) -> bool:
    handler = handler_of(value)
    return handler is not None and handler.name == "sparse"
