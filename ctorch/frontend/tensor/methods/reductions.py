"""The methods that combine many elements: reductions, sorting and matrix products."""

from ctorch.frontend.calling.mutation import in_place
from ctorch.frontend.ops.indexing import searching
from ctorch.frontend.ops.linalg import cholesky as cholesky_factors
from ctorch.frontend.ops.linalg import (
    contractions,
    determinants,
    factorizations,
    least_squares,
    norms,
    powers,
    products,
    solve,
)
from ctorch.frontend.ops.linalg import lu as lu_factors
from ctorch.frontend.ops.linalg import qr as qr_factors
from ctorch.frontend.ops.nn import softmax as softmaxes
from ctorch.frontend.ops.reduction import histograms, reductions, scans, sorting, statistics
from ctorch.frontend.tensor.exporting import checked


class ReductionMethods:
    __slots__ = ()

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    mean = reductions.mean
    sum = reductions.sum
    sum_to_size = reductions.sum_to_size

    count_nonzero = statistics.count_nonzero
    logsumexp = statistics.logsumexp
    nanmean = statistics.nanmean
    corrcoef = statistics.corrcoef
    cov = statistics.cov
    nanquantile = statistics.nanquantile
    nansum = statistics.nansum
    quantile = statistics.quantile
    std = statistics.std
    var = statistics.var
    dist = norms.dist
    norm = norms.norm
    renorm, renorm_ = norms.renorm, in_place(norms.renorm)
    log_softmax = softmaxes.log_softmax
    softmax = softmaxes.softmax

    cummax = scans.cummax
    cummin = scans.cummin
    cumprod, cumprod_ = scans.cumprod, in_place(scans.cumprod)
    cumsum, cumsum_ = scans.cumsum, in_place(scans.cumsum)
    diff = scans.diff
    logcumsumexp = scans.logcumsumexp
    prod = scans.prod

    aminmax = sorting.aminmax
    argsort = sorting.argsort
    kthvalue = sorting.kthvalue
    max = sorting.max
    median = sorting.median
    min = sorting.min
    mode = sorting.mode
    msort = sorting.msort
    nanmedian = sorting.nanmedian
    sort = sorting.sort
    topk = sorting.topk
    histc = histograms.histc
    histogram = histograms.histogram
    bincount = searching.bincount
    unique = searching.unique
    unique_consecutive = searching.unique_consecutive

    addmm, addmm_ = products.addmm, in_place(products.addmm)
    addmv, addmv_ = products.addmv, in_place(products.addmv)
    baddbmm, baddbmm_ = products.baddbmm, in_place(products.baddbmm)
    addbmm, addbmm_ = products.addbmm, in_place(products.addbmm)
    addr, addr_ = products.addr, in_place(products.addr)
    bmm = products.bmm
    dot = products.dot
    matmul = products.matmul
    mm = products.mm
    mv = products.mv
    outer = ger = products.outer
    cross = checked(contractions.cross)
    inner = contractions.inner
    kron = contractions.kron
    inverse = factorizations.inverse
    matrix_power = powers.matrix_power
    svd = factorizations.svd
    det = determinants.det
    logdet = determinants.logdet
    slogdet = determinants.slogdet
    matrix_exp = powers.matrix_exp
    pinverse = least_squares.pinverse
    triangular_solve = solve.triangular_solve
    cholesky = cholesky_factors.cholesky
    cholesky_inverse = cholesky_factors.cholesky_inverse
    cholesky_solve = cholesky_factors.cholesky_solve
    lu = lu_factors.packed_lu
    lu_solve = lu_factors.solve_by_lu
    geqrf = qr_factors.geqrf
    orgqr = qr_factors.householder_product
    ormqr = qr_factors.ormqr
    qr = qr_factors.qr_of_some
