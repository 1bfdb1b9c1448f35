"""Linear algebra on matrices and batches of them."""

from ctorch.dispatch.array_kernels.linalg import LinAlgError
from ctorch.frontend.ops.linalg import contractions as _contractions
from ctorch.frontend.ops.linalg import factorizations as _factorizations
from ctorch.frontend.ops.linalg import norms as _norms
from ctorch.frontend.ops.linalg import products as _products
from ctorch.frontend.ops.linalg import solve as _solve
from ctorch.frontend.ops.linalg import spectra as _spectra
from ctorch.frontend.ops.shape import combining as _combining
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

cross = _export.op(_contractions.linalg_cross, "cross")

inv = _export.op(_factorizations.inverse, "inv")
svd = _export.op(_factorizations.linalg_svd, "svd")
matrix_power = _export.op(_factorizations.matrix_power)
svdvals = _export.op(_factorizations.svdvals)

norm = _export.op(_norms.linalg_norm, "norm")
matrix_norm = _export.op(_norms.matrix_norm)
vector_norm = _export.op(_norms.vector_norm)

matmul = _export.op(_products.matmul)

cholesky = _export.op(_solve.cholesky)
det = _export.op(_solve.det)
qr = _export.op(_solve.qr)
slogdet = _export.op(_solve.slogdet)
solve = _export.op(_solve.solve)
solve_triangular = _export.op(_solve.solve_triangular)

eigh = _export.op(_spectra.eigh)
eigvalsh = _export.op(_spectra.eigvalsh)
matrix_rank = _export.op(_spectra.matrix_rank)
pinv = _export.op(_spectra.pinv)

vander = _export.op(_combining.linalg_vander, "vander")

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
    "vander",
    "vector_norm",
]
