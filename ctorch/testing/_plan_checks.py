"""Holding a device's plan compiler, or its fuser, against its own eager kernels."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import ctorch
from ctorch.dispatch import ALL_DTYPES, NUMERIC_DTYPES, device, dtype, float32, registry
from ctorch.frontend.tensor import Tensor
from ctorch.testing._notation import constant, indices, mask, of
from ctorch.testing._observation import Snapshot, difference
from ctorch.testing._op_checks import check_ops, full_precision
from ctorch.testing._outcome import Fault, Outcome, Skips
from ctorch.testing._sample import Sample, gradients

# A program may act differently from its second or third run on, as a recorded graph does.
_RUNS = 3
# A plan is several ops long, and need not round between them as eager kernels do.
_ROUNDINGS = 8


def _written(T: ModuleType, state: Any, x: Any) -> Any:
    before = state + x
    state[1:].mul_(x[:-1])
    state.t()[0].add_(1)
    return before, state * 2


def _convolutional(T: ModuleType, x: Any, kernel: Any, scale: Any, mean: Any, variance: Any) -> Any:
    F = T.nn.functional
    x = F.batch_norm(F.conv2d(x, kernel, padding=1), mean, variance, scale, training=True)
    return F.max_pool2d(x.relu(), 2).mean((2, 3))


def _attending(T: ModuleType, tokens: Any, table: Any, weight: Any, bias: Any) -> Any:
    F = T.nn.functional
    x = F.layer_norm(F.embedding(tokens, table), (4,))
    x = x + F.scaled_dot_product_attention(x, x, x, is_causal=True)
    return F.cross_entropy(F.gelu(F.linear(x, weight, bias)).flatten(0, 1), tokens.flatten())


PROGRAMS = [
    Sample(
        "selection",
        lambda T, chosen, x, y: (T.where(chosen & (x != y), x, y), x.t()),
        [mask(3, 5), of(3, 5), of(5)],
        ALL_DTYPES,
    ),
    Sample(
        "pointwise",
        lambda T, x, y: ((x * y + 2).maximum(x) - y, (x + y).float() / 2),
        [of(3, 1, 5), of(4, 1)],
        NUMERIC_DTYPES,
    ),
    Sample(
        "reductions",
        lambda T, x, y: ((x * y).sum(0), (x + y).sum(), (x.detach() - 1).amax(-1)),
        [of(5, 67, low=0), of(67, low=0)],
        NUMERIC_DTYPES,
    ),
    Sample("writes", _written, [constant(4, 3), constant(4, 3)], NUMERIC_DTYPES),
    Sample("functions", lambda T, x: (x.tanh().exp() * x.sigmoid()).log_softmax(1), [of(3, 5)]),
    Sample(
        "convolution",
        _convolutional,
        [of(2, 2, 4, 4), of(3, 2, 3, 3), of(3), constant(3), constant(3, low=1)],
        [float32],
    ),
    Sample("attention", _attending, [indices((2, 3), 5), of(5, 4), of(5, 4), of(5)], [float32]),
]


def compiles_plans(where: device) -> bool:
    """Whether a plugin of the device has a plan compiler or a fuser."""
    plugins = [each for each in registry.plugins_for(where.type) if each.compile_plan or each.fuser]
    return any(not registry.is_disabled(each.name) for each in plugins)


def check_plan(program: Sample, where: device, element: dtype, skips: Skips) -> Outcome:
    """Compile `program` with its backward pass. Its ops come first, lest it be blamed for them."""
    outcome = check_ops([program], where, element, skips)
    if outcome.faults or outcome.skipped:
        return outcome

    def step(*inputs: Tensor) -> list[Tensor]:
        results = program.run(ctorch, inputs)
        grads = gradients(ctorch, results, inputs, create_graph=False)
        return [each.detach() for each in (*results, *grads)]

    def runs(function: Callable[..., list[Tensor]], strided: bool) -> dict[str, Snapshot]:
        """Every run ends before any is read, so one that overwrites another's results shows."""
        kept: dict[str, Tensor] = {}
        for run in range(1, _RUNS + 1):
            inputs = program.tensors(
                ctorch, element, where, requires_grad=True, strided=strided, seed=run
            )
            for kind, tensors in (("result", function(*inputs)), ("input", inputs)):
                kept |= {f"{kind} {place} of run {run}": x for place, x in enumerate(tensors)}
        return {label: Snapshot.of(tensor) for label, tensor in kept.items()}

    for strided in (False, True):
        try:
            with full_precision():
                expected = runs(step, strided)
                found = runs(ctorch.compile(step, static=True), strided)
            text = _first_difference(found, expected)
        except Exception as error:
            text = f"raised {error!r}"
        if text:
            title = f"{program.name!r} on {'strided' if strided else 'dense'} {element.name}"
            outcome.faults.append(Fault("plans", f"the plan {title} {text}"))
            break
    return outcome


def _first_difference(found: dict[str, Snapshot], expected: dict[str, Snapshot]) -> str | None:
    for label, wanted in expected.items():
        values = found[label].values
        if (values.shape, values.dtype) != (wanted.values.shape, wanted.values.dtype):
            return f"left {label} as {values.dtype.name}{list(values.shape)}"
        if text := difference(values, wanted, _ROUNDINGS):
            return f"left {label} with {text}"
    return None
