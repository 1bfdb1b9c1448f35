"""Functions of sparse tensors. The ordinary products and sums take them too."""

from ctorch.frontend.ops.linalg import products as _products
from ctorch.frontend.ops.sparse import functions as _functions
from ctorch.frontend.tensor.exporting import Exporter as _Exporter

_export = _Exporter(__name__)

addmm = _export.function(_products.addmm)
mm = _export.function(_products.mm)
log_softmax = _export.function(_functions.log_softmax)
softmax = _export.function(_functions.softmax)
sum = _export.function(_functions.sum)

__all__ = ["addmm", "log_softmax", "mm", "softmax", "sum"]
