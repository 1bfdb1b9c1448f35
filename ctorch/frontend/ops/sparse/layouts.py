"""The COO, CSR and CSC layouts, and what each op means for them."""

from __future__ import annotations

import weakref
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NoReturn

from ctorch.frontend.calling.mutation import COPY_, check_write
from ctorch.frontend.calling.redispatch import redispatch
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.layouts import layout, sparse_coo, sparse_csc, sparse_csr
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.wrappers import Handler, handler_of, parts_of
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.searching import searchsorted
from ctorch.frontend.ops.shape.joining import cat, stack
from ctorch.frontend.ops.sparse.entries import Entries
from ctorch.frontend.ops.sparse.twins import following_twins, track_zeros

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# Ops that act on each entry alone, since they distribute over the sum of entries at one place.
_LINEAR = ("neg", "contiguous", "real", "imag", "conj")
# Other ops of one operand that keep a zero a zero.
_ZERO_PRESERVING = (
    *("abs", "asin", "asinh", "atan", "atanh", "cast", "ceil", "erf", "erfinv", "expm1", "floor"),
    *("isinf", "isnan", "log1p", "relu", "round", "sign", "sin", "sinh", "sqrt", "tan", "tanh"),
    "trunc",
)


class Sparse(Handler):
    """Wraps the values of the stored elements, and then the tensors that say where those are."""

    name = "sparse"

    def __init__(self, layout: layout, is_coalesced: bool) -> None:
        super().__init__(level=0)
        self.layout, self.is_coalesced = layout, is_coalesced

    def call(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        return following_twins(op, arguments, self._result_of(op, arguments))

    def _result_of(self, op: Operation, arguments: tuple[Any, ...]) -> Any:
        first, *others = arguments
        if op is COPY_:
            return self._write(*arguments)
        if op.mutated and op.decomposition:
            return NotImplemented
        if op.name == "permute" and self.layout is not sparse_coo and others[0][:2] == (1, 0):
            values, *places = parts_of(first)
            values = values.permute(0, *(dim - 1 for dim in others[0][2:]))
            return (CSC if self is CSR else CSR).wrap(
                [first.shape[dim] for dim in others[0]], values, *places
            )
        if op.name == "clone":
            return self.wrap(first.shape, *(each.clone() for each in parts_of(first)))
        if op.name == "transfer":
            return self.wrap(first.shape, *(redispatch(op, x, *others) for x in parts_of(first)))
        if op.name in _LINEAR or op.name in _ZERO_PRESERVING or _is_positive_power(op, others):
            own = entries_of(first) if op.name in _LINEAR else entries_of(first).coalesced()
            return packed(own._replace(values=redispatch(op, own.values, *others)), self.layout)
        rule = _RULES.get(op.name)
        result = rule and rule(*arguments)
        if result is None:
            self.refuse(op.name)
        return packed(result, self.layout) if isinstance(result, Entries) else result

    def _write(self, target: Tensor, source: Tensor) -> None:
        """Write into the values where the places stay, so that aliases follow; else take copies."""
        if not (sparse_handler(source) or source.ndim or source.item()):
            parts_of(target)[0].zero_()
            return
        if not (sparse_handler(target) and sparse_handler(source) and target.shape == source.shape):
            self.refuse("copy_ from another shape, or between dense and sparse")
        source = source.to(target.dtype)
        if source.layout is not target.layout:
            source = packed(entries_of(source), target.layout)
        (values, *places), (new, *new_places) = parts_of(target), parts_of(source)
        if values.shape == new.shape and all(
            old.equal(each.to(old.dtype)) for old, each in zip(places, new_places, strict=True)
        ):
            values.copy_(new)
            return
        _replace("copy_", target, source.clone())

    def before_write(self, caller: str, tensor: Tensor) -> None:
        """These ops leave alone the values that a tensor was made of, as they do in PyTorch."""
        if caller == "zero_":
            own = entries_of(tensor)
            if self.layout is not sparse_coo:  # whose aliases follow
                own.values.zero_()
            none = Entries(own.indices[:, :0], own.values[:0].clone(), own.shape, True)
            _replace(caller, tensor, packed(none, self.layout))
        elif self.layout is sparse_coo and caller in ("add_", "sub_", "mul_", "copy_"):
            _replace(caller, tensor, tensor.clone())

    def lift(self, like: Tensor, fresh: Tensor) -> Tensor:
        return fresh

    def requires_grad_(self, tensor: Tensor, requires_grad: bool) -> None:
        """The values become a leaf, whose gradients are handed on to `tensor.grad`."""
        values, *places = parts_of(tensor)
        values = values.detach() if requires_grad else values.requires_grad_(False)
        tensor._handle = tensor._handle._replace(parts=(values, *places))
        owner = weakref.ref(tensor)

        def hand_on(leaf: Tensor) -> None:
            assert leaf.grad is not None
            if (whole := owner()) is not None:
                grad = gradient_for(whole, leaf.grad)
                whole._grad = grad if whole._grad is None else whole._grad + grad
            leaf.grad = None

        if requires_grad:
            values.requires_grad_().register_post_accumulate_grad_hook(hand_on)
            track_zeros(tensor)

    def describe(self, tensor: Tensor) -> str:
        values, *places = parts_of(tensor)
        named = zip((*PLACES[self.layout], "values"), (*places, values.detach()), strict=True)
        fields = [f"{name}={x}".replace("\n", "\n " + " " * len(name)) for name, x in named]
        fields.append(f"size={tuple(tensor.shape)}, nnz={len(values)}")
        return (
            "tensor(" + ",\n".join(fields).replace("\n", "\n       ") + f", layout={self.layout})"
        )

    def refuse(self, action: str) -> NoReturn:
        raise NotImplementedError(
            f"{action}: not supported for these sparse tensors; work on values(), or to_dense()"
        )


COO, COALESCED_COO = Sparse(sparse_coo, False), Sparse(sparse_coo, True)
CSR, CSC = Sparse(sparse_csr, True), Sparse(sparse_csc, True)
# The names of the parts that follow the values.
PLACES = {
    sparse_coo: ("indices",),
    sparse_csr: ("crow_indices", "col_indices"),
    sparse_csc: ("ccol_indices", "row_indices"),
}


def sparse_handler(value: object) -> Sparse | None:
    """The handler of `value` if it is a sparse tensor."""
    handler = handler_of(value)
    return handler if isinstance(handler, Sparse) else None


def entries_of(tensor: Tensor) -> Entries:
    """The entries of a sparse tensor."""
    handler, shape = handler_of(tensor), tuple(tensor.shape)
    if handler not in (CSR, CSC):
        values, indices = parts_of(tensor)
        return Entries(indices, values, shape, handler is COALESCED_COO)
    values, starts, columns = parts_of(tensor)
    slots = arange(len(values), device=values.device)
    rows = searchsorted(starts.long(), slots, right=True) - 1
    # The columns of a row may have been given in any order.
    return Entries(stack([rows, columns.long()][:: 1 if handler is CSR else -1]), values, shape)


def packed(entries: Entries, layout: layout) -> Tensor:
    """The tensor of `entries` in a sparse `layout`."""
    if layout is sparse_coo:
        handler = COALESCED_COO if entries.is_coalesced else COO
        return handler.wrap(entries.shape, entries.values, entries.indices)
    if len(entries.indices) != 2:
        raise RuntimeError(f"{layout} needs 2 sparse dimensions, got {len(entries.indices)}")
    if layout is sparse_csc:
        transpose = entries.transposed((1, 0, *range(2, len(entries.shape))))
        return CSC.wrap(entries.shape, *parts_of(packed(transpose, sparse_csr)))
    (rows, columns), values, shape, _ = entries.coalesced()
    starts = searchsorted(rows, arange(shape[0] + 1, device=rows.device))
    return CSR.wrap(shape, values, starts, columns)


def gradient_for(tensor: Tensor, grad: Tensor) -> Tensor:
    """The gradient of a sparse `tensor`, given that of its values."""
    # Entries at one place all get that place's gradient, so their mean is taken.
    total, repeats = (
        entries_of(tensor)._replace(values=each).coalesced()
        for each in (grad, grad.new_ones(grad.shape))
    )
    return packed(total._replace(values=total.values / repeats.values), tensor.layout)


def _replace(caller: str, tensor: Tensor, new: Tensor) -> None:
    """Give `tensor` the memory of `new`. A leaf stays a leaf."""
    values = parts_of(tensor)[0]
    check_write(caller, values, False)
    handles.rebind(tensor, new)
    if values.requires_grad and not is_grad_enabled():
        tensor.requires_grad_()


def _is_positive_power(op: Operation, others: list[Any]) -> bool:
    return op.name == "pow" and not isinstance(others[0], handles.Tensor) and others[0] > 0


def _are_alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and parts_of(first)[0].ndim == parts_of(second)[0].ndim


def _add(input: Any, other: Any) -> Any:
    if sparse_handler(input) and sparse_handler(other):
        return entries_of(input).plus(entries_of(other)) if _are_alike(input, other) else None
    sparse, dense = (input, other) if sparse_handler(input) else (other, input)
    return dense + entries_of(sparse).dense() if isinstance(dense, handles.Tensor) else None


def _scaled(sparse: Tensor, factor: Any, scale: Any) -> Entries | None:
    own = entries_of(sparse)
    if isinstance(factor, handles.Tensor) and factor.ndim:
        factor = own.pick(factor)
    return own._replace(values=scale(own.values, factor))


def _mul(input: Any, other: Any) -> Any:
    if sparse_handler(input) and sparse_handler(other):
        return entries_of(input).times(entries_of(other)) if _are_alike(input, other) else None
    sparse, factor = (input, other) if sparse_handler(input) else (other, input)
    return _scaled(sparse, factor, lambda values, by: values * by)


def _div(input: Any, other: Any) -> Any:
    is_number = not (isinstance(other, handles.Tensor) and other.ndim)
    return _scaled(input, other, lambda values, by: values / by) if is_number else None


def _matmul(input: Tensor, other: Tensor) -> Any:
    if any(parts_of(x)[0].ndim > 1 for x in filter(sparse_handler, (input, other))):
        return None
    if not sparse_handler(input):
        return entries_of(other.mT).matmul_dense(input.mT).mT.contiguous()
    if sparse_handler(other):
        return entries_of(input).matmul_sparse(entries_of(other)) if input.ndim == 2 else None
    return entries_of(input).matmul_dense(other)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    product = input @ weight.t()
    return product if bias is None else product + bias


def _permute(input: Tensor, dims: tuple[int, ...]) -> Entries | None:
    own = entries_of(input)
    count = len(own.indices)
    if any(dim >= count for dim in dims[:count]):
        return None
    return own._replace(values=own.values.clone()).transposed(dims)  # no view in PyTorch either


def _sum(input: Tensor, dims: tuple[int, ...], keepdim: bool) -> Any:
    total = entries_of(input).summed(dims)
    if not keepdim:
        return _as_tensor(total)
    return total.reshaped(tuple(1 if dim in dims else n for dim, n in enumerate(input.shape)))


def _cat(tensors: list[Tensor], dim: int) -> Entries | None:
    if not all(
        sparse_handler(x) and dim < x.sparse_dim() == tensors[0].sparse_dim() for x in tensors
    ):
        return None
    *starts, size = accumulate((each.shape[dim] for each in tensors), initial=0)
    pieces = [entries_of(x).padded(dim, at, size) for x, at in zip(tensors, starts, strict=True)]
    indices, values = cat([x.indices for x in pieces], 1), cat([x.values for x in pieces])
    return Entries(indices, values, pieces[0].shape)


def _index_select(input: Tensor, index: Tensor, dim: int) -> Entries | None:
    if sparse_handler(index):
        return None
    size = input.shape[dim]
    if ((index < -size) | (index >= size)).any():
        raise IndexError(f"index_select: an index is out of range for a dimension of size {size}")
    return entries_of(input).taken(dim, index.long().flatten() % max(size, 1))


def _select(input: Tensor, dim: int, index: int) -> Tensor:
    taken = entries_of(input).taken(dim, arange(index, index + 1, device=input.device))
    return _as_tensor(taken.summed((dim,)))


def _slice(input: Tensor, dim: int, *bounds: int) -> Entries:
    return entries_of(input).taken(dim, arange(*bounds, device=input.device))


def _view(input: Tensor, shape: tuple[int, ...]) -> Any:
    entries = entries_of(input).reshaped(shape)
    return entries and packed(entries, input.layout if len(entries.indices) == 2 else sparse_coo)


def _vector_norm(input: Tensor, order: float, dims: tuple[int, ...], keepdim: bool) -> Any:
    if keepdim or order <= 0 or len(dims) != input.ndim:
        return None
    values = entries_of(input).coalesced().values.flatten()
    return cat([values, values.new_zeros(1)]).norm(order)


def _as_tensor(entries: Entries) -> Tensor:
    return packed(entries, sparse_coo) if len(entries.indices) else entries.dense()


_RULES: dict[str, Any] = {
    "add": _add,
    "sub": lambda input, other: _add(input, -other),
    "mul": _mul,
    "div": _div,
    "matmul": _matmul,
    "linear": _linear,
    "permute": _permute,
    "sum": _sum,
    "vector_norm": _vector_norm,
    "cat": _cat,
    "index_select": _index_select,
    "select": _select,
    "slice": _slice,
    "view": _view,
}
