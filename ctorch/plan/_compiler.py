"""From a captured plan to a program, compiling equal plans once."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace
from itertools import count

from ctorch.dispatch import preferences, registry
from ctorch.frontend.core.defaults import HOST
from ctorch.plan import passes
from ctorch.plan._eager import key_of
from ctorch.plan._fusing import fuser_for
from ctorch.plan._ir import Plan, Value, map_values, values_in
from ctorch.plan._program import Program, compiled_by_plugin
from ctorch.plan._replay import PortableProgram
from ctorch.plan.passes._cleanup import exactly

_MOST_PROGRAMS = 8

_kernel_changes = 0


def _note_new_kernels() -> None:
    global _kernel_changes
    _kernel_changes += 1


registry.change_listeners.append(_note_new_kernels)


def kernel_settings() -> Hashable:
    """What a program depends on, besides its plan."""
    return _kernel_changes, preferences.current


class Compiler:
    """Calls that Python tells apart, such as a first step and a second, often have one plan.

    With `like_eager`, a plan on the host keeps the rounding of its single ops.
    """

    def __init__(self, *, portable: bool = False, like_eager: bool = False) -> None:
        self._portable, self._like_eager = portable, like_eager
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()

    def release(self) -> None:
        for program in self._programs.values():
            program.release()

    def __call__(self, plan: Plan, *, has_gradients: bool = True) -> Program:
        """A plan `has_gradients` if it computes any, or if any will flow through its outputs."""
        is_inference = not (has_gradients or plan.updates)
        key = kernel_settings(), is_inference, _structure(plan)
        if key not in self._programs:
            like_eager = self._like_eager and all(each.device is HOST for each in plan.inputs)
            if not like_eager:
                plan = passes.fold_batch_norm(plan)
            plan = passes.tidy(passes.add_in_place(plan))
            plan = replace(plan, is_inference=is_inference, rounds_like_eager=like_eager)
            if self._portable:
                self._programs[key] = PortableProgram(plan)
            else:
                program = compiled_by_plugin(plan)
                self._programs[key] = program or PortableProgram(plan, fuser_for(plan))
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.popitem(last=False)
        return self._programs[key]


def _structure(plan: Plan) -> Hashable:
    numbers: dict[Value, Hashable] = {}
    counter = count()

    def named(value: Value) -> Hashable:
        if value not in numbers:
            handle, backend = plan.constants.get(value), key_of(value).backend
            has_contents = handle is not None and backend.holds_values
            contents = backend.to_host(handle).tobytes() if has_contents else None
            numbers[value] = next(counter), value.spec, value.device, contents
        return numbers[value]

    inputs = tuple(map(named, plan.inputs))
    nodes = [
        (node.op, exactly(map_values(named, node.arguments)), *map(named, values_in(node.results)))
        for node in plan.nodes
    ]
    updates = [(named(state), named(value)) for state, value in plan.updates.items()]
    return inputs, tuple(nodes), tuple(map(named, plan.outputs)), tuple(updates)
