"""Making, converting and reading sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ctorch.dispatch import int32, int64
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.core import handles
from ctorch.frontend.core.handles import Number
from ctorch.frontend.core.layouts import layout, sparse_coo, sparse_csc, sparse_csr
from ctorch.frontend.core.size import wrap_dim
from ctorch.frontend.core.wrappers import parts_of
from ctorch.frontend.ops.creation import Options, finished, new_spec, placement
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.indexing.searching import unique
from ctorch.frontend.ops.sparse.entries import Entries
from ctorch.frontend.ops.sparse.layouts import CSC, CSR, PLACES, entries_of, packed, sparse_handler
from ctorch.frontend.ops.sparse.twins import stored_only, twin_of, with_twin

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _values(caller: str, values: Any, options: Options, layout: layout) -> Tensor:
    if options.get("layout") is layout:
        options = {**options, "layout": None}
    given = values if isinstance(values, handles.Tensor) else None
    like = handles.Tensor._from_data(values) if given is None else given
    element, device = placement(caller, options, like.dtype, given)
    # A view has a node of its own, so that only the sparse tensor's gradient reaches it.
    return (like.view(like.shape) if like.requires_grad else like).to(device, element)


def _index(caller: str, data: Any, like: Tensor) -> Tensor:
    index = data if isinstance(data, handles.Tensor) else handles.Tensor._from_data(data)
    if index.numel() and index.dtype.is_floating_point:
        raise RuntimeError(f"{caller}: indices must be integers, got {index.dtype.name}")
    return index.to(like.device, int32 if index.dtype is int32 else int64)


def _check_places(caller: str, entries: Entries) -> None:
    indices, values, shape, _ = entries
    new_spec(shape, values.dtype)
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
    are always checked, whatever `check_invariants` says, and so is the claim `is_coalesced`. The
    keywords are those of `zeros`, but the dtype and device are by default those of `values`.
    """
    name = "sparse_coo_tensor"
    stored = _values(name, values, options, sparse_coo)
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


def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    check_invariants: bool | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`sparse_csr_tensor` or `sparse_csc_tensor`, as `layout` says.

    `compressed_indices` stands for `crow_indices` or `ccol_indices`, and `plain_indices` for
    `col_indices` or `row_indices`. The other arguments are the same.
    """
    wanted = options.get("layout")
    if wanted not in (sparse_csr, sparse_csc):
        raise RuntimeError(f"sparse_compressed_tensor: needs the layout CSR or CSC, got {wanted}")
    return _compressed(wanted, compressed_indices, plain_indices, values, size, options)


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

    `col_indices` has the column of each value. `size`, `check_invariants` and the keywords are as
    for `sparse_coo_tensor`.
    """
    return _compressed(sparse_csr, crow_indices, col_indices, values, size, options)


