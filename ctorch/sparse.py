"""Functions of sparse tensors. The ordinary products and sums take them too."""

from collections.abc import Sequence as _Sequence
from typing import Any as _Any

import ctorch as _ctorch
from ctorch.frontend.ops.sparse import functions as _functions
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

addmm = _export.function(_functions.addmm)
mm = _export.function(_functions.mm)
log_softmax = _export.function(_functions.log_softmax)
sampled_addmm = _export.function(_functions.sampled_addmm)
softmax = _export.function(_functions.softmax)
sum = _export.function(_functions.sum)


def _typed(element: _ctorch.dtype) -> _Any:
    def construct(indices: _Any, values: _Any, size: _Sequence[int] | None = None) -> _Any:
        """The older spelling of `sparse_coo_tensor(indices, values, size)` in this dtype."""
        return _functions.sparse_coo_tensor(indices, values, size, dtype=element)

    return construct


FloatTensor, DoubleTensor = _typed(_ctorch.float32), _typed(_ctorch.float64)
IntTensor, LongTensor = _typed(_ctorch.int32), _typed(_ctorch.int64)

__all__ = [
    "DoubleTensor",
    "FloatTensor",
    "IntTensor",
    "LongTensor",
    "addmm",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "sum",
]
