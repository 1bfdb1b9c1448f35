"""Gradients for the zeros of sparse tensors, which have no place among the stored values.

In `sparse @ x` the zeros have a gradient too, which shows if `sparse` is a leaf or was made by
`to_sparse()`. So linear ops are repeated on a dense *twin*, which gives any dense result. A twin is
computed only then, since a matrix that only meets `sparse.mm` may be too large to have one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import finalize, ref

from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.wrappers import Contents, handler_of, parts_of

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Twin: TypeAlias = "Callable[[], Tensor]"

_LINEAR = (
    *("add", "sub", "neg", "mul", "div", "cast", "clone", "contiguous", "transfer"),
    *("permute", "view", "cat", "index_select", "select", "slice", "matmul"),
)
_LINEAR_IF_DENSE = ("linear", "sum")


class _Noted(NamedTuple):
    twin: Twin
    contents: Contents  # with `version`, what the sparse tensor held when it equalled its twin
    version: int


# Both are by the id of a sparse tensor. A leaf's zeros are a dense leaf that takes no memory.
_twins: dict[int, _Noted] = {}
_zeros: dict[int, Tensor] = {}


def track_zeros(leaf: Tensor) -> None:
    """Give a sparse `leaf` a dense `grad` whenever a gradient reaches its zeros."""
    owner = ref(leaf)

    def hand_on(zeros: Tensor) -> None:
        if (whole := owner()) is not None:
            whole._grad = zeros.grad if whole._grad is None else zeros.grad + whole._grad
        zeros.grad = None

    zeros = parts_of(leaf)[0].new_zeros(()).expand(leaf.shape).detach().requires_grad_()
    zeros.register_post_accumulate_grad_hook(hand_on)
    if id(leaf) not in _zeros:
        finalize(leaf, _zeros.pop, id(leaf))
    _zeros[id(leaf)] = zeros


def zeros_of(value: Any) -> Tensor | None:
    """The tensor that gets the gradient of the zeros of `value`, if that is a sparse leaf."""
    zeros = _zeros.get(id(value))
    if zeros is None or not value.requires_grad:
        return None
    if (zeros.shape, zeros.dtype, zeros.device) != (value.shape, value.dtype, value.device):
        track_zeros(value)  # its `data` has been replaced
    return _zeros[id(value)]


def with_twin(sparse: Tensor, twin: Twin | None) -> Tensor:
    """Note that `sparse` equals `twin()`, which must not depend on when it is called."""
    if twin is not None and is_grad_enabled():
        if id(sparse) not in _twins:
            finalize(sparse, _twins.pop, id(sparse))
        _twins[id(sparse)] = _Noted(cache(twin), sparse._handle, parts_of(sparse)[0]._version)
    return sparse


def twin_of(value: Any) -> Twin | None:
    """The twin of `value`, unless it has none or has changed since."""
    if (zeros := zeros_of(value)) is not None:
        return partial(_filled, stored_only(value).clone(), zeros)
    noted = _twins.get(id(value))
    if noted and noted.contents is value._handle and noted.version == parts_of(value)[0]._version:
        return noted.twin
    return None


def stored_only(tensor: Tensor) -> Tensor:
    """`tensor`, such that gradients reach only the elements that it stores."""
    return handles.wrap(tensor._handle, tensor._key) if _is_sparse(tensor) else tensor


def following_twins(op: Operation, arguments: tuple[Any, ...], result: Any) -> Any:
    """The `result` of `op`, with a gradient that reaches all the elements of any twins."""
    if op.name == "copy_" and _is_sparse(arguments[0]):
        with_twin(arguments[0], twin_of(arguments[1]))
    is_sparse = _is_sparse(result)
    is_linear = op.name in _LINEAR or (op.name in _LINEAR_IF_DENSE and not is_sparse)
    if not (is_linear and is_grad_enabled()):
        return result
    tensors = arguments[0] if op.name == "cat" else arguments
    twins = {id(each): found for each in tensors if (found := twin_of(each))}
    if not twins:
        return result

    def now(value: Any) -> Callable[[], Any]:
        if type(value) is list:
            items = list(map(now, value))
            return lambda: [each() for each in items]
        if id(value) in twins:
            return twins[id(value)]
        if not isinstance(value, handles.Tensor):
            return lambda: value
        return (stored_only(value).clone() if is_sparse else value).to_dense

    operands, plain = list(map(now, arguments)), now(result)

    def twin() -> Tensor:
        dense: Tensor = redispatch(op, *[operand() for operand in operands])
        # An element that is not stored makes no NaN of an infinity.
        return dense.where(~dense.isnan(), plain())

    if not is_sparse:
        return twin()
    followed = [each for each in tensors if id(each) in twins]
    if op.name == "matmul" or (
        op.name in ("add", "sub") and any(_count(each) < _count(result) for each in followed)
    ):  # its entries depend on elements that an operand does not store
        return with_twin((dense := twin()).sparse_mask(result), lambda: dense)
    return with_twin(result, twin)


def _count(sparse: Tensor) -> int:
    """The number of places at which `sparse` stores something."""
    return sparse.detach().to_sparse().coalesce()._nnz()


def _filled(sparse: Tensor, zeros: Tensor) -> Tensor:
    """The dense form of `sparse`, with `zeros` wherever it stores nothing."""
    contents = sparse._handle
    values, *places = contents.parts
    ones = contents._replace(parts=(values.new_ones(values.shape), *places))
    return sparse.to_dense().where(handles.wrap(ones, sparse._key).to_dense() != 0, zeros)


def _is_sparse(value: Any) -> bool:
    handler = handler_of(value)
    return handler is not None and handler.name == "sparse"
