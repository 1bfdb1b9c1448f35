"""Special functions: the gamma, normal and modified Bessel families, and some logarithms."""

from ctorch.frontend.ops.nn import softmax as _softmax
from ctorch.frontend.ops.pointwise import activations as _activations
from ctorch.frontend.ops.pointwise import bessel as _bessel
from ctorch.frontend.ops.pointwise import elementary as _elementary
from ctorch.frontend.ops.pointwise import error_function as _error_function
from ctorch.frontend.ops.pointwise import gamma as _gamma
from ctorch.frontend.ops.pointwise import rounding as _rounding
from ctorch.frontend.ops.pointwise import trigonometry as _trigonometry
from ctorch.frontend.ops.reduction import statistics as _statistics
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

digamma = _export.op(_gamma.digamma)
gammainc = _export.op(_gamma.igamma, "gammainc")
gammaincc = _export.op(_gamma.igammac, "gammaincc")
gammaln = _export.op(_gamma.lgamma, "gammaln")
multigammaln = _export.op(_gamma.mvlgamma, "multigammaln")
polygamma = _export.op(_gamma.polygamma)
psi = _export.op(_gamma.digamma, "psi")
zeta = _export.op(_gamma.zeta)

erf = _export.op(_error_function.erf)
erfc = _export.op(_error_function.erfc)
erfcx = _export.op(_error_function.erfcx)
erfinv = _export.op(_error_function.erfinv)
log_ndtr = _export.op(_error_function.log_ndtr)
ndtr = _export.op(_error_function.ndtr)
ndtri = _export.op(_error_function.ndtri)

i0 = _export.op(_bessel.i0)
i0e = _export.op(_bessel.i0e)
i1 = _export.op(_bessel.i1)
i1e = _export.op(_bessel.i1e)
modified_bessel_i0 = _export.op(_bessel.i0, "modified_bessel_i0")
modified_bessel_i1 = _export.op(_bessel.i1, "modified_bessel_i1")

entr = _export.op(_elementary.entr)
exp2 = _export.op(_elementary.exp2)
expm1 = _export.op(_elementary.expm1)
log1p = _export.op(_elementary.log1p)
logit = _export.op(_elementary.logit)
xlog1py = _export.op(_elementary.xlog1py)
xlogy = _export.op(_elementary.xlogy)

expit = _export.op(_activations.sigmoid, "expit")
log_softmax = _export.op(_softmax.log_softmax)
softmax = _export.op(_softmax.softmax)
logsumexp = _export.op(_statistics.logsumexp)
round = _export.op(_rounding.round)
sinc = _export.op(_trigonometry.sinc)

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]
