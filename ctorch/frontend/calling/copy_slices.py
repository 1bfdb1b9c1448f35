"""The gradient of a write into part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ctorch.frontend.autograd.graph import Edges, Node
from ctorch.frontend.autograd.partial import AnyGradient, PartialGradient, dense
from ctorch.frontend.calling.fastpaths import view
from ctorch.frontend.calling.schema import ViewOperation
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Steps: TypeAlias = list[tuple[ViewOperation, tuple[Any, ...]]]


class CopySlices(Node):
    """A write of `source` through the views `steps` of `base`, whose node was `earlier`.

    A run of writes hands one buffer down the graph, and each takes its own part out of it.
    """

    __slots__ = ("steps",)
    takes_partial_gradients = True

    def __init__(
        self, earlier: Node | None, source: Node | None, base: Tensor, steps: Steps
    ) -> None:
        super().__init__((earlier, source), base._handle.shape, base._key)
        self.steps = steps

    def read(self, region: Tensor) -> Tensor:
        """The gradient of what was written, from that of the view that it was written through."""
        return region

    def take(self, region: Tensor) -> Tensor:
        """Like `read`, but leave in `region` only the gradient of the view's earlier values."""
        written = region.clone()
        region.zero_()
        return written

    def backward(self, grad: AnyGradient, edges: Edges) -> Sequence[AnyGradient | None]:
        if edges[0] is None:
            return None, self.read(self._levels(dense(grad))[-1])
        total = grad.total() if isinstance(grad, PartialGradient) else grad.clone()
        region = None if type(total._key) is WrapperKey else self._located(total)
        if region is None:
            return self._through_copies(total)
        return PartialGradient.owning(total), self.take(region)

    def _located(self, total: Tensor) -> Tensor | None:
        region: Tensor | None = total
        for op, attributes in self.steps:
            if region is not None and op.locate is not None:
                region = op.locate(region, *attributes)
        return region

    def _levels(self, grad: Tensor) -> list[Tensor]:
        """`grad` after each step. It need not have its tensor's strides, so a step may copy."""
        levels = [grad]
        for op, attributes in self.steps:
            source, reshapes = levels[-1], op.name == "view"
            if op.retype is not None and op.decomposition is not None:
                levels.append(op.decomposition(source))
            elif reshapes:
                levels.append(source.reshape(*attributes))
            else:
                levels.append(view(op, source, *attributes))
        return levels

    def _through_copies(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        """The same gradients, where `grad` has no view that could be written through."""
        *sources, region = self._levels(grad)
        rest = region.clone()
        is_inside = region.new_full(region.shape, 1 + 1j if region.is_complex() else 1)
        written = self.take(rest)
        for (op, attributes), source in zip(self.steps[::-1], sources[::-1], strict=True):
            rest = op.backward(rest, source.shape, *attributes)
            is_inside = op.backward(is_inside, source.shape, *attributes)
        if not grad.is_complex():
            return rest.where(is_inside != 0, grad), written
        merged = grad.clone()  # a write may reach only one part of an element
        merged.real = rest.real.where(is_inside.real != 0, grad.real)
        merged.imag = rest.imag.where(is_inside.imag != 0, grad.imag)
        return merged, written
