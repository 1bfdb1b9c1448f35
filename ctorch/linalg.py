"""Linear algebra on matrices and batches of them."""

from ctorch.dispatch.array_kernels.linalg import LinAlgError
from ctorch.frontend.ops.contractions import linalg_cross as cross
from ctorch.frontend.ops.factorizations import inverse as inv
from ctorch.frontend.ops.factorizations import linalg_svd as svd
from ctorch.frontend.ops.factorizations import matrix_power, svdvals
from ctorch.frontend.ops.norms import linalg_norm as norm
from ctorch.frontend.ops.norms import matrix_norm, vector_norm
from ctorch.frontend.ops.products import matmul

__all__ = [
    "LinAlgError",
    "cross",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "norm",
    "svd",
    "svdvals",
    "vector_norm",
]
