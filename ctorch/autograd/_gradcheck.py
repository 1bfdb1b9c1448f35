"""Checking gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import ctorch
from ctorch import Tensor
from ctorch.autograd._grad import grad
from ctorch.dispatch import HostArray
from ctorch.frontend.transforms.forward import jvp


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    check_batched_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func(*inputs)` match central differences of step `eps`.

    Inputs that require grad are checked, and should be float64 or complex128. Real and imaginary
    parts count as variables of their own. Each derivative must be within
    `atol + rtol * abs(estimate)` of its estimate. A mismatch raises `GradcheckError`, or gives
    False without `raise_exception`. The derivatives are found by backward passes with
    `check_backward_ad`, by one batch of them with `check_batched_grad`, and in forward mode with
    `check_forward_ad`. `fast_mode` is a speed hint.
    """
    arguments = _as_tuple(inputs)
    checked = {i: each for i, each in enumerate(arguments) if _is_tracked(each)}
    if not checked:
        raise ValueError("gradcheck: no input requires grad, so there is nothing to check")
    if not (check_backward_ad or check_forward_ad):
        raise ValueError("gradcheck: nothing to check; set check_backward_ad or check_forward_ad")
    if any(each.dtype.to_real() is not ctorch.float64 for each in checked.values()):
        warnings.warn("gradcheck: inputs that are not float64 will probably fail", stacklevel=2)

    def evaluate(position: int = -1, value: Tensor | None = None) -> list[Tensor]:
        outputs = _as_tuple(func(*(value if i == position else x for i, x in enumerate(arguments))))
        tensors = (each for each in outputs if isinstance(each, Tensor))
        return [_as_reals(each) for each in tensors if each.dtype.is_differentiable]

    for position, tensor in checked.items():
        expected = _numerical_jacobians(evaluate, tensor, eps)
        for number, (output, numerical) in enumerate(zip(evaluate(), expected, strict=True)):
            found = [_backward_jacobian(output, tensor)] if check_backward_ad else []
            if check_batched_grad and output.requires_grad:
                found.append(_batched_jacobian(output, tensor))
            if check_forward_ad:
                found.append(_forward_jacobian(partial(evaluate, position), number, tensor))
            wrong = [each for each in found if not np.allclose(each, numerical, rtol, atol)]
            if not wrong:
                continue
            if not raise_exception:
                return False
            raise GradcheckError(
                f"gradcheck: Jacobian mismatch for output {number} with respect to input "
                f"{position}\nnumerical:\n{numerical}\nanalytical:\n{wrong[0]}"
            )
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Run `gradcheck` on the gradient of `func`, weighted by `grad_outputs` or by fixed noise.

    `grad_outputs` has a tensor for each output that requires grad, of its shape. The other
    arguments are those of `gradcheck`.
    """
    arguments = _as_tuple(inputs)
    if grad_outputs is None:
        noise = np.random.default_rng(0)
        outputs = filter(_is_tracked, _as_tuple(func(*arguments)))
        grad_outputs = [each.new_empty(each.shape) for each in outputs]
        for seed in grad_outputs:
            parts = _as_reals(seed)
            parts.copy_(parts.new_tensor(noise.uniform(-1, 1, parts.shape)))
            seed.requires_grad_()

    def gradient(*both: Any) -> tuple[Tensor, ...]:
        given, seeds = both[: len(arguments)], both[len(arguments) :]
        outputs = list(filter(_is_tracked, _as_tuple(func(*given))))
        tracked = list(filter(_is_tracked, given))
        return grad(outputs, tracked, seeds, create_graph=True, materialize_grads=True)

    return gradcheck(
        gradient,
        arguments + _as_tuple(grad_outputs),
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        fast_mode=fast_mode,
    )


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _as_reals(tensor: Tensor) -> Tensor:
    return ctorch.view_as_real(tensor) if tensor.is_complex() else tensor


def _flat(tensor: Tensor) -> HostArray:
    return _as_reals(tensor).numpy(force=True).astype(np.float64).ravel()


def _numerical_jacobians(
    evaluate: Callable[[], list[Tensor]], tensor: Tensor, eps: float
) -> list[HostArray]:
    """Estimate each output's Jacobian, as a matrix of [input element, output element]."""
    # The tensor is nudged where it lies, since the function may reach it by closure as well.
    values = _as_reals(tensor.data)
    jacobians = [np.empty((values.numel(), output.numel())) for output in evaluate()]
    for row, index in enumerate(product(*map(range, values.shape))):
        original, sides = values[index].clone(), []
        try:
            for step in (eps, -eps):
                values[index] = original + step
                sides.append([_flat(output) for output in evaluate()])
        finally:
            values[index] = original
        for jacobian, above, below in zip(jacobians, *sides, strict=True):
            jacobian[row] = (above - below) / (2 * eps)
    return jacobians


def _backward_jacobian(output: Tensor, tensor: Tensor) -> HostArray:
    jacobian = np.zeros((_as_reals(tensor).numel(), output.numel()))
    for column in range(output.numel() if output.requires_grad else 0):
        seed = output.new_zeros(output.shape)
        seed.view(-1)[column] = 1
        (slopes,) = grad(output, tensor, seed, retain_graph=True, materialize_grads=True)
        jacobian[:, column] = _flat(slopes)
    return jacobian


def _batched_jacobian(output: Tensor, tensor: Tensor) -> HostArray:
    count = output.numel()
    seeds = ctorch.eye(count).to(output).view(count, *output.shape)
    (slopes,) = grad(output, tensor, seeds, True, is_grads_batched=True, materialize_grads=True)
    return _flat(slopes).reshape(count, _as_reals(tensor).numel()).T


def _forward_jacobian(
    evaluate: Callable[[Tensor], list[Tensor]], number: int, tensor: Tensor
) -> HostArray:
    rows = []
    for row in range(_as_reals(tensor).numel()):
        tangent = tensor.new_zeros(tensor.shape)
        _as_reals(tangent).view(-1)[row] = 1
        rows.append(_flat(jvp(evaluate, (tensor.detach(),), (tangent,))[1][number]))
    return np.array(rows)
