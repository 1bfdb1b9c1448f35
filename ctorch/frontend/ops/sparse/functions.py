"""Making, converting and reading sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ctorch.dispatch import int32, int64
from ctorch.frontend.core import handles
from ctorch.frontend.core.layouts import layout, sparse_coo, sparse_csr
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.core.wrappers import parts_of
from ctorch.frontend.ops.creation import Options, finished, placement
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.indexing.searching import unique
from ctorch.frontend.ops.sparse.entries import Entries
from ctorch.frontend.ops.sparse.layouts import CSR, entries_of, packed, sparse_handler

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _values(caller: str, values: Any, options: Options) -> Tensor:
    given = values if isinstance(values, handles.Tensor) else None
    like = handles.Tensor._from_data(values) if given is None else given
    element, device = placement(caller, options, like.dtype, given)
    return like.to(device, element)


def _index(caller: str, data: Any, like: Tensor) -> Tensor:
    index = data if isinstance(data, handles.Tensor) else handles.Tensor._from_data(data)
    if index.numel() and index.dtype.is_floating_point:
        raise RuntimeError(f"{caller}: indices must be integers, got {index.dtype.name}")
    return index.to(like.device, int32 if index.dtype is int32 else int64)


def _check_places(caller: str, entries: Entries) -> None:
    indices, values, shape, _ = entries
    if values.shape != (indices.shape[1], *shape[len(indices) :]) or len(shape) < len(indices):
        raise RuntimeError(
            f"{caller}: indices of shape {list(indices.shape)} and values of shape "
            f"{list(values.shape)} do not make a tensor of shape {list(shape)}"
        )
    sizes = indices.new_tensor(shape[: len(indices)]).unsqueeze(1)
    message = f"{caller}: an index lies outside the shape {list(shape)}"
    require(((indices >= 0) & (indices < sizes)).all(), message)


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor that has `values[k]` at the place `indices[:, k]`, and zeros elsewhere.

    Values at one place add up. `size` is by default the smallest that holds them all. The indices
    are always checked, whatever `check_invariants` says, and so is the claim `is_coalesced`.
    """
    name = "sparse_coo_tensor"
    stored = _values(name, values, options)
    places = _index(name, indices, stored).long()
    if places.ndim != 2:
        raise RuntimeError(f"{name}: indices must be a matrix, got shape {list(places.shape)}")
    if size is None:
        ends = (places.amax(1) + 1).tolist() if places.numel() else [0] * len(places)
        size = (*ends, *stored.shape[1:])
    entries = Entries(places, stored, tuple(size), bool(is_coalesced) or places.shape[1] < 2)
    _check_places(name, entries)
    if is_coalesced:
        require((entries.positions().diff() > 0).all(), f"{name}: the indices are not coalesced")
    return finished(packed(entries, sparse_coo), options)


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    check_invariants: bool | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A matrix whose row r has the `values` from `crow_indices[r]` up to `crow_indices[r + 1]`.

    `col_indices` has the column of each value. The indices are always checked.
    """
    name = "sparse_csr_tensor"
    stored = _values(name, values, options)
    starts, columns = _index(name, crow_indices, stored), _index(name, col_indices, stored)
    if starts.ndim != 1 or not len(starts) or columns.shape != stored.shape[:1]:
        raise RuntimeError(f"{name}: needs vectors of indices, with a column for each value")
    if size is None:
        size = (len(starts) - 1, int(columns.max()) + 1 if len(columns) else 0, *stored.shape[1:])
    require(
        (starts.diff() >= 0).all() & (starts[0] == 0) & (starts[-1] == len(stored)),
        f"{name}: crow_indices must rise from 0 to the number of values",
    )
    if len(starts) != size[0] + 1:
        raise RuntimeError(f"{name}: {size[0]} rows need {size[0] + 1} crow_indices")
    result = CSR.wrap(size, stored, starts, columns)
    _check_places(name, entries_of(result))
    return finished(result, options)


def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: layout = sparse_coo,
    dense_dim: int | None = None,
) -> Tensor:
    """This tensor in a sparse `layout`, whose last `dense_dim` dimensions are stored whole."""
    if layout not in (sparse_coo, sparse_csr):
        raise RuntimeError(f"to_sparse: the layout must be sparse_coo or sparse_csr, got {layout}")
    count = self.ndim - (dense_dim or 0) if sparse_dim is None else sparse_dim
    if not 0 <= count <= self.ndim:
        raise RuntimeError(f"to_sparse: cannot make {count} of {self.ndim} dimensions sparse")
    if not (handler := sparse_handler(self)):
        return packed(Entries.of_dense(self, count), layout)
    entries = entries_of(self)
    if (sparse_dim, dense_dim) != (None, None) and count != len(entries.indices):
        raise RuntimeError("to_sparse: the sparse dimensions cannot change; go through to_dense()")
    return self if handler.layout is layout else packed(entries.coalesced(), layout)


def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """This matrix in the CSR layout."""
    return to_sparse(self, layout=sparse_csr, dense_dim=dense_dim)


def to_dense(self: Tensor) -> Tensor:
    """This tensor with every element stored."""
    return entries_of(self).dense() if sparse_handler(self) else self


def _entries(caller: str, tensor: Tensor, wanted: layout | None = None) -> Entries:
    handler = sparse_handler(tensor)
    if handler is None or wanted not in (None, handler.layout):
        raise RuntimeError(
            f"{caller}: needs a tensor of {wanted or 'a sparse layout'}, got {tensor.layout}; "
            "convert it with to_sparse()"
        )
    return entries_of(tensor)


def coalesce(self: Tensor) -> Tensor:
    """This COO tensor with its entries sorted, and with those at one place added up."""
    entries = _entries("coalesce", self, sparse_coo)
    return self if entries.is_coalesced else packed(entries.coalesced(), sparse_coo)


def is_coalesced(self: Tensor) -> bool:
    """Whether this COO tensor is known to be as `coalesce` leaves it."""
    return _entries("is_coalesced", self, sparse_coo).is_coalesced


def _coalesced_parts(caller: str, tensor: Tensor) -> tuple[Tensor, ...]:
    handler = sparse_handler(tensor)
    if not (handler and handler.is_coalesced):
        raise RuntimeError(f"{caller}: needs a coalesced sparse tensor; call coalesce() first")
    return parts_of(tensor)


def values(self: Tensor) -> Tensor:
    """The stored elements of a coalesced COO tensor or a CSR one, in its own memory."""
    return _coalesced_parts("values", self)[0]


def indices(self: Tensor) -> Tensor:
    """The place of each stored element of a coalesced COO tensor, as a column."""
    _entries("indices", self, sparse_coo)
    return _coalesced_parts("indices", self)[1]


def raw_values(self: Tensor) -> Tensor:
    """`values` of any COO tensor, outside the graph."""
    return _entries("_values", self, sparse_coo).values.detach()


def raw_indices(self: Tensor) -> Tensor:
    """`indices` of any COO tensor."""
    return _entries("_indices", self, sparse_coo).indices


def stored_count(self: Tensor) -> int:
    """The number of stored entries."""
    return len(_entries("_nnz", self).values)


def crow_indices(self: Tensor) -> Tensor:
    """Where each row of a CSR matrix starts among its values, and then their number."""
    _entries("crow_indices", self, sparse_csr)
    return parts_of(self)[1]


def col_indices(self: Tensor) -> Tensor:
    """The column of each value of a CSR matrix."""
    _entries("col_indices", self, sparse_csr)
    return parts_of(self)[2]


def dense_dim(self: Tensor) -> int:
    """The number of trailing dimensions that are stored whole."""
    return parts_of(self)[0].ndim - 1 if sparse_handler(self) else self.ndim


def sparse_dim(self: Tensor) -> int:
    """The number of leading dimensions along which only some places are stored."""
    return self.ndim - dense_dim(self)


def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    """The elements of this dense tensor at the places that the sparse `mask` stores."""
    places = _entries("sparse_mask", mask).coalesced()
    return packed(places._replace(values=places.pick(self)), mask.layout)


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: Any = None) -> Tensor:
    """The sum of a sparse tensor over `dim`. It is dense once no sparse dimension is left."""
    _entries("sparse.sum", input)
    return input.sum(dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`."""
    entries = _entries("sparse.softmax", input if dtype is None else input.to(dtype)).coalesced()
    dim, count = wrap_dim("sparse.softmax", dim, input.ndim), len(entries.indices)
    if dim >= count:
        return packed(
            entries._replace(values=entries.values.log_softmax(dim - count + 1)), input.layout
        )
    others = entries.indices.clone()
    others[dim] = 0
    lines, line = unique(entries._replace(indices=others).positions(), return_inverse=True)
    scores = entries.values
    start = scores.new_zeros((len(lines), *scores.shape[1:]))
    spread = line.view(-1, *[1] * (scores.ndim - 1)).expand(scores.shape)
    shifted = scores - (start - math.inf).scatter_reduce(0, spread, scores.detach(), "amax")[line]
    logs = shifted - start.index_add(0, line, shifted.exp()).log()[line]
    return packed(entries._replace(values=logs), input.layout)


def softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The softmax along `dim` of the stored elements alone."""
    logs = entries_of(log_softmax(input, dim, dtype=dtype))
    return packed(logs._replace(values=logs.values.exp()), input.layout)
