"""A plan that runs node by node once, and from then on as a CUDA graph."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Sequence

from cupy.cuda import Device, Event, get_current_stream, using_allocator

from ctorch.dispatch import Op
from ctorch.plan import Node, Plan, Program, Value, map_values, passes, run_node, values_in
from ctorch_cuda_cupy.kernels import optimizers
from ctorch_cuda_cupy.plans import batching, fusion, lowering
from ctorch_cuda_cupy.plans.capture import Graph
from ctorch_cuda_cupy.plans.moves import moving
from ctorch_cuda_cupy.runtime import memory
from ctorch_cuda_cupy.runtime.arrays import Array, empty
from ctorch_cuda_cupy.runtime.counting import Counts, counting
from ctorch_cuda_cupy.runtime.planning import Routine
from ctorch_cuda_cupy.runtime.workspace import Rehearsal, Request, Workspace

# An input that moves after this many runs at one address is taken to have a new home, as a
# replaced parameter has. One that moves sooner is taken to be new each time, as a batch is.
_RUNS_TO_SETTLE = 16
_OWN_KERNELS: dict[Op, Routine] = {**lowering.KERNELS, **fusion.KERNELS, **batching.KERNELS}
_OWN_KERNELS |= optimizers.PLAN_KERNELS


class GraphProgram(Program):
    """The second run captures. The first compiles, and shows where arrays lie and for how long."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.kernels = [f"cuda_cupy{', generated' * bool(node.body)}" for node in plan.nodes]
        self.workspace_bytes = passes.assign_offsets(passes.lifetimes(plan), 512)[1]
        made = values_in(result for node in plan.nodes for result in node.results)
        self._device = next(iter((*plan.inputs, *plan.constants, *made))).device.index
        self._last_users = {each: node for node in plan.nodes for each in node.operands}
        self._fused = fusion.fused_kernel()
        self._lock = threading.Lock()
        self._can_capture = True
        self._addresses: list[int] | None = None  # of the inputs, in the first run
        self._places: tuple[dict[Request, int], int] = {}, 0
        self._replay: _Replay | None = None
        self._stream = None  # of the latest run
        self._has_changed_streams = False
        self._counts: Counts | None = None

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        with self._lock, Device(self._device):
            self._follow_latest_run()
            outputs = self._run(inputs)
            if self._has_changed_streams:  # freed memory goes to the stream that it came from
                memory.hold((self.plan, self._replay), self._stream)
            return outputs

    def _run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        if self._addresses is None:
            rehearsal = Rehearsal()
            with counting() as self._counts, using_allocator(rehearsal):
                outputs = self._interpret(inputs, rehearsal.next_node)
            self._addresses, self._places = [each.pointer for each in inputs], rehearsal.places()
            return outputs
        if self._replay is not None and self._replay.takes(inputs):
            return self._replay.run(inputs)
        with counting() as self._counts:
            if self._can_capture:
                self._capture(inputs, self._addresses)
            return self._replay.run(inputs) if self._replay else self._interpret(inputs)

    def describe(self) -> str:
        """The nodes, and once it has run, the launches and bytes of its generated kernels."""
        return super().describe() + (f"\n  {self._counts}" if self._counts else "")

    def run_timed(
        self, inputs: Sequence[Array]
    ) -> tuple[Sequence[Array], Sequence[tuple[str, str, float]]]:
        """Node by node, since a graph's parts cannot be timed."""
        moments = []

        def tick() -> None:
            get_current_stream().synchronize()
            moments.append(time.perf_counter())

        with Device(self._device):
            tick()
            outputs = self._interpret(inputs, tick)
        parts = zip(self.plan.nodes, self.kernels, moments, moments[1:], strict=False)
        return outputs, [(node.title, kernel, end - start) for node, kernel, start, end in parts]

    def _interpret(
        self, inputs: Sequence[Array], tick: Callable[[], None] = lambda: None
    ) -> list[Array]:
        plan, lasting = self.plan, set(self.plan.outputs)
        held: dict[Value, Array] = {**plan.constants, **dict(zip(plan.inputs, inputs, strict=True))}
        for node in plan.nodes:
            self._run_node(node, held)
            for value in {*node.operands, *values_in(node.results)} - lasting:
                if self._last_users.get(value, node) is node:
                    del held[value]
            tick()
        return [held[each] for each in plan.outputs]

    def _run_node(self, node: Node, held: dict[Value, Array]) -> None:
        operands = [held[each] for each in node.operands]
        if node.body:
            results = self._fused(node.body, *operands)
        elif node.op in _OWN_KERNELS:
            made = _OWN_KERNELS[node.op](*map_values(held.__getitem__, node.arguments))
            results = [made] if type(made) is Array else made
        else:
            results = run_node(node, operands)
        held.update(
            {v: array for v, array in zip(node.results, results, strict=True) if v and array}
        )

    def _follow_latest_run(self) -> None:
        """Replays share their memory, so those on different streams must not overlap."""
        stream = get_current_stream()
        if self._stream is not None and self._stream != stream:
            stream.wait_event(self._stream.record(Event(disable_timing=True)))
            self._has_changed_streams = True
        self._stream = stream

    def _capture(self, inputs: Sequence[Array], first_addresses: list[int]) -> None:
        earlier, self._replay = self._replay, None
        if earlier is None:
            staged = {at for at, each in enumerate(inputs) if each.pointer != first_addresses[at]}
        else:
            staged = earlier.staged_after(inputs)
        del earlier  # so that its memory serves the new graph
        written = {at for at, value in enumerate(self.plan.inputs) if value in self.plan.updates}
        try:
            workspace = Workspace(*self._places)
            self._replay = _Replay(self._interpret, inputs, sorted(staged), written, workspace)
        except RuntimeError as error:
            self._can_capture = False
            message = f"a plan runs node by node, because it cannot be a CUDA graph: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Replay:
    """A graph that uses most inputs where they lie. The `staged` ones are copied to it."""

    def __init__(
        self,
        work: Callable[[Sequence[Array], Callable[[], None]], list[Array]],
        inputs: Sequence[Array],
        staged: list[int],
        written: set[int],
        workspace: Workspace,
    ) -> None:
        self._runs = 0
        self._staged = staged
        self._bound = sorted(set(range(len(inputs))) - set(staged))
        self._addresses = [inputs[at].pointer for at in self._bound]
        self._copies = [empty(inputs[at].layout.reallocated()) for at in staged]
        fixed = dict(zip(staged, self._copies, strict=True))
        given = [fixed.get(at, each) for at, each in enumerate(inputs)]
        self._graph = Graph(lambda: work(given, workspace.next_node), workspace)

        self._written = [at for at in staged if at in written]
        self._updates = [fixed[at] for at in self._written]
        self._results = [each.layout.reallocated() for each in self._graph.results]
        self._move_in = moving([each.layout for each in self._copies])
        self._move_out = moving([each.layout for each in self._graph.results + self._updates])

    def takes(self, inputs: Sequence[Array]) -> bool:
        return [inputs[at].pointer for at in self._bound] == self._addresses

    def staged_after(self, inputs: Sequence[Array]) -> set[int]:
        """What a graph for `inputs`, which this one does not take, should stage."""
        places = zip(self._bound, self._addresses, strict=True)
        moved = [at for at, address in places if inputs[at].pointer != address]
        return {*self._staged, *(moved if self._runs < _RUNS_TO_SETTLE else ())}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._runs += 1
        self._move_in([inputs[at] for at in self._staged], self._copies)
        self._graph.launch()
        outputs = [empty(layout) for layout in self._results]
        targets = outputs + [inputs[at] for at in self._written]
        self._move_out(self._graph.results + self._updates, targets)
        return outputs
