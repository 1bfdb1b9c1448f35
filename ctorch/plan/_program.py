"""What a plan is compiled to, and the search for a plugin that compiles it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ctorch.dispatch import Handle, device, registry
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import changed_mode, get_mode
from ctorch.frontend.core.storage import note_write, stamps
from ctorch.plan._ir import Plan, Value, values_in
from ctorch.profiler._recorder import active_profiles, record_plan


class Program(ABC):
    """A plan that is ready to run. A plugin's `compile_plan` returns one.

    `plan` is what is left after its passes, `kernels` names what serves each node of that, and
    `workspace_bytes` is the memory that its temporaries take. One that `notes_writes` calls
    `note_write` for its updates itself, so that it can take their stamps afterwards.
    """

    plan: Plan
    kernels: Sequence[str]
    workspace_bytes: int
    notes_writes = False

    @abstractmethod
    def run(self, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Write the updates, and return the outputs in memory that no later run touches.

        Any thread may call it. Inputs have the strides of their values, but any address.
        """

    def run_timed(
        self, inputs: Sequence[Handle]
    ) -> tuple[Sequence[Handle], Sequence[tuple[str, str, float]]]:
        """`run` for the profiler, which also gets the name, kernel and seconds of each part."""
        start = time.perf_counter()
        outputs = self.run(inputs)
        for where in devices_of(self.plan):
            registry.backend_for(where.type).synchronize(where)
        return outputs, [("plan", type(self).__name__, time.perf_counter() - start)]

    def release(self) -> None:  # noqa: B027 (few programs keep any)
        """Free memory that the next run can get again. A capture is about to need some."""

    def describe(self) -> str:
        """The nodes with their kernels, and the size of the workspace."""
        names: dict[Value, str] = {}

        def named(value: Value) -> str:
            return names.setdefault(value, f"%{len(names)}")

        def declared(values: Sequence[Value]) -> str:
            return ", ".join(f"{named(each)}: {each}" for each in values)

        plan = self.plan
        lines = [
            f"input {declared([each])}{' (updated)' * (each in plan.updates)}"
            for each in plan.inputs
        ]
        lines += [f"constant {declared([each])}" for each in plan.constants]
        for node, kernel in zip(plan.nodes, self.kernels, strict=True):
            operands = ", ".join(map(named, node.operands))
            results = declared(list(values_in(node.results)))
            lines.append(f"{results}{' = ' * bool(results)}{node.title}({operands})  [{kernel}]")
        lines.append(f"return {', '.join(map(named, plan.outputs))}")
        groups = sum(node.title.startswith("fused") for node in plan.nodes)
        summary = (
            f"plan of {len(plan.nodes)} nodes, {groups} fused group{'s' * (groups != 1)}, "
            f"workspace {self.workspace_bytes} bytes"
        )
        return "\n  ".join([summary, *lines])


def devices_of(plan: Plan) -> set[device]:
    made = (each for node in plan.nodes for each in values_in(node.results))
    return {value.device for value in (*plan.inputs, *plan.constants, *made)}


def compiled_by_plugin(plan: Plan) -> Program | None:
    """The work of the first plugin that takes the plan. One that spans devices goes to none."""
    devices = devices_of(plan)
    if len(devices) != 1:
        return None
    names = {node.name for node in plan.nodes}
    for plugin in registry.plugins_for(devices.pop().type):
        if registry.is_disabled(plugin.name):
            continue
        if plugin.compile_plan is None:
            if any(kernel.op in names for kernel in plugin.kernels):
                break  # a compiler further down would bypass these kernels
        elif (program := plugin.compile_plan(plan)) is not NotImplemented:
            return program
    return None


def run_program(program: Program, inputs: Sequence[Handle]) -> Sequence[Handle]:
    """`program.run(inputs)`, timed if a profiler is on."""
    plan = program.plan
    try:
        if get_mode().interceptor is None or not active_profiles():
            return program.run(inputs)
        return _run_profiled(program, inputs)
    finally:
        if stamps and plan.updates and not program.notes_writes:
            note_write([inputs[at] for at, each in enumerate(plan.inputs) if each in plan.updates])


def _run_profiled(program: Program, inputs: Sequence[Handle]) -> Sequence[Handle]:
    def run_timed() -> tuple[Sequence[Handle], Sequence[tuple[str, str, float]]]:
        with changed_mode(interceptor=None):
            return program.run_timed(inputs)

    where = next(iter(devices_of(program.plan)), HOST)
    return record_plan(run_timed, where, [each.device for each in program.plan.outputs])