def sparse_csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    check_invariants: bool | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`sparse_csr_tensor`, with columns in the place of rows.

    Column c has the `values` from `ccol_indices[c]` up to `ccol_indices[c + 1]`, and `row_indices`
    has the row of each. The other arguments are the same.
    """
    return _compressed(sparse_csc, ccol_indices, row_indices, values, size, options)


def _compressed(
    layout: layout,
    starts: Any,
    places: Any,
    values: Any,
    size: Sequence[int] | None,
    options: Options,
) -> Tensor:
    name, dim = f"{layout._name}_tensor", int(layout is sparse_csc)
    stored = _values(name, values, options, layout)
    starts, places = _index(name, starts, stored), _index(name, places, stored)
    if starts.ndim != 1 or not len(starts) or places.shape != stored.shape[:1]:
        raise RuntimeError(f"{name}: needs vectors of indices, with a place for each value")
    if size is None:
        sides = len(starts) - 1, int(places.max()) + 1 if len(places) else 0
        size = (sides[dim], sides[1 - dim], *stored.shape[1:])
    require(
        (starts.diff() >= 0).all() & (starts[0] == 0) & (starts[-1] == len(stored)),
        f"{name}: {PLACES[layout][0]} must rise from 0 to the number of values",
    )
    if len(starts) != size[dim] + 1:
        raise RuntimeError(f"{name}: shape {list(size)} needs {size[dim] + 1} {PLACES[layout][0]}")
    result = (CSC if dim else CSR).wrap(size, stored, starts, places)
    _check_places(name, entries_of(result))
    return finished(result, options)


def constructor_arguments(tensor: Tensor) -> tuple[Any, ...]:
    """The indices, values and size, and for COO whether it is coalesced, as files hold them."""
    values, *places = parts_of(tensor)
    claim = [tensor.is_coalesced()] if tensor.is_sparse else []
    return *places, values.detach(), tensor.shape, *claim


def from_constructor_arguments(layout_name: str, arguments: Sequence[Any]) -> Tensor:
    """The tensor that `constructor_arguments` describes, which is checked as any new one is."""
    layout = next((each for each in PLACES if each._name == layout_name), None)
    if layout is None:
        raise ValueError(f"there is no sparse layout {layout_name!r:.40}; only COO, CSR and CSC")
    count = len(PLACES[layout]) + 1
    parts, (size, *claim) = arguments[:count], arguments[count:]
    if not all(isinstance(each, handles.Tensor) and not sparse_handler(each) for each in parts):
        raise TypeError("a sparse tensor needs dense tensors for its indices and values")
    if layout is sparse_coo:
        return sparse_coo_tensor(parts[0], parts[1], size, is_coalesced=any(claim))
    return _compressed(layout, parts[0], parts[1], parts[2], size, {})


def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: layout = sparse_coo,
    dense_dim: int | None = None,
) -> Tensor:
    """This tensor in a sparse `layout`, whose last `dense_dim` dimensions are stored whole.

    `sparse_dim` says the same by counting the leading dimensions, which are indexed. By default
    that is all of them.
    """
    if layout not in PLACES:
        raise RuntimeError(f"to_sparse: the layout must be COO, CSR or CSC, got {layout}")
    if sparse_dim is not None and dense_dim is not None:
        raise TypeError("to_sparse: give sparse_dim or dense_dim, since each fixes the other")
    count = self.ndim - (dense_dim or 0) if sparse_dim is None else sparse_dim
    if not 0 <= count <= self.ndim:
        raise RuntimeError(f"to_sparse: cannot make {count} of {self.ndim} dimensions sparse")
    if not (handler := sparse_handler(self)):
        twin = self.clone().to_dense if is_differentiated(self) and self.requires_grad else None
        return with_twin(packed(Entries.of_dense(self, count), layout), twin)
    entries = entries_of(self)
    if (sparse_dim, dense_dim) != (None, None) and count != len(entries.indices):
        raise RuntimeError("to_sparse: the sparse dimensions cannot change; go through to_dense()")
    if handler.layout is layout:
        return self
    return with_twin(packed(entries.coalesced(), layout), twin_of(self))


def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """This matrix in the CSR layout. `dense_dim` is as for `to_sparse`."""
    return to_sparse(self, layout=sparse_csr, dense_dim=dense_dim)


def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """This matrix in the CSC layout. `dense_dim` is as for `to_sparse`."""
    return to_sparse(self, layout=sparse_csc, dense_dim=dense_dim)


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
    if entries.is_coalesced:
        return self
    return with_twin(packed(entries.coalesced(), sparse_coo), twin_of(self))


def is_coalesced(self: Tensor) -> bool:
    """Whether this COO tensor is known to be as `coalesce` leaves it."""
    return _entries("is_coalesced", self, sparse_coo).is_coalesced


def _coalesced_parts(caller: str, tensor: Tensor) -> tuple[Tensor, ...]:
    handler = sparse_handler(tensor)
    if not (handler and handler.is_coalesced):
        raise RuntimeError(f"{caller}: needs a coalesced sparse tensor; call coalesce() first")
    return parts_of(tensor)


def values(self: Tensor) -> Tensor:
    """The stored elements of a coalesced COO tensor or a compressed one, in its own memory."""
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


def ccol_indices(self: Tensor) -> Tensor:
    """Where each column of a CSC matrix starts among its values, and then their number."""
    _entries("ccol_indices", self, sparse_csc)
    return parts_of(self)[1]


def row_indices(self: Tensor) -> Tensor:
    """The row of each value of a CSC matrix."""
    _entries("row_indices", self, sparse_csc)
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


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`. Only the stored elements of `mat1` get a gradient."""
    return input.addmm(stored_only(mat1), stored_only(mat2), beta=beta, alpha=alpha)


def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """The matrix product of `sparse`, [n, m], and `dense`, [m, p].

    For a CSR matrix, `reduce` may be "mean", "amax" or "amin", which then takes the place of the
    sum over a row's stored entries.
    """
    if reduce == "sum":
        return stored_only(sparse).mm(stored_only(dense))
    if sparse.ndim != 2 or dense.ndim != 2 or sparse.shape[1] != len(dense):
        raise RuntimeError(
            f"sparse.mm: shapes {list(sparse.shape)} and {list(dense.shape)} cannot be multiplied"
        )
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return _entries("sparse.mm", sparse, sparse_csr).matmul_dense(dense, reduce)


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`, computed only at the places that `input` stores."""
    entries = _entries("sampled_addmm", input, sparse_csr)
    if mat1.ndim != 2 or mat2.shape != (mat1.shape[1], input.shape[1]) or len(mat1) != len(input):
        raise RuntimeError(
            f"sampled_addmm: shapes {list(mat1.shape)} and {list(mat2.shape)} do not multiply to "
            f"{list(input.shape)}"
        )
    rows, columns = entries.indices
    products = (mat1[rows] * mat2.T[columns]).sum(1) * alpha
    values = products + entries.values * beta if beta else products
    return CSR.wrap(input.shape, values, *parts_of(input)[1:])


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: Any = None) -> Tensor:
    """The sum of a sparse tensor over `dim`. It is dense once no sparse dimension is left."""
    _entries("sparse.sum", input)
    return stored_only(input).sum(dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax` along `dim`, of the stored elements alone."""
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
