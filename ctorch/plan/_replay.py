"""The program that any device gets: straight-line Python that calls its kernels on handles."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, cast

from ctorch.dispatch import OPS, Handle, Kernel, Op, registry
from ctorch.dispatch.contract import Plugin
from ctorch.dispatch.fusion import Fuser
from ctorch.plan import passes
from ctorch.plan._eager import dispatch_key, key_of, laid_out, run_node, viewed
from ctorch.plan._fusing import fused, group_kernel
from ctorch.plan._ir import WRITE, Node, Plan, Value, values_in
from ctorch.plan._program import Program, devices_of


class PortableProgram(Program):
    """Calls a device's eager kernels, with no tensors, checks or graph between them.

    A temporary is freed after its last use, or has a pointwise result written over it. With a
    `fuser`, each group of pointwise ops and its reduction is one kernel.
    """

    def __init__(self, plan: Plan, fuser: Fuser | None = None) -> None:
        plan = passes.decompose(passes.unfuse(plan), keeps=lambda node: bool(_kernels(node)))
        plan = passes.tidy(plan)
        self.plan = plan = passes.place_writes(fused(plan, _kernels, fuser) if fuser else plan)
        self.kernels = [_served_by(node) for node in plan.nodes]
        self._groups = {
            node: group_kernel(node.body, fuser) for node in plan.nodes if node.body and fuser
        }
        self.workspace_bytes = passes.assign_offsets(passes.lifetimes(plan))[1]
        self._script = _Script(plan, self._groups, timed=False)

    def run(self, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self._script.run(inputs, None)

    def run_timed(
        self, inputs: Sequence[Handle]
    ) -> tuple[Sequence[Handle], Sequence[tuple[str, str, float]]]:
        devices, moments = devices_of(self.plan), [time.perf_counter()]

        def tick() -> None:
            for where in devices:
                registry.backend_for(where.type).synchronize(where)
            moments.append(time.perf_counter())

        script = self._timed_script
        moments[0] = time.perf_counter()
        outputs = script.run(inputs, tick)
        parts = zip(self.plan.nodes, self.kernels, pairwise(moments), strict=True)
        return outputs, [(node.title, kernel, end - start) for node, kernel, (start, end) in parts]

    @cached_property
    def _timed_script(self) -> _Script:
        return _Script(self.plan, self._groups, timed=True)


def _kernels(node: Node) -> list[tuple[Plugin, Kernel]]:
    op: Op = OPS["copy_"] if node.op is WRITE else node.op
    key = dispatch_key(node)
    return registry.kernels_for(op, key.device.type, key.dtype)


def _served_by(node: Node) -> str:
    if node.body:
        return f"{_served_by(node.body.nodes[-1])}, generated"
    return ", then ".join(plugin.name for plugin, _ in _kernels(node)) or "decomposition"


class _Script:
    """The source of a function that runs a plan, and that function."""

    def __init__(
        self, plan: Plan, groups: Mapping[Node, Callable[..., Handle]], *, timed: bool
    ) -> None:
        self._groups = groups
        self._names: dict[Value, str] = {}
        self._scope: dict[str, Any] = {}
        self._names.update({value: self._bound(each) for value, each in plan.constants.items()})
        self._spares = passes.spare_operands(plan)
        last_users = {each: node for node in plan.nodes for each in values_in(node.results)}
        last_users.update({each: node for node in plan.nodes for each in node.operands})
        lasting = {*plan.outputs, *plan.constants}

        # Each line has the name of its op, to put in front of a kernel's error.
        self._lines = [("", f"{self._listed(plan.inputs)} = inputs")]
        for node in plan.nodes:
            self._lines += [(node.name, line) for line in self._statements(node)]
            for value in dict.fromkeys([*node.operands, *values_in(node.results)]):
                if last_users[value] is node and value not in lasting:
                    self._lines.append(("", f"del {self._name(value)}"))
            self._lines += [("", "tick()")] * timed
        self._lines.append(("", f"return {self._listed(plan.outputs)}"))
        source = "\n ".join(["def run(inputs, tick):", *(line for _, line in self._lines)])
        exec(compile(source, "<plan>", "exec"), self._scope)
        self._function = self._scope.pop("run")

    def run(self, inputs: Sequence[Handle], tick: Callable[[], None] | None) -> Sequence[Handle]:
        try:
            return self._function(inputs, tick)
        except (IndexError, RuntimeError) as error:
            name = self._lines[cast(Any, error.__traceback__).tb_next.tb_lineno - 2][0]
            is_named = name == "require" or str(error).startswith(name)
            if type(error) in (IndexError, RuntimeError) and not is_named:
                error.args = (f"{name}: {error}",)
            raise

    def _statements(self, node: Node) -> Iterator[str]:
        if kernel_of_group := self._groups.get(node):
            operands = self._listed(node.operands)
            yield f"{self._name(node.result)} = {self._bound(kernel_of_group)}(*{operands})"
            return
        arguments = [self._spelled(each) for each in node.arguments]
        if node.op is WRITE:
            target, source, steps = node.arguments
            view = self._bound(partial(viewed, key=key_of(target), steps=steps))
            arguments = [f"{view}({arguments[0]})" if steps else arguments[0], self._name(source)]
        spare = self._spares.get(node) if node.is_pointwise else None
        yield "result = NotImplemented"
        for _, kernel in _kernels(node):
            out = [f"out={self._name(spare)}"] if spare and kernel.accepts_out else []
            call = f"{self._bound(kernel.function)}({', '.join(arguments + out)})"
            yield f"if result is NotImplemented: result = {call}"

        results = ", ".join(self._name(each) if each else "_" for each in node.results)
        eager = f"{self._bound(partial(run_node, node))}({self._listed(node.operands)})"
        yield f"if result is NotImplemented: [{results}] = {eager}"
        if node.op.mutated:
            yield f"else: [{results}] = {self._listed(node.targets)}"
        elif results:
            yield f"else: {results} = result; result = None"
        # Kernels choose their own layout wherever their operands leave a choice.
        is_plain = all(each.is_contiguous for each in (*node.operands, *values_in(node.results)))
        if not (is_plain or node.is_view or node.op.mutated):
            for value in values_in(node.results):
                if sum(size > 1 for size in value.shape) > 1:
                    name = self._name(value)
                    yield f"{name} = {self._bound(partial(laid_out, value=value))}({name})"

    def _name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _listed(self, values: Sequence[Value]) -> str:
        return f"[{', '.join(map(self._name, values))}]"

    def _bound(self, constant: Any) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = constant
        return name

    def _spelled(self, argument: Any) -> str:
        if type(argument) is Value:
            return self._name(argument)
        return self._listed(argument) if type(argument) is list else self._bound(argument)
