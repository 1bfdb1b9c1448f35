"""Optimizer steps and unscaling. One launch updates many tensors, from a table of their addresses.

Each body is one element's update, as frontend/ops/optimizer_steps.py in ctorch defines it.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ctorch.dispatch import FLOAT_DTYPES, OPS, Kernel, Op, bool_, float32, int64
from ctorch_cuda_cupy.generate.operands import C_TYPES, Number, Operand, Whole
from ctorch_cuda_cupy.generate.source import kernel
from ctorch_cuda_cupy.generate.tables import Tensors, TensorTable
from ctorch_cuda_cupy.kernels.copies import converting
from ctorch_cuda_cupy.runtime import faults
from ctorch_cuda_cupy.runtime.arrays import Array, Layout, dense
from ctorch_cuda_cupy.runtime.planning import Routine, Routines, declined, filling, planned

_DESCENT = """
    if (maximize) grads = -grads;
    if (weight_decay != 0) grads += weight_decay * params;"""
_BODIES = {
    "sgd_step_": f"""{_DESCENT}
        if (has_momentum_buffers) {{
            const Real damped = has_steps && steps != 0 ? grads * rest_of_dampening : grads;
            momentum_buffers = momentum_buffers * momentum + damped;
            grads = nesterov ? grads + momentum * momentum_buffers : momentum_buffers;
        }}
        params -= *lr * grads;""",
    # Without `times`, the kernels with and without copies would fuse different products.
    "adam_step_": """
        if (maximize) grads = -grads;
        if (weight_decay != 0 && decoupled) params = times(params, 1 - *lr * weight_decay);
        if (weight_decay != 0 && !decoupled) grads += weight_decay * params;
        exp_avgs += (grads - exp_avgs) * rest_of_beta1;
        exp_avg_sqs = exp_avg_sqs * beta2 + grads * grads * rest_of_beta2;
        max_exp_avg_sqs = has_max_exp_avg_sqs ? larger(max_exp_avg_sqs, exp_avg_sqs) : exp_avg_sqs;
        const Real first = -expm1((steps + 1) * log_beta1);
        const Real second = -expm1((steps + 1) * log_beta2);
        params -= *lr / first * (exp_avgs / (sqrt(max_exp_avg_sqs) / sqrt(second) + eps));""",
    "rmsprop_step_": f"""{_DESCENT}
        square_avgs = square_avgs * alpha + grads * grads * rest_of_alpha;
        if (has_grad_avgs) grad_avgs += (grads - grad_avgs) * rest_of_alpha;
        const Real change = grads / (sqrt(square_avgs - grad_avgs * grad_avgs) + eps);
        momentum_buffers = momentum_buffers * momentum + change;
        params -= *lr * momentum_buffers;""",
    "adagrad_step_": f"""{_DESCENT}
        sums += grads * grads;
        params -= *lr / (1 + steps * lr_decay) * (grads / (sqrt(sums) + eps));""",
    "adadelta_step_": f"""{_DESCENT}
        square_avgs = square_avgs * rho + grads * grads * rest_of_rho;
        const Real change = sqrt(acc_deltas + eps) / sqrt(square_avgs + eps) * grads;
        acc_deltas = acc_deltas * rho + change * change * rest_of_rho;
        params -= *lr * change;""",
    "unscale_": """
        grads = rounded<Element>(grads * *factor);
        if (!(fabs(grads) < infinity())) *overflowed = true;""",
}

# For plans, each step with one more list after the others. It gets the new parameters, rounded.
WITH_COPIES = {
    op: Op(op.signature.replace(" lr,", " copies[]!, lr,"), lambda *arguments: None)
    for op in map(OPS.__getitem__, _BODIES)
    if "params" in op.operands
}


def _start(op: Op, present: list[str]) -> tuple[str, str]:
    """What a thread runs once, and before each element. Only the lists called `present` exist."""
    names = [op.operands[at] for at in op.lists]
    once = [f"constexpr bool has_{name} = {str(name in present).lower()};" for name in names]
    once += ["if (skip && *skip) return;"] * ("skip" in op.operands)
    once += ["const Real steps = *_steps;"] * ("steps" in present)
    return "\n".join(once), "".join(f"Real {name} = 0;" for name in names if name not in present)


def _settings(op: Op, attributes: tuple[Any, ...]) -> dict[str, Operand]:
    """The attributes, and what would lose digits if the kernel derived it in float32."""
    given = {name: float(value) for name, value in zip(op.attributes, attributes, strict=True)}
    rests = {f"rest_of_{name}": 1 - value for name, value in given.items()}
    logs = {f"log_{name}": math.log(x) if x > 0 else -math.inf for name, x in given.items()}
    return {name: x for name, x in (given | rests | logs).items() if name in _BODIES[op.name]}


def _launches(op: Op, arguments: tuple[Any, ...], present: list[str]) -> list[Routine]:
    """Each takes the lists that are present, then the other operands, then None."""
    element, written = arguments[0][0].dtype, [op.operands[at] for at in op.mutated]
    lists = {name: Tensors(element, True, name in written) for name in present}
    if "steps" in present:
        lists["steps"] = Tensors(float32, is_read=False)
    if "copies" in present:
        half = arguments[op.operands.index("copies")][0].dtype
        lists["copies"] = Tensors(half, is_read=False, is_written=True)
    table = TensorTable([each.size for each in arguments[0]], lists)
    others = {name: arguments[at] for at, name in enumerate(op.operands) if at not in op.lists}
    operands: dict[str, Operand] = {name: each and Whole(each) for name, each in others.items()}
    operands["_element"] = Whole(dense((), element))  # unused, but `Real` follows it
    settings = _settings(op, arguments[len(op.operands) :])
    support, (once, absent) = [f"typedef {C_TYPES[element]} Element;"], _start(op, present)
    body = absent + _BODIES[op.name] + "copies = params;" * ("copies" in present)
    update = table.each_element(op.name, body, operands | settings, support, once)
    if "steps" not in present:
        return [update]
    # The counts go up in a launch of their own, once every block has read them.
    count = "if (!(skip && *skip)) *_steps += 1;"
    return [update, table.each_tensor("count_steps", count, operands)]


def _plan(op: Op, *arguments: Any) -> Routine:
    present = [op.operands[at] for at in op.lists if arguments[at]]
    # A tensor is walked as flat memory, so all that go with it must lie as it does.
    flat = [dense(each.shape, arguments[0][0].dtype, each.order) for each in arguments[0]]
    take_grads: list[Routine] = []
    for at in op.lists:
        if arguments[at] and op.operands[at] not in ("steps", "copies"):
            pairs = list(zip(arguments[at], flat, strict=True))
            fit = [layout.lies_as(wanted) for layout, wanted in pairs]
            if at in op.mutated and not all(fit):
                return declined
            if not all(fit):
                take_grads = [converting(layout, wanted) for layout, wanted in pairs]
    launches = _launches(op, arguments, present)
    filled = [at for at in op.lists if arguments[at]]
    scalars = [at for at in range(len(op.operands)) if at not in op.lists]

    def routine(*arguments: Any) -> None:
        lists, others = [arguments[at] for at in filled], [arguments[at] for at in scalars]
        if take_grads:
            lists[1] = [take(grad) for take, grad in zip(take_grads, lists[1], strict=True)]
        for launch in launches:
            launch(lists, *others, None)

    return routine


def _kernel(op: Op) -> Routine:
    routines = Routines(partial(_plan, op))

    def step(*arguments: Any) -> Any:
        key = [
            tuple([array.layout for array in each])
            if type(each) is list
            else each.layout
            if type(each) is Array
            else each
            for each in arguments
        ]
        return routines[(*key, None)](*arguments)

    return step


def _plan_kernel(op: Op) -> Routine:
    """A plan's own kernels return what they have written."""
    kernel = _kernel(op)

    def step(*arguments: Any) -> list[Array]:
        if kernel(*arguments) is NotImplemented:
            raise RuntimeError(f"{op.name}: the state does not lie as the plan says; report this")
        return [each for at in op.mutated for each in arguments[at]]

    return step


@planned
def _look_for_fault(record: int, skip: Layout | None, on_the_device: Layout) -> Routine:
    """One thread reads the record, which is in the host's memory, for all those of the update."""
    result = dense((), bool_)
    body = "*result = *(volatile long long*)record != 0 || (skip && *skip);"
    operands = {"record": Number(int64), "skip": skip and Whole(skip), "result": Whole(result)}
    return filling(kernel("must_skip", body, operands, (1,), (1,)), 2, result)


def _must_skip(grads: list[Array], skip: Array | None) -> Array:
    return _look_for_fault(faults.record().ctypes.data, skip, grads[0])


KERNELS = [
    *(Kernel(name, _kernel(OPS[name]), FLOAT_DTYPES) for name in _BODIES),
    Kernel("must_skip", _must_skip, OPS["must_skip"].dtypes),
]
PLAN_KERNELS = {op: _plan_kernel(op) for op in WITH_COPIES.values()}
