"""Optimizer steps and gradient unscaling."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import float32, float64
from ctorch.testing._sample import Input, Sample

_SHAPES = ((5, 7), (3,), ())
_WEIGHTS = [Input(shape, differentiable=False) for shape in _SHAPES]
# Away from zero, where a step that divides by the gradient's size would magnify rounding.
_GRADIENTS = [Input(shape, 0.5, 2.0, differentiable=False) for shape in _SHAPES]


def _steps(name: str, **options: Any) -> Sample:
    def run(T: Any, *tensors: Any) -> list[Any]:
        params = [each.detach() for each in tensors[: len(_SHAPES)]]
        optimizer = getattr(T.optim, name)(params, lr=0.05, **options)
        for size in (1, 0.5):
            for param, grad in zip(params, tensors[len(_SHAPES) :], strict=True):
                param.grad = grad * size
            optimizer.step()
        return params

    return Sample(" ".join([name, *options]), run, _WEIGHTS + _GRADIENTS)


def _scaled_steps(name: str, **options: Any) -> Sample:
    """A good window, one that overflows, and a good one again."""

    def run(T: Any, weight: Any, grad: Any) -> list[Any]:
        param = weight.detach()
        optimizer = getattr(T.optim, name)([param], lr=0.05, **options)
        scaler = T.amp.GradScaler(weight.device.type, init_scale=8.0, growth_interval=1)
        for size in (1, float("inf"), 2):
            param.grad = scaler.scale(grad * size)
            scaler.step(optimizer)
            scaler.update()
        return [param, param.grad, scaler.scale(grad)]

    inputs = [_WEIGHTS[0], _GRADIENTS[0]]
    return Sample(f"{name} under a GradScaler", run, inputs, (float32, float64))


SAMPLES = [
    _steps("SGD"),
    _steps("SGD", momentum=0.9, dampening=0.25, maximize=True),
    _steps("SGD", momentum=0.9, nesterov=True, weight_decay=0.1),
    _steps("Adam"),
    _steps("Adam", amsgrad=True, weight_decay=0.05, maximize=True),
    _steps("AdamW", weight_decay=0.5, betas=(0.8, 0.9)),
    _steps("RMSprop"),
    _steps("RMSprop", alpha=0.75, momentum=0.5, centered=True, weight_decay=0.05),
    _steps("Adagrad"),
    _steps("Adagrad", lr_decay=0.5, initial_accumulator_value=0.25, maximize=True),
    _steps("Adadelta", eps=1e-2),
    _steps("Adadelta", eps=1e-2, rho=0.5, weight_decay=0.05),
    _scaled_steps("SGD", momentum=0.9, dampening=0.25),
    _scaled_steps("Adam", amsgrad=True),
    _scaled_steps("RMSprop", momentum=0.5, centered=True),
    _scaled_steps("Adagrad", lr_decay=0.5),
    _scaled_steps("Adadelta"),
]
