"""Windows for filter design and spectral analysis. They are symmetric unless `sym` is False."""

from ctorch.frontend.ops.spectral import tapers as _tapers
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

bartlett = _export.op(_tapers.bartlett)
blackman = _export.op(_tapers.blackman)
cosine = _export.op(_tapers.cosine)
exponential = _export.op(_tapers.exponential)
gaussian = _export.op(_tapers.gaussian)
general_cosine = _export.op(_tapers.general_cosine)
general_hamming = _export.op(_tapers.general_hamming)
hamming = _export.op(_tapers.hamming)
hann = _export.op(_tapers.hann)
kaiser = _export.op(_tapers.kaiser)
nuttall = _export.op(_tapers.nuttall)

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]
