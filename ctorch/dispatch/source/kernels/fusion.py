"""The kernels of a plan's fused groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import FLOAT_DTYPES
from ctorch.dispatch.expression import Derivation, Target
from ctorch.dispatch.fusion import Fuser, Reduced
from ctorch.dispatch.source.kernels import reductions
from ctorch.dispatch.source.kernels.pointwise import Evaluation, GeneratedKernel
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import Runtime
from ctorch.dispatch.source.scalars import DIVISIONS
from ctorch.dispatch.spec import Spec

_OFFSETS_KEPT = 64


class SourceFuser(Fuser):
    def __init__(self, runtime: Runtime) -> None:
        # A division of integers can raise, so it stays a kernel of its own.
        divisions = dict.fromkeys(DIVISIONS, FLOAT_DTYPES)
        self.target = Target({**runtime.target.operations, **divisions}, runtime.target.converts)
        self.reductions = tuple(reductions.FUNCTIONS)
        self._runtime = runtime

    def replaces(self, kernel: Kernel) -> bool:
        return isinstance(kernel, GeneratedKernel)

    def kernel(
        self, derivation: Derivation, result: Spec, reduced: Reduced | None
    ) -> Callable[..., SourceArray]:
        runtime, (expression, numbers), layout = self._runtime, derivation, Layout(*result)

        # A plan fixes its operands' strides, but not where they start in their buffers.
        @lru_cache(_OFFSETS_KEPT)
        def plan(
            *layouts: Layout,
        ) -> Callable[[Sequence[SourceArray], Sequence[float]], SourceArray]:
            if reduced is None:
                return Evaluation(runtime, "pointwise", expression, layouts, layout)
            name, shape, dims = reduced
            return reductions.Reduction(runtime, name, expression, layouts, shape, dims, layout)

        return lambda *arrays: plan(*[each.layout for each in arrays])(arrays, numbers)
