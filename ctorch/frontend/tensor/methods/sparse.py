"""The methods that make and read sparse tensors."""

from __future__ import annotations

from ctorch.frontend.core import layouts
from ctorch.frontend.ops.sparse import functions
from ctorch.frontend.ops.sparse.layouts import sparse_handler


class SparseMethods:
    __slots__ = ()

    @property
    def layout(self) -> layouts.layout:
        """Which elements are stored: all of them (`strided`), or those of a sparse layout."""
        handler = sparse_handler(self)
        return handler.layout if handler else layouts.strided

    @property
    def is_sparse(self) -> bool:
        """Whether the layout is COO."""
        return self.layout is layouts.sparse_coo

    @property
    def is_sparse_csr(self) -> bool:
        """Whether the layout is CSR."""
        return self.layout is layouts.sparse_csr

    ccol_indices = functions.ccol_indices
    coalesce = functions.coalesce
    col_indices = functions.col_indices
    crow_indices = functions.crow_indices
    dense_dim = functions.dense_dim
    indices = functions.indices
    is_coalesced = functions.is_coalesced
    row_indices = functions.row_indices
    sparse_dim = functions.sparse_dim
    sparse_mask = functions.sparse_mask
    to_dense = functions.to_dense
    to_sparse = to_sparse_coo = functions.to_sparse
    to_sparse_csc = functions.to_sparse_csc
    to_sparse_csr = functions.to_sparse_csr
    values = functions.values
    _indices = functions.raw_indices
    _nnz = functions.stored_count
    _values = functions.raw_values
