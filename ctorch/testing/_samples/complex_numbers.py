"""Complex numbers, Fourier transforms, and the dtypes that are only stored."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import COMPLEX_DTYPES, complex64, complex128, float32, float64
from ctorch.dispatch.dtypes import STORAGE_DTYPES
from ctorch.testing._notation import (
    INF,
    NAN,
    calling,
    constant,
    holding,
    indices,
    making,
    mask,
    of,
    refusing,
)
from ctorch.testing._sample import Input, Sample

_HOLOMORPHIC = (
    *("neg", "reciprocal", "square", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2"),
    *("log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "sigmoid"),
)
_EDGES = holding([0j, complex(INF, 1), complex(1, NAN), 2 + 0j, -1j])
_REAL = Input((3,), dtype=float64)


def _complex(name: str, *arguments: Any, **keywords: Any) -> Sample:
    return calling(name, *arguments, **{"dtypes": COMPLEX_DTYPES, **keywords})


_NUMBERS = [
    *(_complex(name, of(4, low=-1.5, high=1.5)) for name in _HOLOMORPHIC),
    *(_complex(name, of(2, 3), of(3)) for name in ("add", "sub", "mul", "div", "pow", "logaddexp")),
    *(_complex(name, of(2, 3)) for name in ("abs", "angle", "sgn", "conj", "real", "imag")),
    *(_complex(name, of(2, 3)) for name in ("view_as_real", "adjoint", "conj_physical")),
    *(_complex(name, _EDGES) for name in ("isreal", "isnan", "isinf", "isfinite")),
    _complex("mul", of(3), 2 - 1j),
    _complex("pow", 2, of(3)),
    _complex("pow", of(3), 0.5 + 1j),
    _complex("add", of(3), of(3), alpha=1j),
    _complex("addcmul", of(3), of(3), of(3), value=1j),
    _complex("lerp", of(3), of(3), 0.25j),
    _complex("eq", _EDGES, 2),
    _complex("where", mask(3), of(3), 1j),
    _complex("mul", of(3), _REAL, dtypes=(complex128,)),
    calling("mul", of(3), 1j),
    calling("complex", of(2, 3), of(3)),
    calling("polar", of(3, low=0.5), of(3)),
    calling("angle", holding([-2.0, 0.0, 3.0, NAN])),
    calling("sgn", of(3)),
    Sample(
        "pairs as complex numbers",
        lambda T, x: T.view_as_complex(x.contiguous()),
        [(3, 2)],
        (float32, float64),
    ),
    Sample(
        "complex numbers made of their parts",
        lambda T, x, y: T.complex(x, y).real * y,
        [(3,), (3,)],
        (float32, float64),
    ),
    *(_complex(name, of(2, 3), 1) for name in ("sum", "mean", "prod", "cumsum", "cumprod")),
    *(_complex(name, of(2, 3), 1) for name in ("var", "std", "logsumexp")),
    *(_complex("linalg.vector_norm", of(2, 3), order, 1) for order in (1, 2, 3, INF)),
    _complex("matmul", of(2, 2, 3), of(3, 2)),
    _complex("vdot", of(3), of(3)),
    _complex("addmm", of(2), of(2, 3), of(3, 2), beta=1j, alpha=2 - 1j),
    _complex("nn.functional.linear", of(2, 3), of(4, 3), of(4)),
    _complex("conv2d", of(1, 2, 4, 3), of(2, 1, 2, 2), of(2), padding=1, groups=2),
    _complex("nn.functional.conv_transpose1d", of(1, 2, 3), of(2, 1, 2), stride=2),
    _complex("cat", [of(2, 3), of(1, 3)]),
    _complex("flip", of(2, 3), (1,)),
    _complex("gather", of(2, 3), 1, indices((2, 4), 3)),
    _complex("index_select", of(3, 2), 0, indices((4,), 3)),
    _complex("scatter_add", of(2, 3), 1, indices((2, 2), 3), of(2, 2)),
    _complex("Tensor.unfold", of(5), 0, 3, 1),
    _complex("randn_like", constant(3), random=True),
    _complex("Tensor.uniform_", constant(3), -1, 1, random=True),
    making("full", (2,), 1 - 2j),
    making("linspace", 1j, 2, 3),
    *(refusing(RuntimeError, name, of(3), dtypes=(complex64,)) for name in ("floor", "amax")),
    *(refusing(RuntimeError, name, of(3), dtypes=(complex64,)) for name in ("sort", "relu")),
    refusing(RuntimeError, "lt", of(3), of(3), dtypes=(complex64,)),
    refusing(RuntimeError, "Tensor.add_", of(3), 1j),
    refusing(RuntimeError, "Tensor.fill_", of(3), 1j),
    refusing(RuntimeError, "imag", of(3)),
    refusing(RuntimeError, "view_as_complex", of(2, 3)),
]

_WINDOW = constant(4, low=0.5, high=1.5)
_SIGNALS = [
    *(_complex(f"fft.{name}", of(2, 5), 6) for name in ("fft", "ifft", "irfft", "hfft")),
    *(_complex(f"fft.{name}", of(2, 3, 4), norm="ortho") for name in ("fft2", "ifftn", "hfft2")),
    _complex("fft.irfftn", of(3, 2, 4), (3, 5), (2, 0), "forward"),
    *(calling(f"fft.{name}", of(5, 2), dim=0) for name in ("fft", "rfft", "ihfft")),
    *(calling(f"fft.{name}", of(2, 3, 5), (4, 4), norm="forward") for name in ("rfft2", "ihfftn")),
    *(calling(f"fft.{name}", of(3, 4)) for name in ("fftshift", "ifftshift")),
    *(making(f"fft.{name}", 5, 0.5) for name in ("fftfreq", "rfftfreq")),
    refusing(RuntimeError, "fft.rfft", of(4), dtypes=(complex64,)),
    refusing(RuntimeError, "fft.fft", of(4), 0),
    refusing(RuntimeError, "fft.fft", of(4), norm="both"),
    refusing(RuntimeError, "fft.fftn", of(2, 2), dim=(0, -2)),
    calling("stft", of(2, 12), 6, 2, 4, of(4), return_complex=True),
    calling("stft", of(9), 4, window=_WINDOW, center=False, normalized=True, return_complex=False),
    _complex("stft", of(8), 4, 3, window=of(4), pad_mode="circular"),
    Sample(
        "a signal from its spectrogram",
        lambda T, x: T.istft(
            x, 4, 3, window=T.hamming_window(4, dtype=x.real.dtype, device=x.device), length=7
        ),
        [(2, 3, 3)],
        COMPLEX_DTYPES,
    ),
    refusing(RuntimeError, "stft", of(8), 4, window=_WINDOW),
    *(
        making(f"{name}_window", 5)
        for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")
    ),
    *(making(f"signal.windows.{name}", 4) for name in ("cosine", "gaussian", "nuttall")),
    making("signal.windows.exponential", 4, center=1, sym=False),
]

_STORED = [
    Sample(
        "joining and casting a storage dtype",
        lambda T, x: T.cat([x, x[1:]]).t().contiguous().double(),
        [Input((2, 3), 1, 100, differentiable=False)],
        STORAGE_DTYPES,
    )
]

SAMPLES = [*_NUMBERS, *_SIGNALS, *_STORED]
