"""An op as the frontend declares it: the dispatcher's schema, plus what autograd needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Op, dtype
from ctorch.dispatch.dtypes import KNOWN_DTYPES
from ctorch.dispatch.registry import KernelTable, Key, change_listeners
from ctorch.frontend.autograd.rules import Gradient, Rules
from ctorch.frontend.core.autocast import FULL_ON_ACCELERATORS, Precision
from ctorch.frontend.core.wrappers import WrapperKey

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


class _PlainKernelTable(KernelTable):
    """A kernel table that has no kernels for wrappers, and never holds on to their keys."""

    def __missing__(self, key: Key) -> tuple[Callable[..., Any], ...]:
        return () if type(key) is WrapperKey else super().__missing__(key)


class Operation(Op):
    """An op with its gradient. See `Op` for the signature, and `Gradient` for the rules.

    With `gradient=None`, autograd records the decomposition's ops instead of running a kernel;
    `gradient=()` says that there is nothing to differentiate. The default `dtypes` suit an op that
    only moves elements. One that computes lists its own, and see `holomorphic` for complex ones.

    `promotion` maps the operands' common dtype to the one the op computes in, such as integers to
    float. A `pointwise` op broadcasts, and takes Python numbers for all operands but one. With
    `computes_in_float32`, half-precision operands go through float32 wherever no kernel takes them
    as they are.
    With `scales`, a rank-0 operand keeps its precision beside a half-precision one, as a Python
    number does. Only the first `differentiable_results` results get gradients.
    `autocast` is the precision that its operands are given inside an `autocast` region.
    """

    def __init__(
        self,
        signature: str,
        rule: Callable[..., Any],
        *,
        dtypes: Sequence[dtype] = KNOWN_DTYPES,
        gradient: Rules | None = None,
        decomposition: Callable[..., Any] | None = None,
        promotion: Callable[[dtype], dtype] | None = None,
        pointwise: bool = False,
        computes_in_float32: bool = False,
        scales: bool = False,
        autocast: Precision | None = None,
        differentiable_results: int = 1,
    ) -> None:
        super().__init__(signature, rule, dtypes=dtypes, decomposition=decomposition)
        self.gradient = Gradient(self, gradient, differentiable_results) if gradient else None
        self.records_decomposition = gradient is None and not self.mutated
        if self.records_decomposition and decomposition is None:
            raise ValueError(f"{self.name} needs a gradient, or a decomposition to derive it from")
        self.promotion = promotion
        self.pointwise = pointwise
        self.computes_in_float32 = computes_in_float32
        self.scales = scales
        self.mixed: Operation | None = None  # this op on a half type and float32, with no cast
        is_listed = self.name in FULL_ON_ACCELERATORS
        self.autocast = Precision.FULL_ON_ACCELERATORS if is_listed else autocast
        self.positions = tuple(range(len(self.operands)))
        self.kernels = _PlainKernelTable(self)
        self.out_kernels = _PlainKernelTable(self, accepting_out=True)
        # What `check` returned, for each signature that has passed the shape rule.
        self.checked: dict[tuple[Any, ...], tuple[Key, tuple[Key | None, ...]]] = {}
        # The fast paths' table: for each key that needs no promotion, the result's key and kernels.
        self.fast_kernels: dict[Key, tuple[Key, tuple[Callable[..., Any], ...]]] = {}
        change_listeners.extend((self.checked.clear, self.fast_kernels.clear))
        self.register()


class ViewOperation(Operation):
    """An op whose result aliases its input.

    `backward(grad, source_shape, *attributes)` is its gradient. `locate(gradient, *attributes)`
    is the same view of a gradient, to write through, or None if that gradient's strides have no
    such view. An op whose results must not be written to has no `locate`. `locate_repeating` is
    like it, but gives views that show an element several times, which can only be added to. With
    `retype`, the result has another dtype, which that function gives for the input's.
    """

    def __init__(
        self,
        signature: str,
        rule: Callable[..., Any],
        *,
        backward: Callable[..., Tensor],
        locate: Callable[..., Tensor | None] | None,
        locate_repeating: Callable[..., Tensor | None] | None = None,
        decomposition: Callable[..., Tensor] | None = None,
        retype: Callable[[dtype], dtype] | None = None,
    ) -> None:
        super().__init__(signature, rule, gradient=(), decomposition=decomposition)
        self.backward = backward
        self.locate = locate
        self.locate_repeating = locate_repeating
        self.retype = retype
