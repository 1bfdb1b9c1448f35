"""Linear algebra on matrices and batches of them."""

from ctorch.dispatch.array_kernels.linalg import LinAlgError
from ctorch.frontend.ops.linalg.contractions import linalg_cross as cross
from ctorch.frontend.ops.linalg.factorizations import inverse as inv
from ctorch.frontend.ops.linalg.factorizations import linalg_svd as svd
from ctorch.frontend.ops.linalg.factorizations import matrix_power, svdvals
from ctorch.frontend.ops.linalg.norms import linalg_norm as norm
from ctorch.frontend.ops.linalg.norms import matrix_norm, vector_norm
from ctorch.frontend.ops.linalg.products import matmul
from ctorch.frontend.ops.linalg.solve import cholesky, det, qr, slogdet, solve, solve_triangular
from ctorch.frontend.ops.linalg.spectra import eigh, eigvalsh, matrix_rank, pinv

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vector_norm",
]
