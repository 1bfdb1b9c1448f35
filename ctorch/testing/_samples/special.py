"""The gamma and normal families of special functions."""

from __future__ import annotations

from ctorch.dispatch import float32, float64, int32
from ctorch.testing._notation import INF, NAN, calling, constant, of, refusing
from ctorch.testing._sample import Input, Sample

_WIDE = (float32, float64)
# PyTorch's trigamma, which these derivatives need, is good to nine digits only.
_SINGLE = (float32,)
_EDGES = Input(values=[0.0, 1.0, 2.0, -1.0, 0.5, -2.25, 9.0, 1e10, INF, NAN], differentiable=False)
_POSITIVE = of(2, 3, low=1, high=12)

SAMPLES = [
    *(calling(name, _POSITIVE, dtypes=(int32, float32)) for name in ("lgamma", "digamma", "sinc")),
    *(
        calling(f"special.{name}", values, dtypes=_WIDE)
        for name in ("erfcx", "ndtr", "log_ndtr", "entr")
        for values in (of(2, 3, low=0.1), _EDGES)
    ),
    calling("special.log_ndtr", of(5, low=-6, high=0), dtypes=(float64,)),
    calling("special.ndtri", of(2, 3, low=0.01, high=0.99), dtypes=_WIDE),
    *(calling(f"special.{name}", _EDGES, dtypes=_WIDE) for name in ("gammaln", "psi", "ndtri")),
    *(
        calling(f"special.{name}", of(2, 3, low=-25, high=25), dtypes=_WIDE)
        for name in ("i0", "i0e", "i1", "i1e")
    ),
    calling("special.xlog1py", of(2, 1), of(3, low=-0.5)),
    calling("mvlgamma", of(4, low=1.5), 3, dtypes=_SINGLE),
    calling("Tensor.polygamma", _POSITIVE, 2, dtypes=_WIDE),
    calling("special.zeta", constant(3, low=1.5), _POSITIVE, dtypes=_WIDE),
    calling("igamma", constant(3, low=0.2, high=12), _POSITIVE, dtypes=_SINGLE),
    refusing(RuntimeError, "mvlgamma", of(2), 0),
    Sample(
        "gamma draws",
        lambda T, a: T.distributions.Gamma(a, 1.0, validate_args=False).rsample(),
        [_POSITIVE],
        _SINGLE,
        random=True,
    ),
]
