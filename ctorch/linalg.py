"""Linear algebra on matrices and batches of them."""

from ctorch.dispatch import LinAlgError
from ctorch.frontend.ops.linalg import cholesky as _cholesky
from ctorch.frontend.ops.linalg import contractions as _contractions
from ctorch.frontend.ops.linalg import determinants as _determinants
from ctorch.frontend.ops.linalg import factorizations as _factorizations
from ctorch.frontend.ops.linalg import least_squares as _least_squares
from ctorch.frontend.ops.linalg import lu as _lu
from ctorch.frontend.ops.linalg import norms as _norms
from ctorch.frontend.ops.linalg import powers as _powers
from ctorch.frontend.ops.linalg import products as _products
from ctorch.frontend.ops.linalg import qr as _qr
from ctorch.frontend.ops.linalg import solve as _solve
from ctorch.frontend.ops.linalg import spectra as _spectra
from ctorch.frontend.ops.shape import combining as _combining
from ctorch.frontend.ops.shape import diagonals as _diagonals
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

cross = _export.op(_contractions.linalg_cross, "cross")
multi_dot = _export.op(_contractions.multi_dot)
vecdot = _export.op(_contractions.vecdot)

inv = _export.op(_factorizations.inverse, "inv")
svd = _export.op(_factorizations.linalg_svd, "svd")
svdvals = _export.op(_factorizations.svdvals)

norm = _export.op(_norms.linalg_norm, "norm")
matrix_norm = _export.op(_norms.matrix_norm)
vector_norm = _export.op(_norms.vector_norm)

matmul = _export.op(_products.matmul)

solve = _export.op(_solve.solve)
solve_triangular = _export.op(_solve.solve_triangular)
tensorinv = _export.op(_solve.tensorinv)
tensorsolve = _export.op(_solve.tensorsolve)

eigh = _export.op(_spectra.eigh)
eigvalsh = _export.op(_spectra.eigvalsh)
eig = _export.op(_spectra.eig)
eigvals = _export.op(_spectra.eigvals)

vander = _export.op(_combining.linalg_vander, "vander")

cholesky = _export.op(_cholesky.cholesky)
cholesky_ex = _export.op(_cholesky.cholesky_ex)

det = _export.op(_determinants.det)
slogdet = _export.op(_determinants.slogdet)

householder_product = _export.op(_qr.householder_product)
qr = _export.op(_qr.qr)

cond = _export.op(_least_squares.cond)
lstsq = _export.op(_least_squares.lstsq)
matrix_rank = _export.op(_least_squares.matrix_rank)
pinv = _export.op(_least_squares.pinv)

inv_ex = _export.op(_lu.inv_ex)
lu = _export.op(_lu.lu)
lu_factor = _export.op(_lu.lu_factor)
lu_factor_ex = _export.op(_lu.lu_factor_ex)
lu_solve = _export.op(_lu.lu_solve)
solve_ex = _export.op(_lu.solve_ex)

matrix_exp = _export.op(_powers.matrix_exp)
matrix_power = _export.op(_powers.matrix_power)

diagonal = _export.op(_diagonals.linalg_diagonal, "diagonal")

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]
