"""The named tuples that ops return, under the ops' names. Ops with the same fields share one.

There is no `__all__`, so that files go on storing these as plain tuples, which any reader accepts.
"""

from ctorch.frontend.ops.linalg import cholesky as _cholesky
from ctorch.frontend.ops.linalg import determinants as _determinants
from ctorch.frontend.ops.linalg import factorizations as _factorizations
from ctorch.frontend.ops.linalg import least_squares as _least_squares
from ctorch.frontend.ops.linalg import lu as _lu
from ctorch.frontend.ops.linalg import qr as _qr
from ctorch.frontend.ops.linalg import solve as _solve
from ctorch.frontend.ops.linalg import spectra as _spectra
from ctorch.frontend.ops.pointwise import floats as _floats
from ctorch.frontend.ops.reduction import histograms as _histograms
from ctorch.frontend.ops.reduction import sorting as _sorting

max = min = sort = topk = kthvalue = _sorting.ValuesAndIndices
median = nanmedian = mode = cummax = cummin = _sorting.ValuesAndIndices
aminmax = _sorting.Extremes
frexp = _floats.MantissaAndExponent
histogram = _histograms.Histogram

geqrf = _qr.Reflections
linalg_cholesky_ex = _cholesky.FactorAndInfo
linalg_eig = linalg_eigh = _spectra.Eigenpairs
linalg_inv_ex = _lu.InverseAndInfo
linalg_lstsq = _least_squares.LeastSquares
linalg_lu = lu_unpack = _lu.PermutedTriangles
linalg_lu_factor = _lu.PackedFactors
linalg_lu_factor_ex = _lu.PackedFactorsAndInfo
linalg_qr = qr = _qr.OrthogonalAndTriangular
linalg_slogdet = slogdet = _determinants.SignAndLogarithm
linalg_solve_ex = _lu.SolutionAndInfo
linalg_svd = _factorizations.TransposedFactors
svd = _factorizations.Factors
triangular_solve = _solve.SolutionAndCoefficients
