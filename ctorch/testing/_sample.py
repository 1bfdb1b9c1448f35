"""A sample call, written once for any framework with PyTorch's API and for any device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ctorch.dispatch import FLOAT_DTYPES, HostArray, Shape, complex128, float64
from ctorch.dispatch import dtype as DType


@dataclass(frozen=True)
class Input:
    """A tensor of `shape` with seeded values in [low, high), or of the given `values`.

    It takes the dtype under test unless it has a `dtype` of its own, as indices and masks do.
    Without `differentiable` it never requires grad.
    """

    shape: Shape = ()
    low: float = -3.0
    high: float = 3.0
    _: KW_ONLY
    dtype: DType | None = None
    values: Any = None
    differentiable: bool = True

    def array(self, element: DType, random: np.random.Generator) -> HostArray:
        """The values as float64, complex128 or int64, which both frameworks round the same way."""
        if element.is_complex:
            if self.values is not None:
                return np.array(self.values, np.complex128)
            return np.asarray(random.uniform(self.low, self.high, (*self.shape, 2)) @ [1, 1j])
        if self.values is not None:
            return np.array(self.values, np.float64 if element.is_floating_point else np.int64)
        if element.is_floating_point:
            return np.asarray(random.uniform(self.low, self.high, self.shape))
        if element.name == "bool":
            return np.asarray(random.integers(0, 2, self.shape))
        lowest = int(np.ceil(self.low if element.is_signed else max(self.low, 0)))
        return np.asarray(random.integers(lowest, int(np.ceil(self.high)), self.shape))


@dataclass(frozen=True)
class Sample:
    """`function(framework, *tensors)`, which returns a tensor or several.

    `name` stands for it in reports and skips, and it runs in each of `dtypes`. `inputs` describes
    the tensors, and there a bare shape stands for `Input(shape)`. A tensor that the function makes
    itself belongs on the device of its inputs. `raises` is the error that the call must end in, if
    any. A `random` sample's values differ between frameworks, and one that `reads_values` cannot
    run on meta.
    """

    name: str
    function: Callable[..., Any]
    inputs: Sequence[Input | Shape]
    dtypes: Sequence[DType] = FLOAT_DTYPES
    _: KW_ONLY
    raises: type[Exception] | None = None
    random: bool = False
    reads_values: bool = False

    def tensors(
        self,
        framework: ModuleType,
        element: DType,
        device: Any = "cpu",
        *,
        requires_grad: bool = False,
        strided: bool = False,
        seed: int = 0,
    ) -> list[Any]:
        """The inputs as leaves. If `strided`, they have gaps and their dimensions lie reversed."""
        random = np.random.default_rng(seed)
        tensors = []
        for each in self.inputs:
            spec = each if isinstance(each, Input) else Input(each)
            own = spec.dtype or element
            array = spec.array(own, random)
            if strided:
                array = np.stack([array.T, array.T], -1).copy()
            tensor = framework.tensor(array).to(getattr(framework, own.name)).to(device)
            if strided:
                tensor = tensor[..., 0].permute(tuple(range(array.ndim - 1))[::-1]).detach()
            tracked = requires_grad and spec.differentiable and own.is_differentiable
            tensors.append(tensor.requires_grad_(tracked))
        return tensors

    def run(self, framework: ModuleType, tensors: Sequence[Any]) -> list[Any]:
        """The function's results, as a list."""
        results = self.function(framework, *tensors)
        return list(results) if isinstance(results, tuple | list) else [results]


def gradients(
    framework: ModuleType, outputs: Sequence[Any], inputs: Sequence[Any], *, create_graph: bool
) -> list[Any]:
    """The gradient of an uneven weighting of `outputs`, for each input that requires one."""
    outputs = [each for each in outputs if each.requires_grad]
    inputs = [each for each in inputs if each.requires_grad]
    if not (outputs and inputs):
        return []
    random = np.random.default_rng(1)

    def seed_for(output: Any) -> Any:
        weights = Input(tuple(output.shape), 0.5, 1.5)
        values = weights.array(complex128 if output.is_complex() else float64, random)
        return framework.tensor(values).to(output.dtype).to(output.device)

    seeds = list(map(seed_for, outputs))
    return list(
        framework.autograd.grad(
            outputs, inputs, seeds, create_graph=create_graph, materialize_grads=True
        )
    )
